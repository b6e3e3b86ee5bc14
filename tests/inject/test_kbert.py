import gzip

import numpy as np
import pytest
import torch
import transformers
from helpers import doc
from hypothesis import given
from hypothesis import strategies as st
from land import FAMILIES

import knowlink
from knowlink import InputError, KnowlinkError, Linker
from knowlink.formats import entities_in
from knowlink.inject.items import BRANCH, ID, POSITION, TYPE
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.models import kbert
from knowlink.inject.tuning.facts import worded_facts
from knowlink.inject.tuning.settings import Settings

FOLLOWING = [*FAMILIES, "ModernBert"]


def trunk_of(length):
    trunk = np.zeros((length, 6), np.int64)
    trunk[:, ID], trunk[:, POSITION] = 100 + np.arange(length), range(length)
    return trunk


def test_the_papers_example():
    growths = [kbert.Growth(1, 3, [[1, 2]]), kbert.Growth(5, 6, [[3, 4], [5, 6]])]
    tree, places = kbert.grow(trunk_of(7), growths, 100)
    visible = kbert.visible(tree)
    assert tree[:, POSITION].tolist() == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7, 6, 7, 6]
    assert places.tolist() == np.flatnonzero(visible[5]).tolist() == [0, 1, 2, 5, 6, 7, 12]
    assert np.flatnonzero(visible[4]).tolist() == [1, 2, 3, 4]
    assert np.flatnonzero(visible[9]).tolist() == [7, 8, 9]
    assert np.flatnonzero(visible[7]).tolist() == [0, 1, 2, *range(5, 13)]
    assert (visible == visible.T).all() and visible.diagonal().all() and visible.sum() == 77


@given(st.lists(st.tuples(st.integers(1, 3), st.lists(st.integers(1, 3), max_size=3)), min_size=1, max_size=6))
def test_a_tree_is_what_its_definition_says(words):
    growths, tokens, reached = [], [], 0
    for word, (size, branches) in enumerate(words):
        growths.append(kbert.Growth(reached, reached + size, [[7] * each for each in branches]))
        tokens += [(reached + n, word, None) for n in range(size)]
        reached += size
        tokens += [(reached + n, word, branch) for branch, each in enumerate(branches) for n in range(each)]
    tree, _ = kbert.grow(trunk_of(reached), growths, 100)
    expected = [
        [(b is None and d is None) or (a == c and (b == d or None in (b, d))) for _, c, d in tokens]
        for _, a, b in tokens
    ]
    assert tree[:, POSITION].tolist() == [position for position, _, _ in tokens]
    assert kbert.visible(tree).tolist() == expected


def test_knowledge_never_pushes_out_text_and_second_branches_go_first():
    growths = [kbert.Growth(0, 1, [[1, 1], [2, 2]]), kbert.Growth(2, 3, [[3, 3], [4, 4]])]
    assert kbert.grow(trunk_of(3), growths, 5)[0][:, ID].tolist() == [100, 1, 1, 101, 102, 3, 3]
    assert kbert.grow(trunk_of(3), growths, 0)[0][:, ID].tolist() == [100, 101, 102]


@pytest.fixture(scope="module")
def scene(land):
    """A text, and triples that give its two mentions one branch and two."""
    town, river, nouns = land.towns[0], land.rivers[0], land.nouns
    triples = [(town, "with", nouns[0]), (river, "took", f"{nouns[1]} {nouns[2]}"), (river, "and", nouns[3])]
    return f"the {town} took the {nouns[4]} with {river} and {nouns[5]}.", triples


def with_config(source, folder, **changes):
    model = transformers.AutoModel.from_pretrained(source)
    config = model.config
    config.update(changes | {"initializer_range": 0.2})
    transformers.set_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=FOLLOWING)
