"""Another linker, in an environment of its own, which does a job for each line of JSON that it is sent.

    python peer.py NAME TOOLS SET KEPT

Each gets the set's names and train labels, and returns what makes a linker with empty caches.
 What is slow to build is kept in the folder KEPT.
"""

import gc
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

NAME, (TOOLS, SET, KEPT) = sys.argv[1], map(Path, sys.argv[2:])
sys.path.insert(0, str(TOOLS))

import peers  # noqa: E402
from score import read  # noqa: E402

# Takes documents, and gives each one's mentions as (start, end, ranking).
Link = Callable[[list[dict]], list[list[tuple[int, int, peers.Ranking]]]]

MOST_FOR_EXACT_SEARCH = 20_000


def at_given_spans(rank: peers.Linker) -> Link:
    """Pair a linker's rankings with the spans that they are for."""

    def link(documents: list[dict]) -> list:
        rankings = iter(rank(documents))
        return [[(m["start"], m["end"], next(rankings)) for m in each["mentions"]] for each in documents]

    return link


class KeptGraph:
    """An nmslib index whose graph, which takes up to twenty minutes to build, is loaded if it has been saved."""

    def __init__(self, index: Any) -> None:
        self._index = index

    def __getattr__(self, name: str) -> Any:
        return getattr(self._index, name)

    def createIndex(self, parameters: dict) -> None:
        """Stand in for nmslib's own."""
        if (path := KEPT / "graph").exists():
            self._index.loadIndex(str(path))
        else:
            self._index.createIndex(parameters)
            self._index.saveIndex(str(path))


def scispacy(labelled: list[dict]) -> Callable[[], Link]:
    """Link by abbreviations and character trigrams."""
    import nmslib

    make = nmslib.init
    with patch("nmslib.init", lambda **options: KeptGraph(make(**options))):
        link = at_given_spans(peers.scispacy(SET, labelled))
    return lambda: link


def gilda(labelled: list[dict]) -> Callable[[], Link]:
    """Look each name up."""
    link = at_given_spans(peers.gilda(SET, labelled))
    return lambda: link


def gilda_detecting(labelled: list[dict]) -> Callable[[], Link]:
    """Find names by Gilda's own dictionary matching."""
    import gilda
    from gilda.ner import annotate

    made, make = [], gilda.Grounder
    with patch("gilda.Grounder", lambda terms: made.append(make(terms))):
        peers.gilda(SET, labelled)
    # Its models of context are for its own terms, and would be downloaded.
    made[0].gilda_disambiguators = made[0].adeft_disambiguators = {}

    def link(documents: list[dict]) -> list:
        found = (annotate(each["text"], grounder=made[0]) for each in documents)
        return [[(a.start, a.end, [(m.term.id, m.score) for m in a.matches]) for a in each] for each in found]

    return lambda: link


def medcat(labelled: list[dict]) -> Callable[[], Link]:
    """Find and link names with MedCAT, trained on the labels, with spaCy's word vectors and its quickest tokenizer."""
    import pandas
    import spacy
    from medcat.cat import CAT
    from medcat.config import Config
    from medcat.model_creation.cdb_maker import CDBMaker
    from medcat.vocab import Vocab

    known = peers.known_texts(SET, labelled)
    # MedCAT puts ids in capitals.
    ids = {entity.upper(): entity for entities in known.values() for entity in entities}
    if not (KEPT / "pack").exists():
        config, vocabulary, words = Config(), Vocab(), spacy.load("en_core_web_md").vocab
        config.general.spell_check, config.components.ner.min_name_len = False, 2
        names = pandas.DataFrame([(entities[0], name, "P") for name, entities in known.items()])
        concepts = CDBMaker(config).prepare_csvs([names.set_axis(["cui", "name", "name_status"], axis=1)])
        for word, count in Counter(re.findall(r"\w+", " ".join(each["text"] for each in labelled).lower())).items():
            vocabulary.add_word(word, count, words.get_vector(word) if words.has_vector(word) else None)
        vocabulary.init_cumsums()
        cat, documents = CAT(concepts, vocabulary, config), []
        for each in labelled:
            marks = [(m, entity.upper()) for m in each["mentions"] for entity in sorted(peers.ids(m))[:1]]
            marks = [m | {"cui": cui, "value": peers.text_of(each, m), "validated": True} for m, cui in marks]
            documents.append({"id": each["id"], "name": each["id"], "text": each["text"], "annotations": marks})
        project = {"id": 0, "name": SET.name, "cuis": "", "tuis": "", "documents": documents}
        cat.trainer.train_supervised_raw({"projects": [project]}, train_from_false_positives=True)
        cat.save_model_pack(str(KEPT), "pack", make_archive=False, add_hash_to_pack_name=False)
    cat = CAT.load_model_pack(str(KEPT / "pack"))

    def link(documents: list[dict]) -> list:
        found = (cat.get_entities(each["text"])["entities"].values() for each in documents)
        return [[(e["start"], e["end"], [(ids[e["cui"]], e["acc"])]) for e in each] for each in found]

    return lambda: link


