"""Fit the shipped model, which serves indexes that have few labels or none. No test split is read.

The examples come from two sources. The linking sets' train and dev splits are ranked with all, few or none of
the labels, and with and without part of the knowledge base. The model-written sentences in senses/ are dealt into
small indexes, for what those sets lack: unrelated senses of one name, and knowledge bases of a few entities.
Afterwards, run translation.py --fit, which adds a network of its own.
"""

import argparse
import json
import random
import re
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from sqlite3 import Connection

import msgspec
import numpy as np
from sets import SETS, cached

from knowlink import Document, Linker, Mention, read_documents, read_entities
from knowlink.data.arrays import Runs
from knowlink.data.documents import as_document
from knowlink.encode.encoder import Encoder
from knowlink.formats import entities_in
from knowlink.link.detection import prior_detector
from knowlink.link.fit.examples import Examples, gather
from knowlink.link.fit.ranking import Effort, fit_ranking
from knowlink.link.indexing import Indexer
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import Network
from knowlink.link.rank.stages import LOCAL_SIGNALS, doubt_signals
from knowlink.link.store import database, folder
from knowlink.link.store.edit import Edit
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.store.stored import dev_documents, stored_documents
from knowlink.link.views import Views

HERE = Path(__file__).parent
DEFAULTS = HERE.parent / "src/knowlink/link/rank/defaults.json"
MENTIONS_A_REGIME = 1500
ROMAN = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]
NUMERALS = {a: b for n, roman in enumerate(ROMAN, 1) for a, b in ((roman, str(n)), (str(n), roman))}
QUICK_SIGNALS_FOR_FULL = [
    *[
        "nil",
        "other",
        "retrieved",
        "exact",
        "cosine",
        "cosine_behind",
        "known_name",
        "namesakes",
        "acronym",
        "expanded",
    ],
    *[
        "has_context",
        "contexts",
        "exact_documents",
        "all_exact_documents",
        "sentence_best",
        "synonym",
        "acronym_clash",
    ],
    *["index_labels", "index_has_names", "from_corpus", "multilingual"],
]


def limited(documents: list[Document], rng: random.Random, mentions: int) -> list[Document]:
    """Draw documents, and at most 150 mentions of each, until there are enough mentions."""
    drawn = []
    for document in rng.sample(documents, len(documents)):
        if mentions > 0 and document.mentions:
            kept = rng.sample(document.mentions, min(150, len(document.mentions)))
            drawn.append(msgspec.structs.replace(document, mentions=kept))
            mentions -= len(kept)
    return drawn


def from_set(linker: Linker, views: Views, rng: random.Random) -> Iterator[Examples]:
    """Rank held-out documents of one set under each regime."""
    with folder.editing(linker.path) as edit:
        db, snapshot = edit.db, edit.preview().snapshot
        numbers = [number for (number,) in db.execute("SELECT number FROM documents")]
        entities = [number for (number,) in db.execute("SELECT number FROM entities")]
        rng.shuffle(numbers)
        held = len(numbers) // 3
        dev = list(dev_documents(db))
        pool = dev + [stored.labelled() for stored in stored_documents(db, numbers[:held])]
        regimes = [(1, 0, 1), (0.1, 0, 1), (0.02, 0, 1)]
        if snapshot.has_knowledge_base:
            # A draw that happens to remove a very common entity is unlike the others, so there are many small ones.
            regimes = [(1, 0, 1), (0.1, 0.1, 1), (0.02, 0.1, 1), (0, 0, 1), *[(0, 0.2, 0.25), (0, 0.4, 0.5)] * 4]
        for labelled, removed, size in regimes:
            hidden = numbers[: len(numbers) - round(labelled * len(numbers))]
            hidden += rng.sample(entities, int(removed * len(entities)))
            documents = limited(dev if labelled == 1 else pool, rng, int(size * MENTIONS_A_REGIME))
            yield from gather(db, snapshot.without(np.array(hidden, int)), views, documents)
        yield from partly_labelled(db, snapshot, views, numbers, rng)
        if snapshot.has_knowledge_base:
            for _ in range(40):
                yield from few_entities(db, snapshot, views, numbers, entities, rng)


