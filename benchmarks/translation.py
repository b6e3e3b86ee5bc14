"""Link text in languages that an index has no labels in, with and without its `lang`, and print JSON lines.

--dump takes a sample of the Italian Wikipedia, and asks it about the model-written names of senses/translations.tsv.
With --fit, first fit the shipped network that does it, on train splits alone. Run that after fit_defaults.py.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from fit_defaults import DEFAULTS, HERE, limited, marked
from msgspec.structs import replace
from sets import cached, parser, sources

from knowlink import Document, Linker, read_documents
from knowlink.data.arrays import Runs
from knowlink.link.fit.examples import Marked, questions
from knowlink.link.rank.model import load_model
from knowlink.link.rank.network import Network, choice_loss
from knowlink.link.rank.translation import translation_signals
from knowlink.link.store.stored import stored_documents

INDEXED = {"hipe": ["de", "fr"], "xlbel": ["de", "en", "es"]}
MENTIONS_A_SET = 12_000
FIGURES = "mentions", "accuracy", "open_world", "calibration_error"


def across_languages(linker: Linker) -> Iterator[Marked]:
    """Rank the other languages' mentions against each language's labels, and each one's against all the others'."""
    with linker._reader.reading() as (db, generation):
        stored = list(stored_documents(db, [number for (number,) in db.execute("SELECT number FROM documents")]))
        languages, rng = {each.document.lang for each in stored}, random.Random(0)
        for asked in (each for lang in sorted(languages) for each in ({lang}, languages - {lang})):
            hidden = [each for each in stored if each.document.lang in asked]
            snapshot = generation.snapshot.without(np.array([each.number for each in hidden]))
            documents = limited([each.labelled() for each in hidden], rng, MENTIONS_A_SET // (2 * len(languages)))
            for each in questions(db, snapshot, linker._views(generation), documents):
                yield each.marked(each.batch.quick())


def fitted(examples: Marked) -> Network:
    """Fit the network on the names that the index lacks."""
    signals, sites = translation_signals(examples.outcomes), Runs(examples.outcomes.site)
    loss = choice_loss(sites, examples.right, 1 - sites.max(examples.outcomes.signals["known_name"]))
    return Network.blank(list(signals), 3).fitted(signals, loss, 1, 200)


def written() -> Iterator[Document]:
    """Put each name into a sentence of its language. The first column has its Italian title, if the sample has one."""
    (_, *languages), (_, *sentences), *rows = (
        line.split("\t") for line in (HERE / "senses/translations.tsv").read_text("utf-8").splitlines()
    )
    for title, *names in rows:
        for lang, sentence, name in zip(languages, sentences, names, strict=True):
            yield marked(sentence, lang, title or None, name)


def report(name: str, linker: Linker, asked: list[Document]) -> None:
    """Print the figures with each document's `lang`, and without."""
    for stated, documents in (True, asked), (False, [replace(each, lang=None) for each in asked]):
        figures = linker.evaluate(documents)
        print(json.dumps({"set": name, "lang": stated} | {key: figures[key] for key in FIGURES}), flush=True)


if __name__ == "__main__":
    options = parser(__doc__, list(INDEXED))
    options.add_argument("--fit", action="store_true")
    options.add_argument("--dump", type=Path)
    options.add_argument("--split", choices=["dev", "test"], default="test")
    args, parts = options.parse_args(), []
    for name in INDEXED if args.fit else ():
        with cached(args.data / name, args.indexes / name) as linker:
            parts += across_languages(linker)
    if parts:
        model = replace(load_model(), translation=fitted(Marked.joined(parts)))
        DEFAULTS.write_bytes(msgspec.json.encode(model) + b"\n")
        load_model.cache_clear()
    for name in args.sets:
        corpus = [each for each in read_documents(sources(args.data / name)[1]) if each.lang in INDEXED[name]]
        asked = [d for d in read_documents(args.data / name / f"{args.split}.jsonl.gz") if d.lang not in INDEXED[name]]
        with Linker.build(args.indexes / f"{name}-some-languages", corpus=corpus, overwrite=True) as linker:
            report(name, linker, asked)
    if args.dump:
        with Linker.build(args.indexes / "italian", corpus=args.dump, overwrite=True) as linker:
            report("written", linker, list(written()))
