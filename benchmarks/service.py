"""Measure the service and the spaCy pipe beside the library, on copies of an index, and print JSON lines.

The clients run on the same machine, in one process.
"""

import asyncio
import json
import random
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import spacy
from rows.interfaces import CLIENTS, COMMAND, Client, as_doc, post_all, serving
from sets import cached, parser

from knowlink import Linker, read_documents

EDITS_A_SECOND = 5


def agreement(index: Path, test: Path, records: list[dict]) -> dict:
    """Count the mentions whose entity, probability and candidates differ from Python's; and time single requests."""

    def answers(documents: list[dict]) -> list:
        return [(m["entity"], m["probability"], m["candidates"]) for each in documents for m in each["mentions"]]

    async def one_by_one(port: int) -> list[dict]:
        client, linked = Client(port), []
        for record in records:
            started = time.perf_counter()
            linked.append(await client.post("/link", json.dumps(record).encode()))
            seconds.append(time.perf_counter() - started)
        return list(map(json.loads, linked))

    seconds: list[float] = []
    with Linker.open(index) as linker:
        wanted = answers([each.to_dict() for each in linker.link_many(records)])
    others = {
        "command": answers(map(json.loads, subprocess.check_output([*COMMAND, "link", index, test]).splitlines()))
    }
    with serving(index) as (_, port):
        others["http"] = answers(asyncio.run(one_by_one(port)))
    nlp = spacy.blank("xx")
    nlp.add_pipe("knowlink", config={"index": str(index), "spans_key": "given"})
    others["spacy"] = [
        (None if span.kb_id_ == "NIL" else span.kb_id_, span._.kb_probability, span._.kb_candidates)
        for doc in nlp.pipe(as_doc(nlp, record) for record in records)
        for span in doc.spans["given"]
    ]
    differing = {name: sum(a != b for a, b in zip(wanted, theirs, strict=True)) for name, theirs in others.items()}
    quantiles = statistics.quantiles(seconds, n=20)
    times = {"median_ms": round(1000 * quantiles[9], 1), "p95_ms": round(1000 * quantiles[-1], 1)}
    return {"mentions": len(wanted), "differing": differing} | times


def edit(number: int, entity: str) -> dict:
    """Make the body of a label that no other has."""
    name = f"case {number}"
    return {"document": {"id": name, "text": f"{name} was seen today."}, "start": 0, "end": len(name), "entity": entity}


def library_rate(index: Path, bodies: list[bytes], entity: str, editing: bool) -> float:
    """Return the documents a second of `link_many`, from JSON to JSON, perhaps beside a thread that edits."""
    done = threading.Event()
    with Linker.open(index) as linker:

        def edits() -> None:
            for number in count():
                if not editing or done.wait(1 / EDITS_A_SECOND):
                    return
                linker.label(**edit(number, entity))

        linker.search("warm")
        (thread := threading.Thread(target=edits)).start()
        started = time.perf_counter()
        for document in linker.link_many(map(json.loads, bodies)):
            document.to_json()
        elapsed = time.perf_counter() - started
        done.set()
        thread.join()
    return len(bodies) / elapsed


def http_rate(index: Path, bodies: list[bytes], entity: str, editing: bool) -> float:
    """Return the documents a second of many clients that send one each, perhaps beside one that edits."""

    async def run(port: int) -> float:
        editor, started = Client(port), time.perf_counter()
        linking = asyncio.create_task(post_all(port, "/link", bodies, CLIENTS))
        for number in count():
            if (await asyncio.wait([linking], timeout=1 / EDITS_A_SECOND))[0]:
                break
            if editing:
                await editor.post("/label", json.dumps(edit(number, entity)).encode())
        await linking
        return len(bodies) / (time.perf_counter() - started)

    with serving(index) as (_, port):
        return asyncio.run(run(port))


def survival(index: Path, entity: str, total: int) -> dict:
    """Let four clients label until `total` edits are acknowledged, while the service is killed again and again."""
    acknowledged, numbers, rng, kills = [], count(), random.Random(0), 0

    async def labels(client: Client) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            for number in numbers:
                await client.post("/label", json.dumps(edit(number, entity)).encode())
                acknowledged.append(number)

    async def run(process: subprocess.Popen, port: int) -> None:
        asyncio.get_running_loop().call_later(rng.uniform(0.1, 6), process.kill)
        await asyncio.gather(*(labels(Client(port)) for _ in range(4)))

    while len(acknowledged) < total:
        with serving(index) as running:
            asyncio.run(run(*running))
        kills += 1
    with Linker.open(index) as linker:
        edits = [edit(number, entity) for number in acknowledged]
        linked = linker.link_many(each["document"] | {"mentions": [{"start": 0, "end": each["end"]}]} for each in edits)
        lost = sum((each.mentions[0].entity, each.mentions[0].probability) != (entity, 1) for each in linked)
    return {"acknowledged": len(acknowledged), "kills": kills, "lost": lost}


@contextmanager
def copy_of(index: Path) -> Iterator[Path]:
    """Give a copy that may be edited."""
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(index, Path(scratch, "index"))


if __name__ == "__main__":
    options = parser(__doc__, ["ncbi"])
    options.add_argument("--load", default="bc5cdr", help="the set whose abstracts the clients send")
    options.add_argument("--edits", type=int, default=10_000, help="how many to mix with kills")
    args = options.parse_args()
    for name in args.sets:
        index, test = args.indexes / name, args.data / name / "test.jsonl.gz"
        cached(args.data / name, index).close()
        records = [document.to_dict() for document in read_documents(test)]
        entity = next(id for document in read_documents(test) for mention in document.mentions for id in mention.ids)
        print(json.dumps({"set": name} | agreement(index, test, records)), flush=True)
        loads = {
            "new abstracts": [
                d.to_json() for part in sorted((args.data / args.load).glob("[dt]*")) for d in read_documents(part)
            ],
            "test, 30 times": [json.dumps(record).encode() for record in records] * 30,
        }
        for load, bodies in loads.items():
            rates = {}
            for _ in range(3):
                for rate in library_rate, http_rate:
                    for editing in False, True:
                        with copy_of(index) as copy:
                            key = rate.__name__.removesuffix("_rate") + "_with_edits" * editing
                            rates[key] = max(rates.get(key, 0), round(rate(copy, bodies, entity, editing)))
            print(json.dumps({"set": name, "load": load, "documents_a_second": rates}), flush=True)
        if args.edits:
            with copy_of(index) as copy:
                print(json.dumps({"set": name} | survival(copy, entity, args.edits)), flush=True)
