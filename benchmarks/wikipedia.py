"""Measure in how much memory a MediaWiki dump is read, and how well it teaches the linker.

python benchmarks/wikipedia.py memory DUMP [COPIES]
python benchmarks/wikipedia.py accuracy DUMP
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace
from rows.reader_inputs import wiki

import knowlink
from knowlink.formats.together import reading_together

KNOWLINK = [sys.executable, "-m", "knowlink", "convert"]


def run(command: list[object]) -> tuple[float, float]:
    """Return a command's seconds, and the peak megabytes of its largest process."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def memory(dump: Path, scratch: Path, copies: str = "5") -> None:
    """Print the peak memory for a dump, and for ten times as much. A process of its own writes each."""
    for count in (int(copies), 10 * int(copies)):
        if not os.fork():
            (scratch / "large.xml").write_bytes(wiki(dump, count))
            os._exit(0)
        os.wait()
        print(f"{count} copies: {run([*KNOWLINK, scratch / 'large.xml', scratch / 'out.jsonl'])[1]:.0f} MB", flush=True)


def accuracy(dump: Path, scratch: Path) -> None:
    """Hold out every fifth article, and score the links whose target the other articles link to as well."""
    with reading_together(None, dump) as (kb, corpus):
        entities, articles = list(kb), list(corpus)
    train, test = [each for n, each in enumerate(articles) if n % 5], articles[::5]
    targets: dict[str, Counter[str]] = defaultdict(Counter)
    for mention in (mention for each in train for mention in each.mentions):
        targets[mention.text.casefold()][mention.entity] += 1
    known = {id for each in targets.values() for id in each}
    entities = [each for each in entities if each.id in known]
    for entity in entities:
        for name in (entity.name, *entity.aliases):
            targets[name.casefold()][entity.id] += 0
    with knowlink.Linker.build(scratch / "index", entities, train) as linker:
        gold = (replace(each, mentions=[m for m in each.mentions if m.entity in known]) for each in test)
        pairs = [pair for each in gold for pair in zip(each.mentions, linker.link(each).mentions, strict=True)]
    guesses = {text: each.most_common(1)[0][0] for text, each in targets.items()}
    for name, chosen in {"all": pairs, "known text": [p for p in pairs if p[0].text.casefold() in guesses]}.items():
        ours = fmean(label.entity == answer.entity for label, answer in chosen)
        theirs = fmean(label.entity == guesses.get(label.text.casefold()) for label, _ in chosen)
        print(f"{name}, {len(chosen):,} links: knowlink {ours:.1%}, most frequent target {theirs:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        command = {"memory": memory, "accuracy": accuracy}[sys.argv[1]]
        command(Path(sys.argv[2]), Path(folder), *sys.argv[3:])
