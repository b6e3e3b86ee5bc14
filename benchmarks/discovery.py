"""Remove a tenth of a set's entities from its index, and score how `discover` groups their mentions, by B-cubed F1.

Every mention of a removed entity counts. One that `discover` leaves out, as linked to another entity, stands alone,
while the baselines are given them all.
"""

import json
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec.structs import replace
from sets import cached, parser

from knowlink import Linker, read_documents, read_entities


def b_cubed(groups: Sequence[Hashable], entities: Sequence[str]) -> float:
    """Return the F1 of the mean precision and the mean recall over mentions."""
    both, sizes, totals = Counter(zip(groups, entities, strict=True)), Counter(groups), Counter(entities)
    precision = sum(count**2 / sizes[group] for (group, _), count in both.items()) / len(groups)
    recall = sum(count**2 / totals[entity] for (_, entity), count in both.items()) / len(groups)
    return round(200 * precision * recall / (precision + recall), 2)


def measure(linker: Linker, documents: list, removed: set[str], **options: float) -> dict:
    """Score each grouping of the removed entities' mentions."""
    unlabelled = [replace(d, mentions=[replace(m, source="knowlink") for m in d.mentions]) for d in documents]
    proposed = linker.discover(unlabelled, **options)
    group = {(m["document"], m["start"], m["end"]): each.id for each in proposed for m in each.extra["mentions"]}
    every = {
        (d.id, m.start, m.end): m for d in documents for m in d.mentions if len(m.ids) == 1 and m.ids[0] in removed
    }
    entities = [mention.ids[0] for mention in every.values()]
    return options | {
        "mentions": len(every),
        "of which proposed": len(every.keys() & group.keys()),
        "other mentions proposed": len(group.keys() - every.keys()),
        "discover": b_cubed([group.get(span, span) for span in every], entities),
        "identical text": b_cubed([mention.text for mention in every.values()], entities),
        "identical in lower case": b_cubed([mention.text.lower() for mention in every.values()], entities),
    }


if __name__ == "__main__":
    options = parser(__doc__, ["bc5cdr"])
    options.add_argument("--split", default="test")
    args = options.parse_args()
    for name in args.sets:
        folder = args.data / name
        cached(folder, args.indexes / name).close()
        ids = [entity.id for entity in read_entities(folder / "kb.jsonl.gz")]
        removed = set(random.Random(0).sample(ids, len(ids) // 10))
        documents = list(read_documents(folder / f"{args.split}.jsonl.gz"))
        with (
            tempfile.TemporaryDirectory() as scratch,
            Linker.open(shutil.copytree(args.indexes / name, f"{scratch}/index")) as linker,
        ):
            linker.remove(entities=removed)
            for setting in {}, {"below": 0}:
                print(json.dumps({"set": name} | measure(linker, documents, removed, **setting)))
