import json
import math

import numpy as np
import pytest
from helpers import run

torch = pytest.importorskip("torch", reason="needs the train extra")

import knowlink  # noqa: E402
from knowlink import InputError, KnowlinkError, Vectors  # noqa: E402
from knowlink.graph import transe  # noqa: E402
from knowlink.graph.ranking import figures, filtered_ranks  # noqa: E402
from knowlink.graph.triples import Answers, Graph  # noqa: E402

NOTHING = Answers(np.empty((0, 3), np.int64))


def grid(size=9):
    """Points on a grid, in which each relation is a true translation; shuffled."""
    moves = {"east": (1, 0), "north": (0, 1), "northeast": (1, 1), "far east": (2, 0), "far north": (0, 2)}
    triples = [
        (f"{x},{y}", name, f"{x + dx},{y + dy}")
        for x in range(size)
        for y in range(size)
        for name, (dx, dy) in moves.items()
        if max(x + dx, y + dy) < size
    ]
    return [triples[n] for n in np.random.default_rng(0).permutation(len(triples))]


def rank(entities, move, known=NOTHING, norm=2):
    """Rank entity 1 as the tail of entity 0."""
    entities, moves = torch.tensor(entities, dtype=torch.float32), torch.tensor([move], dtype=torch.float32)
    return filtered_ranks(entities, moves, norm, np.array([[0, 0, 1]]), known).item()


@pytest.mark.parametrize("norm", [1, 2])
def test_an_exact_translation_has_no_distance(norm):
    assert rank([[1, 0], [0, 1], [0.001, 1]], [-1, 1], norm=norm) == 1
    assert rank([[1, 0], [0.001, 1], [0, 1]], [-1, 1], norm=norm) == 2


def test_one_better_and_two_tied_is_rank_three():
    assert rank([[0], [8], [9.5], [12], [8.0001], [30]], [10]) == 3


def test_a_constant_scorer_ranks_in_the_middle():
    assert rank([[1, 0]] * 101, [0, 0]) == 51
    assert rank([[1, 0]] * 2, [0, 0]) == 2


def random_case():
    rng = np.random.default_rng(0)
    graph = Graph((str(h), str(r), str(t)) for h, r, t in rng.integers([60, 4, 60], size=(900, 3)))
    entities, relations = (torch.tensor(rng.standard_normal((n, 8)), dtype=torch.float32) for n in (60, 4))
    return graph, entities, torch.cat([relations, -relations])


@pytest.mark.parametrize("norm", [1, 2])
def test_ranks_equal_a_slow_version_and_filtering_never_worsens_one(norm):
    graph, entities, moves = random_case()
    entities, moves, rows = entities.round(), moves.round(), graph.both_ways(graph.rows)
    known, expected = set(map(tuple, rows.tolist())), []
    for h, r, t in rows[::20].tolist():
        distances = np.linalg.norm((entities[h] + moves[r] - entities).numpy(), norm, axis=1)
        rivals = np.array([d for e, d in enumerate(distances) if (h, r, e) not in known])
        tied = np.isclose(rivals, distances[t], 1e-4, 1e-5)
        expected.append(1 + ((rivals < distances[t]) & ~tied).sum() + math.ceil(tied.sum() / 2))
    ranks, raw = (filtered_ranks(entities, moves, norm, rows[::20], each) for each in (Answers(rows), NOTHING))
    assert ranks.tolist() == expected
    assert (ranks <= raw).all() and (ranks < raw).any()