def partly_labelled(
    db: Connection, snapshot: Snapshot, views: Views, numbers: list[int], rng: random.Random
) -> Iterator[Examples]:
    """Ask about the unlabelled mentions of documents that a curator has begun on, in an index of few labels."""
    hidden, documents, mentions = numbers[len(numbers) // 10 :], [], 0
    for stored in stored_documents(db, numbers[: len(numbers) // 10]):
        asked = {(label.start, label.end) for label in stored.labels if rng.random() < 0.7}
        if mentions < MENTIONS_A_REGIME and len(stored.labels) > 1:
            hidden += [label.source for label in stored.labels if (label.start, label.end) in asked]
            documents.append(stored._replace(labels=[x for x in stored.labels if (x.start, x.end) in asked]).labelled())
            mentions += len(asked)
    yield from gather(db, snapshot.without(np.array(hidden)), views, documents)


def few_entities(
    db: Connection, snapshot: Snapshot, views: Views, numbers: list[int], entities: list[int], rng: random.Random
) -> Iterator[Examples]:
    """Shrink the index to most of one document's entities and a few other documents, and ask about that one."""
    asked, *others = stored_documents(db, rng.sample(numbers, 4))
    begun = [label for label in asked.labels[:25] if rng.random() < 0.1]
    kept = {NIL, *(label.entity for stored in others for label in stored.labels[:8])}
    kept |= {entity for entity in sorted({label.entity for label in asked.labels[:25]}) if rng.random() < 0.7}
    hidden = set(numbers) - {asked.number, *(stored.number for stored in others)}
    hidden |= {label.source for label in asked.labels if label not in begun}
    hidden |= {label.source for stored in others for label in stored.labels[8:]}
    small = snapshot.without(np.concatenate([list(hidden), np.setdiff1d(entities, list(kept))]))
    yield from gather(
        db, small, views, [asked._replace(labels=[x for x in asked.labels[:25] if x not in begun]).labelled()]
    )


def misspelled(name: str, rng: random.Random) -> str:
    """Drop, double, swap or change one letter inside a long word, if the name has one."""
    places = [n for n in range(2, len(name) - 3) if name[n - 2 : n + 4].isalpha() and name[n].isascii()]
    if not places:
        return name
    n = rng.choice(places)
    slips = [name[n + 1], name[n] * 2 + name[n + 1], name[n + 1] + name[n], rng.choice("aeioulnrst") + name[n + 1]]
    return name[:n] + rng.choice(slips) + name[n + 2 :]


def respelled(name: str, rng: random.Random) -> str:
    """Write a name in one of the ways that leave it the same name."""
    first, _, rest = name.partition(" ")
    ways = [
        name.replace("-", " ") if "-" in name else name.replace(" ", "-", 1),
        f"{rest}, {first}" if rest else name,
        name + "s" * (name.isascii() and name[-1] not in "syxh0123456789"),
        re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)),
        " ".join(NUMERALS.get(word, word) for word in name.split()),
        *([] if name.isupper() else [name.lower(), name.upper(), name.title()]),
    ]
    return rng.choice([way for way in ways if way != name] or [name])


def varied(name: str, rng: random.Random) -> str:
    """Leave a name alone, respell it or misspell it."""
    return rng.choices([name, respelled(name, rng), misspelled(name, rng)], [7, 2, 1])[0]


def marked(sentence: str, lang: str, entity: str | None, surface: str | None = None) -> Document:
    """Make a document of a sentence whose mention stands in square brackets."""
    left, rest = sentence.split("[")
    name, right = rest.split("]")
    name = surface or name
    document = Document.from_text(left + (name if left else name[0].upper() + name[1:]) + right)
    document.lang, document.mentions = lang, [Mention(len(left), len(left + name), entity)]
    return as_document(document)


def small_index(scratch: Path, views: Views, kb: list, corpus: list, queries: list) -> list[Examples]:
    """Index a few records with an encoder that is already loaded, and rank the queries."""
    with folder.editing(scratch) as old:
        database.reset(old.db)
        edit = Edit(old.db, scratch, database.State(old.state.encoder, max_mentions=1000))
        for entity in entities_in(kb):
            edit.records.put_entity(entity)
        for document in corpus:
            edit.records.put_document(document)
        Indexer(edit, views, None).run()
        examples = list(gather(edit.db, edit.preview().snapshot, views, queries))
        raise folder.Abandon
    return examples


def deal_senses(names: list[dict], rng: random.Random) -> tuple[list, list, list]:
    """Put some senses into a knowledge base, label a few of their sentences, and ask about the others."""
    kb, corpus, queries = [], [], []
    most_labels, described = rng.choice([0, 1, 2, 3, 4, 4]), rng.random() < 0.6
    for name in names:
        ambiguous = len(name["senses"]) > 1
        for sense in name["senses"]:
            id = f"{name['name']}/{sense['description']}"
            listed = rng.random() < (0.75 if ambiguous else 0.8)
            if listed:
                description = sense["description"] if described else ""
                kb.append({"id": id, "name": sense["title"], "aliases": [name["name"]], "description": description})
            sentences = rng.sample(sense["sentences"], len(sense["sentences"]))
            labels = rng.choice([most_labels, most_labels, rng.randint(0, most_labels)])
            labels *= listed or rng.random() < 0.25
            corpus += [marked(each, name["lang"], id if listed else None) for each in sentences[:labels]]
            for sentence in sentences[labels:][:2]:
                surface = varied(name["name"], rng)
                queries.append(marked(sentence, name["lang"], id if listed else None, surface))
    return kb, corpus, queries


def deal_neighbours(entities: list, rng: random.Random) -> tuple[list, list, list]:
    """List most of a run of alphabetical neighbours, and ask about all of them, as spelled and misspelled."""
    first = rng.randrange(len(entities))
    run = entities[first : first + rng.randint(3, 12)]
    kb = [{"id": entity.id, "name": entity.name} for entity in run[:1] + [e for e in run[1:] if rng.random() < 0.7]]
    forms = [(entity.id, rng.choice([respelled, misspelled, varied])(entity.name, rng)) for entity in run]
    return kb, [], [marked("[]", "en", id, form) for id, form in forms]


def deal_translations(documents: list[list[Document]], rng: random.Random) -> tuple[list, list, list]:
    """List some entities under their name in one language, and ask about their mentions in others."""
    kb, queries = [], []
    for same in rng.sample(documents, rng.choice([4, 10, 30])):
        named, asked = rng.sample(same, 2)
        if rng.random() < 0.85:
            kb.append({"id": named.mentions[0].entity, "name": named.mentions[0].text})
        queries.append(asked)
    return kb, [], queries[:15]


def from_small_indexes(data: Path, lang: str, rounds: int, rng: random.Random) -> Iterator[Examples]:
    """Deal the written senses, and neighbours from the knowledge bases, into many small indexes."""
    ambiguous, plain = (
        [name for line in (HERE / f"senses/{kind}.jsonl").read_text("utf-8").splitlines() if (name := json.loads(line))]
        for kind in ("ambiguous", "plain")
    )
    if lang == "en":
        ambiguous, plain = ([name for name in names if name["lang"] == "en"] for names in (ambiguous, plain))
    vocabularies = [
        sorted(
            (e for e in read_entities(data / name / "kb.jsonl.gz") if len(e.name) < 30), key=lambda e: e.name.lower()
        )
        for name in ("ncbi", "uberon")
    ]
    by_entity = defaultdict(list)
    for document in read_documents(data / "xlbel/train.jsonl.gz"):
        by_entity[document.mentions[0].entity].append(document)
    translated = [same for same in by_entity.values() if len(same) > 1]
    with tempfile.TemporaryDirectory() as scratch:
        Linker.build(scratch, [{"id": "0", "name": "placeholder"}], lang=lang).close()
        with closing(Encoder(next(Path(scratch).glob("encoder-*")))) as encoder:
            views = Views(encoder)
            for _ in range(rounds):
                size = rng.choice([1, 1, 2, 4])
                families = rng.sample(range(0, len(plain), 4), size)
                names = rng.sample(ambiguous, 2 * size) + [name for n in families for name in plain[n : n + 4]]
                deals = [deal_senses(names, rng), deal_neighbours(rng.choice(vocabularies), rng)]
                if lang != "en":
                    deals.append(deal_translations(translated, rng))
                for kb, corpus, queries in deals:
                    if kb:
                        yield from small_index(Path(scratch), views, kb, corpus, queries)


def trusting(examples: Examples) -> Examples:
    """Play down the NIL examples of a listed name that has few contexts.

    The written senses are far more often ambiguous than a user's names are. Taken at face value, they would teach
    that a name is suspect in any sentence unlike its only labelled one.
    """
    signals, sites = examples.full.outcomes.signals, Runs(examples.full.outcomes.site)
    contexts = np.rint(np.expm1(2 * sites.max(signals["contexts"] * signals["exact"])))
    unlisted_sense = sites.any(signals["exact_listed"] > 0) & sites.any(
        examples.full.right & (signals["nil"] > signals["exact"])
    )
    factors = np.where(unlisted_sense, np.interp(contexts, [1, 3], [0.15, 1]), 1)
    return examples._replace(times=examples.times * factors, weight=examples.weight * factors)


def gather_all(data: Path, indexes: Path) -> list[Examples]:
    """Return one set of examples for each source."""
    parts = []
    for name, lang in [*((name, None) for name in SETS), ("ncbi", "mul")]:
        with cached(data / name, indexes / "-".join(filter(None, [name, lang])), lang=lang) as linker:
            views = Views(Encoder(next(linker.path.glob("encoder-*"))))
            parts.append(Examples.joined(list(from_set(linker, views, random.Random(0)))))
    for lang, rounds in ("en", 500), ("mul", 250):
        parts.append(trusting(Examples.joined(list(from_small_indexes(data, lang, rounds, random.Random(0))))))
    return parts


def fit(examples: Examples) -> Model:
    """Fit all three networks from blank ones."""
    quick, full = list(examples.quick.outcomes.signals), list(examples.full.outcomes.signals)
    own = [name for name in full if name not in quick and "belief" not in name]
    gate = list(doubt_signals(examples.quick.outcomes, np.ones(len(examples.quick.right))))
    quick, gate = ([name for name in names if name not in LOCAL_SIGNALS] for names in (quick, gate))
    blank = Model(
        quick=Network.blank(quick, 12),
        full=Network.blank([*QUICK_SIGNALS_FOR_FULL, *own, "belief", "log_belief"], 8),
        gate=Network.blank(gate, 8),
        threshold=0,
        detector=prior_detector(),
    )
    return fit_ranking(blank, examples, Effort(quick_stiffness=15, full_stiffness=5, gate_stiffness=5, steps=200))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of linking sets")
    parser.add_argument("indexes", type=Path, help="a folder to keep the sets' indexes in")
    args = parser.parse_args()
    DEFAULTS.write_bytes(msgspec.json.encode(fit(Examples.joined(gather_all(args.data, args.indexes)))) + b"\n")
