"""Build and search indexes of growing size, and print JSON lines.

Half the rows are names of copies of MeSH, and half labelled mentions of copies of MedMentions. In each copy but the
first, every name and mention gets an invented last word, and every id a suffix. The build is the real one, except
that a stand-in gives the vectors: a text's is the real vector of its original, plus 0.7 times that of a real text
drawn at random. Queries are real test mentions, encoded for real. With `--rows 0`, the real `bc5cdr` index is searched.
"""

import json
import re
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from zlib import crc32

import numpy as np
from rows import in_new_process
from sets import cached, parser, sources

from knowlink import Document, Entity, Linker, Mention, read_documents, read_entities
from knowlink.data.arrays import Array
from knowlink.encode.encoder import Encoder
from knowlink.encode.vectors import paired_cosines, to_codes, widen
from knowlink.link.rank.retrieval import name_vectors
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.names import read_name
from knowlink.link.text.sites import Reading

MIXED_IN = 0.7
HITS = 24
QUERIES = 2000
INVENTED = re.compile(r" ?zq[a-z]{4}o\b")


def invented(copy: int, seed: str) -> str:
    """Make the word that sets a copy of a name apart."""
    number = crc32(f"{copy} {seed}".encode())
    return f" zq{''.join(chr(97 + number // 26**n % 26) for n in range(4))}o" if copy else ""


def entities(data: Path, names: int) -> Iterator[Entity]:
    """Yield copies of MeSH, until they have so many names."""
    for copy in count():
        for entity in read_entities(sources(data / "bc5cdr")[0]):
            name, *aliases = (text + invented(copy, entity.id) for text in [entity.name, *entity.aliases])
            yield Entity(f"{entity.id}-{copy}", name, aliases, types=entity.types)
            if (names := names - 1 - len(aliases)) <= 0:
                return


def documents(data: Path, mentions: int) -> Iterator[Document]:
    """Yield copies of MedMentions, until they have so many mentions."""
    for copy in count():
        for document in read_documents(sources(data / "medmentions")[1]):
            text, done, spans = "", 0, []
            for mention in sorted(document.mentions, key=lambda each: each.start):
                if mention.start >= done:
                    start = len(text := text + document.text[done : mention.start])
                    text, done = text + mention.text + invented(copy, mention.ids[0]), mention.end
                    spans.append(Mention(start, len(text), f"{mention.ids[0]}-{copy}"))
            yield Document(f"{document.id}-{copy}", text + document.text[done:], spans, "en")
            if (mentions := mentions - len(spans)) <= 0:
                return


def stand_in(indexes: Path) -> None:
    """Make every encoder of this process look its vectors up in the real indexes."""
    mesh, corpus = (Linker.open(indexes / name)._latest().snapshot for name in ("bc5cdr", "medmentions"))
    hashes = np.concatenate([each.column("name_hashes") for each in (mesh, corpus)])
    names = np.concatenate([each.column("name_vectors") for each in (mesh, corpus)])[np.argsort(hashes)]
    hashes, spans, by_text = np.sort(hashes), corpus.column("full_vectors").copy(), defaultdict(list)
    for id, text in enumerate(corpus.strings("context_texts", np.arange(len(spans)))):
        by_text[text].append(id)

    def mixed(real: Array, originals: list[int], texts: list[str]) -> Array:
        others = np.array([crc32(text.encode()) % len(real) for text in texts], int)
        (own, own_scale), (other, other_scale) = widen(real[originals]), widen(real[others])
        weights = MIXED_IN * np.array([bool(INVENTED.search(text)) for text in texts], np.float32)
        return to_codes(own * own_scale[..., None] + other * (weights * other_scale.T).T[..., None])

    def encode_names(_: Encoder, texts: list[str], task: None = None) -> Array:
        places = np.searchsorted(hashes, [read_name(INVENTED.sub("", text)).hash for text in texts])
        return mixed(names, places % len(names), texts)

    def encode_spans(_: Encoder, excerpts: list, task: None = None) -> Array:
        texts = [f"{each.text} {each.start}" for each in excerpts]
        choices = (by_text.get(INVENTED.sub("", each.text[each.start : each.end]), [0]) for each in excerpts)
        return mixed(spans, [ids[crc32(t.encode()) % len(ids)] for ids, t in zip(choices, texts, strict=True)], texts)

    Encoder.names, Encoder.spans = encode_names, encode_spans