def lively(request, model_of, tmp_path_factory):
    """A family's model of two layers and of one, with weights so large that attention and positions matter."""
    family, source = request.param, model_of(request.param)
    made = []
    for layers in (2, 1):
        local = {"layer_types": ["full_attention", "sliding_attention"][:layers], "local_attention": 8}
        changes = {"num_hidden_layers": layers} | (local if family == "ModernBert" else {})
        made.append(with_config(source, tmp_path_factory.mktemp(family), **changes))
    return made


def trunk_states(untrained, encoder, text, triples, **settings):
    model, prepare = untrained("classify", encoder, inject="kbert", kb=triples, **settings)
    (item,) = prepare(text)
    window = item.windows[0]
    return model.read([item])._states[window[:, BRANCH] == 0], window[window[:, BRANCH] == 0]


def base_states(encoder, text):
    inputs = transformers.AutoTokenizer.from_pretrained(encoder)(text, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(encoder)(inputs["input_ids"])[0][0].detach()


def same(a, b):
    return torch.isclose(a, b, atol=1e-4).all(dim=1)


def test_with_no_triples_the_output_is_the_base_encoders(untrained, lively, scene):
    states, _ = trunk_states(untrained, lively[0], scene[0], [("elsewhere", "and", "the")])
    assert same(states, base_states(lively[0], scene[0])).all()


def test_swapping_two_branches_changes_nothing_unless_positions_are_hard(untrained, lively, scene):
    text, triples = scene
    for soft in (True, False):
        a, b = (
            trunk_states(untrained, lively[0], text, each, soft_positions=soft)[0] for each in (triples, triples[::-1])
        )
        assert same(a, b).all() == soft


def test_knowledge_reaches_only_mentions_in_one_layer_and_everything_in_two(untrained, lively, scene):
    deep, shallow = lively
    states, trunk = trunk_states(untrained, shallow, *scene)
    assert same(states, base_states(shallow, scene[0])).tolist() == (trunk[:, kbert.ANCHOR] == 0).tolist()
    assert 0 < (trunk[:, kbert.ANCHOR] > 0).sum() < len(trunk)
    assert not same(trunk_states(untrained, shallow, *scene, visible_matrix=False)[0], base_states(shallow, scene[0]))[
        0
    ]
    assert not same(trunk_states(untrained, deep, *scene)[0], base_states(deep, scene[0]))[0]


def test_a_family_that_cannot_follow_the_tree_is_refused(untrained, model_of, scene, tmp_path):
    config = transformers.DebertaV2Config(
        vocab_size=600, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    config.update({"relative_attention": True, "pos_att_type": ["c2p", "p2c"]})
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(model_of("Bert")).save_pretrained(tmp_path)
    with pytest.raises(KnowlinkError, match="deberta-v2 model cannot follow"):
        untrained("classify", tmp_path, inject="kbert", kb=scene[1])
    with pytest.raises(KnowlinkError, match="entity vectors cannot be fused"):
        untrained("classify", model_of("ModernBert"), inject="ernie-thu", kb=scene[1])
    model, prepare = untrained("classify", tmp_path, inject="ernie-thu", kb=scene[1])
    linked, unlinked = model.read(prepare(scene[0], doc(f"[the]{scene[0][3:]}", None))).summary
    assert not linked.equal(unlinked)
    for encoder in tmp_path, model_of("ModernBert"):
        for inject in None, "sembert":
            model, prepare = untrained("classify", encoder, inject=inject)
            assert model.answers(prepare({"text": scene[0], "frames": []}))[0].extra["label"] in "ab"


def test_a_branch_takes_its_mentions_token_type(untrained, land, scene):
    (item,) = untrained("classify", inject="kbert", kb=scene[1])[1](
        {"text": land.towns[0], "text_pair": land.rivers[0]}
    )
    assert item.windows[0][item.windows[0][:, BRANCH] > 0, TYPE].tolist() == [0, 0, 1, 1, 1, 1, 1]


KB = [
    {"id": "Q1", "name": "Ada", "types": ["person", "author"], "description": "a mathematician"},
    {"id": "Q2", "name": "Bath", "relations": [["P17", "Q404"], ["twinTown", "Q1"], ["P6", "Q1"], ["P1", "Q3"]]},
    {"id": "Q3", "name": "Q3"},
]


@pytest.mark.parametrize(
    ("settings", "wordings", "ada", "bath"),
    [
        ({}, {}, ["person", "a mathematician"], ["twin town Ada", "Ada"]),
        ({"branches": 3}, {"P6": "mayor"}, ["person", "a mathematician", "author"], ["twin town Ada", "mayor Ada"]),
        ({"relation_text": False, "facts": "description,relations"}, {}, ["a mathematician"], ["Ada"]),
    ],
)
def test_facts_take_turns_and_ids_are_never_words(settings, wordings, ada, bath):
    assert worded_facts(Knowledge(entities_in(KB)), wordings, Settings(**settings)) == {"Q1": ada, "Q2": bath}


def test_a_type_that_is_an_item_goes_in_by_its_name_or_not_at_all():
    kb = [{"id": "Q1", "name": "Ada", "types": ["Q404", "Q5"]}, {"id": "Q5", "name": "human"}]
    assert worded_facts(Knowledge(entities_in(kb)), {}, Settings()) == {"Q1": ["human"]}


def test_a_file_of_triples_keeps_its_order_and_its_figures(tmp_path):
    path = tmp_path / "graph.spo.gz"
    path.write_bytes(gzip.compress("北京\tfounded\t1045\nAirbus\tmakes\tA380\n北京\tis_a\t城市\n".encode()))
    facts = worded_facts(Knowledge(entities_in(path)), {}, Settings())
    assert facts == {"北京": ["founded 1045", "is a 城市"], "Airbus": ["makes A380"]}
    with pytest.raises(InputError, match="kbert needs a --kb or an --index with facts"):
        knowlink.preview_task("classify", "sentence-transformers/all-MiniLM-L6-v2", [{"text": "a"}], inject="kbert")


def tree(model_of, task, example, **given):
    return knowlink.preview_task(task, model_of("Bert"), [example], inject="kbert", **given)[0].tree


def test_a_linked_mention_gets_its_own_senses_facts(model_of):
    kb = [{"id": kind, "name": "port", "types": [kind]} for kind in ("however", "thus")]
    assert tree(model_of, "classify", doc("the [port]", "thus"), kb=kb) == [("port", ["thus"])]
    assert tree(model_of, "classify", doc("the port"), kb=kb) == []
    assert tree(model_of, "classify", doc("the [port]", "Q9"), kb=[("port", "and", "thus")]) == [("port", ["and thus"])]


def test_ner_takes_no_mention_from_its_labels_nor_from_the_same_labels_in_an_index(model_of, build):
    kb = [{"id": "a", "name": "port and", "types": ["thus"]}]
    example = doc("The [however] took port and.", "a")
    assert tree(model_of, "classify", example, kb=kb) == [("however", ["thus"])]
    assert tree(model_of, "ner", example, kb=kb) == [("port and", ["thus"])]
    linker = build(kb, [example])
    assert "however" in [mention.text for mention in linker.link(example["text"]).mentions]
    assert tree(model_of, "ner", example, index=linker) == [("port and", ["thus"])]


def test_a_model_that_links_with_an_index_says_when_it_is_gone(finetune, build, tmp_path):
    linker = build([{"id": "a", "name": "kidney failure", "types": ["thus"]}])
    train = [{"text": "He took kidney failure.", "label": 1}, {"text": "He took.", "label": 0}]
    report = finetune(tmp_path / "model", "classify", train, inject="kbert", index=linker.path)
    assert report["train"]["with_knowledge"] == 50
    before = [each.extra for each in knowlink.predict(tmp_path / "model", train)]
    linker.close()
    moved = linker.path.rename(tmp_path / "moved")
    with pytest.raises(KnowlinkError, match="which is missing; give --index"):
        knowlink.predict(tmp_path / "model", train)
    with Linker.open(moved) as index:
        assert [each.extra for each in knowlink.predict(tmp_path / "model", train, index=index)] == before