@pytest.mark.parametrize("norm", [1, 2])
def test_filtered_ranks_equal_pykeens(norm, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    pytest.importorskip("pykeen", reason="needs the peers extra")
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import TransE
    from pykeen.nn.init import PretrainedInitializer
    from pykeen.triples import CoreTriplesFactory

    graph, entities, moves = random_case()
    rows = torch.tensor(graph.rows)
    model = TransE(
        triples_factory=CoreTriplesFactory.create(rows),
        embedding_dim=8,
        scoring_fct_norm=norm,
        entity_initializer=PretrainedInitializer(entities),
        entity_constrainer=None,
        relation_initializer=PretrainedInitializer(moves[:4]),
        random_seed=0,
    )
    evaluator = RankBasedEvaluator(clear_on_finalize=False)
    result = evaluator.evaluate(model, rows[::5], batch_size=64, additional_filter_triples=[rows], use_tqdm=False)
    theirs = np.concatenate([part for side in ("tail", "head") for part in evaluator.ranks[side, "realistic"]])
    given = entities, moves, norm, graph.both_ways(graph.rows[::5]), Answers(graph.both_ways(graph.rows))
    # PyKEEN ties only equal scores.
    assert filtered_ranks(*given, tolerance=(0, 0)).tolist() == theirs.tolist()
    assert figures(filtered_ranks(*given))["mrr"] == pytest.approx(result.get_metric("mrr"), abs=2e-4)


def test_no_true_answer_is_a_negative():
    graph, *_ = random_case()
    model = transe.Modern(graph, transe.Settings(dimensions=4), "cpu")
    rows, negatives = model.examples(graph.rows), np.arange(59, 0, -2)
    known = set(map(tuple, rows.tolist()))
    expected = [[(h, r, other) in known or other == h for other in negatives] for h, r, _ in rows[::7]]
    assert model._handicaps(rows[::7], negatives)[:, 2:].isinf().tolist() == expected


def test_the_2013_step_is_gradient_descent_on_the_margin_loss():
    graph = Graph(grid(4))
    model = transe.Published(graph, transe.Settings(recipe="2013", dimensions=6), "cpu")
    corrupted = model.corrupted(graph.rows)
    changed = corrupted != graph.rows
    assert not changed[:, 1].any() and changed.sum(axis=1).max() == 1 and changed[:, 0].any() and changed[:, 2].any()
    assert torch.allclose(model.relations.norm(dim=1), torch.ones(1))
    entities, relations = (each.clone().requires_grad_() for each in (model.entities, model.relations))
    true, false = ((entities[h] + relations[r] - entities[t]).abs().sum(1) for h, r, t in (graph.rows.T, corrupted.T))
    (1 + true - false).clamp_min(0).sum().backward()
    model.corrupted = lambda rows: corrupted
    model.step(graph.rows, 0)
    assert torch.allclose(model.entities, torch.nn.functional.normalize(entities - 0.01 * entities.grad), atol=1e-6)
    assert torch.allclose(model.relations, relations - 0.01 * relations.grad, atol=1e-6)


@pytest.mark.parametrize("recipe", ["modern", "2013"])
def test_each_recipe_learns_a_grid_and_saves_unit_vectors(tmp_path, recipe):
    triples = grid()
    report = knowlink.embed(tmp_path / "v", triples[30:], test=triples[:30], recipe=recipe, dimensions=16)
    assert report["mrr"] == report["test"]["mrr"] > 0.3  # Chance is 0.06.
    saved = Vectors.read(tmp_path / "v")
    assert np.allclose(np.linalg.norm(saved.entities, axis=1), 1, atol=1e-5)
    entity, relation = ({id: n for n, id in enumerate(ids)} for ids in (saved.entity_ids, saved.relation_ids))
    rows = np.array([(entity[h], relation[r], entity[t]) for h, r, t in triples])
    both = Graph(triples[30:]).both_ways
    moves = torch.tensor(np.concatenate([saved.relations, saved.inverses]))
    ranks = filtered_ranks(torch.tensor(saved.entities), moves, saved.norm, both(rows[:30]), Answers(both(rows)))
    assert figures(ranks)["mrr"] == report["mrr"]


def test_a_seed_decides_the_vectors(tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        knowlink.embed(tmp_path / name, grid(), epochs=2, seed=seed)
    a, b, c = (Vectors.read(tmp_path / name).entities for name in "abc")
    assert np.array_equal(a, b) and not np.array_equal(a, c)


def test_triples_are_held_out_until_scored_and_then_learned(tmp_path, monkeypatch):
    batches, step = [], transe.Modern.step
    monkeypatch.setattr(transe.Modern, "step", lambda self, rows, done: batches.append(rows) or step(self, rows, done))
    report = knowlink.embed(tmp_path / "v", grid(), epochs=2)
    before, all_ = (len(np.unique(np.concatenate(each), axis=0)) // 2 for each in (batches[: report["steps"]], batches))
    assert (before, all_) == (len(grid()) - report["dev"]["triples"], len(grid()))
    assert report["dev"]["triples"] == len(grid()) // 20


def test_trained_triples_are_not_scored_and_unknown_ones_miss(tmp_path, caplog):
    triples = grid()
    plain = knowlink.embed(tmp_path / "a", triples[10:], dev=triples[:10], epochs=3)
    mixed = knowlink.embed(tmp_path / "b", triples[10:], dev=[*triples[:20], ("0,0", "east", "nowhere")], epochs=3)
    assert "10 triples are trained on too" in caplog.text
    assert (mixed["dev"]["triples"], mixed["dev"]["unknown"]) == (11, 1)
    assert mixed["hits@10"] == pytest.approx(plain["hits@10"] * 10 / 11, abs=1e-3)
    assert "nowhere" not in Vectors.read(tmp_path / "b").entity_ids


def test_a_knowledge_base_gives_its_relations_or_else_its_types(tmp_path):
    kb = [
        {"id": "a", "name": "A", "types": ["x"], "relations": [["is_a", "b"]]},
        {"id": "b", "name": "B", "types": ["y"]},
    ]
    assert knowlink.embed(tmp_path / "v", kb=kb, epochs=1)["mrr"] is None
    assert Vectors.read(tmp_path / "v").entity_ids == ["a", "b", "type:y"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"triples": None, "kb": [{"id": "a", "name": "A"}]}, "nothing to train on"),
        ({"dev": grid()[:3]}, "no triple can be scored"),
        ({"margin": 2}, "for the recipe 2013"),
        ({"dimensions": 0}, "dimensions cannot be 0"),
    ],
)
def test_refusals_leave_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        knowlink.embed(tmp_path / "v", **{"triples": grid()} | options)
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path):
    (path := tmp_path / "train.csv").write_text("".join('"{}",{},"{}"\n'.format(*each) for each in grid()))
    done = run("embed", tmp_path / "v", "--triples", path, "--dimensions", 16, "--json")
    assert json.loads(done.stdout)["mrr"] > 0.4
    with pytest.raises(KnowlinkError, match="--overwrite"):
        knowlink.embed(tmp_path / "v", path)
    (tmp_path / "v" / "vectors.safetensors").write_bytes(b"broken")
    with pytest.raises(KnowlinkError, match="damaged"):
        Vectors.read(tmp_path / "v")