def peak_mb() -> int:
    """Return the most memory that this process has had resident, mapped files and all."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def build(data: Path, indexes: Path, index: Path, rows: int) -> dict:
    """Build an index."""
    stand_in(indexes)
    started, used = time.perf_counter(), time.process_time()
    linker = Linker.build(index, entities(data, rows // 2), documents(data, rows // 2), lang="en", new_ids=True)
    times = {"build_s": round(time.perf_counter() - started), "build_cpu_s": round(time.process_time() - used)}
    sizes = {name: linker.info()[name] for name in ("entities", "names", "indexed_mentions", "segments", "bytes")}
    return times | {"build_mb": peak_mb()} | sizes


def serve(data: Path, index: Path) -> dict:
    """Open an index, and link real documents: one, then a stream, then one at a time with their mentions detected."""
    tests = [list(islice(read_documents(data / name / "test.jsonl.gz"), 500)) for name in ("bc5cdr", "medmentions")]
    times = [time.perf_counter()]
    linker = Linker.open(index)
    times.append(time.perf_counter())
    linker.link(tests[0][0])
    times.append(time.perf_counter())
    mentions = sum(len(each.mentions) for each in linker.link_many(iter(tests[0] + tests[1])))
    times.append(time.perf_counter())
    for document in tests[0][:100]:
        linker.link(document, detect=True)
    opening, first, stream, singly = np.diff([*times, time.perf_counter()]).tolist()
    figures = {"open_s": round(opening, 2), "first_s": round(first, 2), "mentions_a_second": round(mentions / stream)}
    return figures | {"detect_one_ms": round(10 * singly), "serve_mb": peak_mb()}


def by_faiss(snapshot: Snapshot, name: str, queries: Array) -> tuple[Array, float]:
    """Return each query's nearest row by FAISS's exact search, and the seconds that it took, without loading."""
    import faiss

    wide, best, seconds = queries.astype(np.float32), faiss.ResultHeap(len(queries), HITS, keep_max=True), 0.0
    for segment, base in zip(snapshot.segments, snapshot.bases(name), strict=False):
        codes = segment.vectors(name)
        for first in range(0, len(codes), 2**19):
            rows, scale = widen(codes.between(first, first + 2**19))
            (flat := faiss.IndexFlatIP(rows.shape[1])).add(rows * scale[:, None])
            started = time.perf_counter()
            scores, ids = flat.search(wide, HITS)
            seconds += time.perf_counter() - started
            best.add_result(scores, ids + first + base)
    best.finalize()
    return best.I[:, 0], seconds


def search(data: Path, index: Path, context_set: str) -> dict:
    """Compare the index's search with FAISS's exact one, for distinct real names and for real mentions in context."""
    linker, figures = Linker.open(index), {}
    generation = linker._latest()
    snapshot, views = generation.snapshot, linker._views(generation)

    def sites(name: str) -> list:
        test = read_documents(data / name / "test.jsonl.gz")
        return [site for d in test for site in Reading(d.text).sites((m.start, m.end, None) for m in d.mentions)]

    def cosines(name: str, queries: Array, ids: Array) -> Array:
        rows = snapshot.take("name_vectors", ids) if name == "names" else snapshot.take("full_vectors", ids)[:, 0]
        return paired_cosines(queries, np.arange(len(ids)), rows, np.arange(len(ids)))

    def entities_of(name: str, ids: Array) -> Array:
        if name == "contexts":
            return snapshot.take("contexts", ids)["entity"]
        owners, _, rows = snapshot.rows_of(ids)
        return rows["entity"][np.unique(owners, return_index=True)[1]]

    read = map(read_name, dict.fromkeys(site.wording.name for site in sites("bc5cdr")))
    names, mentions = list({name.bag: name for name in read}.values()), sites(context_set)
    new = np.ones(len(names), bool)
    new[snapshot.find("name_hashes", np.array([each.hash for each in names]))[0]] = False
    for name, queries, nearest in (
        ("names", name_vectors(snapshot, views, names), snapshot.nearest_names),
        ("contexts", views.full(mentions[:: len(mentions) // QUERIES])[:, 0], snapshot.nearest_contexts),
    ):
        nearest(queries[:1], HITS)
        started = time.perf_counter()
        asked, ids, _ = nearest(queries, HITS)
        ours, (exact, theirs) = time.perf_counter() - started, by_faiss(snapshot, name, queries)
        found = ids[np.unique(asked, return_index=True)[1]]
        # Of rows that are equally near, either is the nearest.
        same = (entities_of(name, found) == entities_of(name, exact)) | (
            cosines(name, queries, found) == cosines(name, queries, exact)
        )
        figures[name] = {"vectors": int(snapshot.bases(name)[-1]), "us": round(1e6 * ours / len(queries))}
        figures[name] |= {"times_faiss": round(theirs / ours, 1), "same_top": round(100 * same.mean(), 2)}
        if name == "names":
            figures[name]["same_top_of_new_names"] = round(100 * same[new].mean(), 2)
    return figures


if __name__ == "__main__":
    options = parser(__doc__, [])
    options.add_argument("--rows", type=int, nargs="+", default=[0, 100_000, 1_000_000, 10_000_000])
    args = options.parse_args()
    for name in "bc5cdr", "medmentions":
        cached(args.data / name, args.indexes / name).close()
    for rows in args.rows:
        index = args.indexes / (f"rows-{rows}" if rows else "bc5cdr")
        steps = [(serve, args.data, index), (search, args.data, index, "medmentions" if rows else "bc5cdr")]
        for step in [(build, args.data, args.indexes, index, rows)] * (not index.exists()) + steps:
            print(json.dumps({"rows": rows} | in_new_process(*step)), flush=True)
