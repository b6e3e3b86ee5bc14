"""Let gold labels play the curator, and compare the queue of doubts with labelling at random. Prints JSON lines.

The index starts from a few documents of train. The rest of a sample of train is the corpus under review, and
accuracy is measured on another split. The queue is ranked anew after each round.
"""

import json
import random
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace
from sets import parser, sources

from knowlink import Document, Linker, read_documents

ROUNDS = [100, 200, 400, 600, 800, 1200, 1600, 2400, 3200]


def curve(start: Path, pool: list[Document], held_out: list[Document], how: str, seed: int) -> dict[int, float]:
    """Return the accuracy after each round."""
    gold = {(place, m.start, m.end): m for place, each in enumerate(pool) for m in each.mentions}
    shuffled = random.Random(seed).sample(list(gold), len(gold))
    with tempfile.TemporaryDirectory() as scratch, Linker.open(shutil.copytree(start, f"{scratch}/index")) as linker:
        accuracies, done = {0: linker.evaluate(held_out)["accuracy"]}, 0
        for total in ROUNDS:
            if how == "queue":
                spans = [(each.place, each.start, each.end) for each in linker.doubts(pool, count=total - done)]
            else:
                spans = shuffled[done:total]
            chosen = defaultdict(list)
            for span in spans:
                chosen[span[0]].append(gold[span])
            linker.add(corpus=[replace(pool[n], mentions=each, complete=False) for n, each in chosen.items()])
            accuracies[total], done = linker.evaluate(held_out)["accuracy"], total
    return accuracies


def plot(curves: dict[str, list[dict[int, float]]], path: Path) -> None:
    """Draw each method's mean curve, with its runs' range."""
    import matplotlib.pyplot as plt
    import numpy as np

    plt.rcParams["svg.fonttype"] = "none"
    _, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for how, runs in curves.items():
        values = np.array([list(run.values()) for run in runs])
        axes.plot(list(runs[0]), values.mean(0), marker="o", markersize=3, label=how)
        axes.fill_between(list(runs[0]), values.min(0), values.max(0), alpha=0.2)
    axes.set(xlabel="Labels given", ylabel="Accuracy on held-out documents (%)")
    axes.legend()
    plt.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    options = parser(__doc__, ["medmentions"])
    options.add_argument("--split", choices=["dev", "test"], default="test")
    options.add_argument("--first", type=int, default=100, help="documents that the index starts from")
    options.add_argument("--pool", type=int, default=1000, help="documents under review")
    options.add_argument("--seeds", type=int, default=1)
    options.add_argument("--plot", type=Path)
    args = options.parse_args()
    for name in args.sets:
        kb, train, _ = sources(args.data / name)
        held_out, curves = list(read_documents(args.data / name / f"{args.split}.jsonl.gz")), defaultdict(list)
        for seed in range(args.seeds):
            random.Random(seed).shuffle(documents := list(read_documents(train)))
            start = args.indexes / f"{name}-first-{args.first}-{seed}"
            Linker.build(start, kb, documents[: args.first], overwrite=True).close()
            for how in "queue", "random":
                curves[how].append(curve(start, documents[args.first :][: args.pool], held_out, how, seed))
                print(json.dumps({"set": name, "seed": seed, "how": how, "accuracy": curves[how][-1]}), flush=True)
        if args.plot:
            plot(curves, args.plot)
