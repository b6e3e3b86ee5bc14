"""Measure the loop: link unlabelled text, pre-train on it, and train the linker from that encoder.

    python benchmarks/loop.py DATA OUT STEPS

DATA holds linking/. Two arms pre-train for STEPS and then train the linker for as many. The third only trains the
linker, for as much processor time as the first took in all. Each is scored on `ncbi`.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import knowlink
from knowlink import Document, Linker
from knowlink.encode.export import ENGLISH


def unlabelled(linking: Path) -> Iterator[Document]:
    """Give other sets' abstracts without their labels, except any that `ncbi` is scored on."""
    scored = {d.id for split in ("dev", "test") for d in knowlink.read_documents(linking / f"ncbi/{split}.jsonl.gz")}
    for split in ("train", "dev", "test"):
        documents = knowlink.read_documents(linking / f"bc5cdr/{split}.jsonl.gz")
        yield from (Document(each.id, each.text) for each in documents if each.id not in scored)


def main(linking: Path, out: Path, steps: int) -> None:
    """Print each arm's processor minutes, and its accuracy on test."""
    kb, train, dev, test = (linking / f"ncbi/{name}.jsonl.gz" for name in ("kb", "train", "dev", "test"))

    def run(arm: str, linker_steps: int, **pretraining: object) -> tuple[float, float]:
        encoder, folder, started = ENGLISH, out / arm, time.process_time()
        if pretraining:
            encoder = folder / "pretrained"
            knowlink.pretrain(encoder, "wklm", ENGLISH, unlabelled(linking), steps=steps, **pretraining)
        pretrained = time.process_time()
        knowlink.train_encoder(folder / "trained", kb, train, dev=dev, encoder=encoder, lang="en", steps=linker_steps)
        first, second = (pretrained - started) / 60, (time.process_time() - pretrained) / 60
        with Linker.build(folder / "index", kb, train, dev=dev, encoder=folder / "trained") as linker:
            accuracy = linker.evaluate(test)["accuracy"]
        print(f"{arm}: {first:.1f} + {second:.1f} minutes, {linker_steps} linker steps, accuracy {accuracy}")
        return first, second

    with Linker.build(out / "untrained", kb, train, dev=dev, lang="en") as linker:
        print("untrained: accuracy", linker.evaluate(test)["accuracy"])
    first, second = run("linked", steps, index=out / "untrained")
    run("not pre-trained", round(steps * (first + second) / second))
    run("not linked", steps, without=["replaced_entities"])


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "linking", Path(sys.argv[2]), int(sys.argv[3]))
