"""Kill writers at random moments, beside readers, and hold the index to what they acknowledged.

As a script it takes a scratch folder and the number of kills.
"""

import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import count
from pathlib import Path

import knowlink
from knowlink import Linker
from knowlink.link.store import edit

FIRST = [{"id": "anchor", "name": "anchor"}]


def names(key):
    return [f"{key} part {n}" for n in range(6)]


def writer(path, tag, kind):
    """Say each step before it starts and once it is done. A small tail makes segments merge all the time."""
    edit.TAIL_LIMIT, rng, living = 30, random.Random(tag), []
    linker = Linker.open(path)
    for number in count():
        step = (
            "index" if kind == "index" else rng.choice(["add", "add", "add", "remove" if living else "add", "compact"])
        )
        key = living.pop(rng.randrange(len(living))) if step == "remove" else f"{tag}x{number}"
        print(json.dumps([step, key, False]), flush=True)
        if step == "add":
            labelled = {"id": key, "text": f"On {key}.", "mentions": [{"start": 3, "end": 3 + len(key), "entity": key}]}
            linker.add([{"id": key, "name": key, "aliases": names(key)}], [labelled])
            living.append(key)
        elif step == "remove":
            linker.remove(key, key)
        elif step == "compact":
            linker.compact()
        else:
            kb = [*FIRST, {"id": key, "name": key, "aliases": [f"{key} {n}" for n in range(80)]}]
            Linker.build(path, kb, lang="en", overwrite=True).close()
        print(json.dumps([step, key, True]), flush=True)


def killed(path, tags, kind, rng):
    """Run writers side by side, kill each in turn, and return what each has said."""
    processes = [subprocess.Popen([sys.executable, __file__, path, tag, kind], stdout=subprocess.PIPE) for tag in tags]
    said = [[process.stdout.readline()] for process in processes]
    for process, lines in zip(processes, said, strict=True):
        time.sleep(rng.uniform(0, 1.5 if kind == "index" else 0.5))
        assert process.poll() is None
        process.kill()
        lines += process.communicate()[0].splitlines()
    return [list(map(json.loads, lines)) for lines in said]


def holds(linker, key):
    """Say whether an addition is there; it must be so wholly or not at all."""
    (mention,) = linker.link(
        {"id": "q", "text": f"On {key}.", "mentions": [{"start": 3, "end": 3 + len(key)}]}
    ).mentions
    signs = {
        bool(linker.entities(key)),
        bool(list(linker.documents(key))),
        (mention.entity, mention.probability) == (key, 1),
    }
    assert len(signs) == 1, key
    return signs.pop()


def ordeal(folder, kills, seed=0):
    """Return how many kills struck each kind of step, and how many steps were acknowledged."""
    rng, path, tally, faults, done = random.Random(seed), Path(folder, "index"), Counter(), [], threading.Event()
    linker, living = Linker.build(path, FIRST, lang="en", overwrite=True), set()

    def read():
        while not done.wait(0.02):
            try:
                assert linker.link("The anchor.").mentions[0].entity == "anchor"
            except Exception as error:
                faults.append(error)

    (reader := threading.Thread(target=read)).start()
    try:
        for turn in count():
            if sum(tally.values()) - tally["acknowledged"] >= kills:
                return tally
            kind = "index" if turn % 3 == 2 else "edit"
            runs = killed(path, [f"t{turn}w{n}" for n in range(1 if kind == "index" else 2)], kind, rng)
            assert knowlink.check(path, repair=False).is_sound and not faults, faults
            with Linker.open(path) as reopened:
                stored = {entity.id for entity in reopened.entities()} - {"anchor"}
                for said in runs:
                    tally.update([said[-1][0], *("acknowledged" for *_, finished in said if finished)])
                    for step, key, finished in [each for each in said[:-1] if each[2]] + said[-1:]:
                        # A step that was under way may have counted or not.
                        if step == "index" and (finished or key in stored):
                            living = {key}
                        elif step in ("add", "remove"):
                            there = step == "add" if finished else holds(reopened, key)
                            living = living | {key} if there else living - {key}
                assert stored == living
                assert all(
                    holds(reopened, key) for said in runs for step, key, _ in said if step == "add" and key in living
                )
    finally:
        done.set()
        reader.join()


if __name__ == "__main__":
    if len(sys.argv) == 4:
        writer(*sys.argv[1:])
    print(json.dumps(ordeal(sys.argv[1], int(sys.argv[2]))))
