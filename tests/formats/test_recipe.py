"""MOLEMAN's own pipeline, at a small size."""

from importlib.util import find_spec

import pytest
from wikis import dump, page_props
from world import World, tiny_model

import knowlink


@pytest.mark.skipif(not find_spec("accelerate"), reason="needs the train extra")
def test_dumps_in_two_languages_train_an_encoder_that_links_mewsli(file, tmp_path):
    world, dumps = World(), []
    for lang, names in {"en": world.names, "de": world.short + world.odd[:6]}.items():
        links = [
            f"The {word} took [[{name}]] with {cue}."
            for name, cue in zip(names, world.cues, strict=True)
            for word in world.filler[:4]
        ]
        pages = {
            name: f"{name} and {cue} and {cue} with the {cue}." for name, cue in zip(names, world.cues, strict=True)
        }
        pages |= {f"List {n}": " ".join(links[n::8]) for n in range(8)}
        file(f"{lang}wiki-1-page_props.sql", page_props(*(f"Q{n}" for n in range(20))))
        dumps.append(file(f"{lang}wiki-1-pages-articles.xml", dump(pages, lang)))
        ids = [f"{lang}-{n}" for n in range(12)]
        for id, name, cue in zip(ids, names, world.cues, strict=True):
            file(f"mewsli/{lang}/text/{id}", f"The {world.filler[9]} took {name} with {cue}.")
        file(f"mewsli/{lang}/docs.tsv", "docid\ttitle\tcurid\turl\n" + "".join(f'{id}\t"""A"""\t1\tu\n' for id in ids))
        rows = [f"{id}\t18\t8\t{name}\tu\t{lang}\tQ{n}\n" for n, (id, name) in enumerate(zip(ids, names, strict=True))]
        file(f"mewsli/{lang}/mentions.tsv", "docid\tposition\tlength\tmention\turl\tlang\tqid\n" + "".join(rows[::-1]))

    start = tiny_model(tmp_path / "start", "Bert", world)
    given = {"method": "moleman", "steps": 20, "learning_rate": 0.002, "precision": "fp32", "batch_tokens": 512}
    knowlink.train_encoder(tmp_path / "encoder", corpus=dumps, encoder=start, **given)
    with knowlink.Linker.build(tmp_path / "index", corpus=dumps, encoder=tmp_path / "encoder") as linker:
        figures = linker.evaluate(tmp_path / "mewsli")
        assert {each.id for each in linker.entities()} == {f"Q{n}" for n in range(20)}
    assert figures["mentions"] == 24 and figures["accuracy"] > 90 and figures["by_language"].keys() == {"en", "de"}