def int8_model(english: bool) -> Any:
    """Load knowlink's default encoder in sentence-transformers, on ONNX Runtime in int8."""
    import torch
    from optimum.onnxruntime import AutoQuantizationConfig
    from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model

    # torch only pools, and its idle threads would spin on ONNX Runtime's cores.
    torch.set_num_threads(1)

    name = "all-MiniLM-L6-v2" if english else "paraphrase-multilingual-MiniLM-L12-v2"
    # Signed weights are quicker than its preset for AVX2. Without VNNI, more than seven bits would overflow.
    bits = 8 if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else 7
    if not (folder := KEPT.with_name(f"int{bits}-{name}")).exists():
        settings = AutoQuantizationConfig.avx512(is_static=False, reduce_range=bits == 7)
        SentenceTransformer(f"sentence-transformers/{name}", device="cpu").save(str(folder))
        exported = SentenceTransformer(str(folder), backend="onnx")
        export_dynamic_quantized_onnx_model(exported, settings, str(folder), file_suffix="int8")
    model = SentenceTransformer(str(folder), backend="onnx", model_kwargs={"file_name": "onnx/model_int8.onnx"})
    model.max_seq_length = 64
    return model


class Nearest:
    """Answers with the nearest names by sentence-transformers. Each distinct text is looked up once in a run."""

    def __init__(self, labelled: list[dict]) -> None:
        import faiss

        self._faiss, self._known = faiss, peers.known_texts(SET, labelled)
        self._entities, english = [e[0] for e in self._known.values()], all(d.get("lang") == "en" for d in labelled)
        self._encode = partial(int8_model(english).encode, normalize_embeddings=True)
        if not (KEPT / "names.faiss").exists():
            self.build(str(KEPT / "names.faiss"))
        self._index = faiss.read_index(str(KEPT / "names.faiss"))

    def build(self, path: str) -> None:
        """Encode the names, and save their index."""
        faiss, vectors, large = self._faiss, self._encode(list(self._known)), len(self._known) > MOST_FOR_EXACT_SEARCH
        kind = f"IVF{int(len(vectors) ** 0.5)},PQ96x4fs,RFlat" if large else "Flat"
        index = faiss.index_factory(vectors.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
        index.train(vectors)
        index.add(vectors)
        if large:
            index.k_factor, faiss.extract_index_ivf(index).nprobe = 4, 32
        faiss.write_index(index, path)

    def add(self, documents: list[dict], path: str) -> None:
        """Add each document's first mention, and save after each."""
        for each in documents:
            self._index.add(self._encode([peers.text_of(each, each["mentions"][0])]))
            self._faiss.write_index(self._index, path)

    def __call__(self) -> Link:
        """Make a linker with an empty cache."""
        return at_given_spans(partial(self._rank, {}))

    def _rank(self, found: dict[str, peers.Ranking], documents: list[dict]) -> list[peers.Ranking]:
        texts = [peers.text_of(each, mention) for each in documents for mention in each["mentions"]]
        if new := list(dict.fromkeys(text for text in texts if text not in found)):
            scores, rows = (each.tolist() for each in self._index.search(self._encode(new), 30))
            for text, *hits in zip(new, rows, scores, strict=True):
                found[text] = [(self._entities[row], score) for row, score in zip(*hits, strict=True)]
        return [found[text] for text in texts]


def write(target: str, documents: list[dict], linked: list) -> None:
    """Save answers for the scorer."""
    with Path(target).open("w") as file:
        for document, found in zip(documents, linked, strict=True):
            mentions = []
            for start, end, ranking in found:
                best = [{"entity": entity} for entity in dict.fromkeys(entity for entity, _ in ranking)][:10]
                mentions.append({"start": start, "end": end, "candidates": best} | (best or [{"entity": None}])[0])
            file.write(json.dumps(document | {"mentions": mentions}) + "\n")


def run(
    peer: Any, source: str = "", target: str = "", one_by_one: bool = False, build: str = "", add_to: str = ""
) -> float:
    """Do a job, and return its seconds. Linking is timed from documents in memory to answers in memory."""
    documents, link = read(Path(source)) if source else [], peer()
    # The peers' collector should not pay for the documents, which knowlink streams.
    gc.collect()
    gc.freeze()
    started = time.perf_counter()
    if build or add_to:
        peer.build(build) if build else peer.add(documents, add_to)
        return time.perf_counter() - started
    linked = [link([each])[0] for each in documents] if one_by_one else link(documents)
    seconds = time.perf_counter() - started
    write(target, documents, linked)
    return seconds


if __name__ == "__main__":
    # The peers print what they please, so the replies get a stream of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    KEPT.mkdir(parents=True, exist_ok=True)
    makers = {make.__name__: make for make in (scispacy, gilda, gilda_detecting, medcat)}
    chosen = (makers | {"sentence_transformers": Nearest})[NAME](read(SET / "train.jsonl.gz"))
    print("ready", file=replies)
    for line in sys.stdin:
        print(run(chosen, **json.loads(line)), file=replies)
