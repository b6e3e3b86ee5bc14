import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "knowlink"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the data and scorer in ../shared")


def doc(text, *entities, id=None, **keys):
    """Make a document from a text whose mentions stand in square brackets; without entities they are unlinked."""
    plain, mentions = "", []
    for place, part in enumerate(text.replace("]", "[").split("[")):
        if place % 2:
            mentions.append({"start": len(plain), "end": len(plain) + len(part)})
        plain += part
    for mention, entity in zip(mentions, entities, strict=bool(entities)):
        mention["entity"] = entity
    return {"id": id or plain, "text": plain, "lang": "en", "mentions": mentions} | keys


def answers(linker, text, **options):
    return [mention.entity for mention in linker.link(doc(text), **options).mentions]


def found(linker, text, **options):
    return [(mention.text, mention.entity) for mention in linker.link(text, **options).mentions]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def invented_names(count, seed=0):
    rng, names = random.Random(seed), {}
    while len(names) < count:
        names["".join(rng.choice("bdfgklmnprtvz") + rng.choice("aeiou") for _ in range(4))] = None
    return list(names)
