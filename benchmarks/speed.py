"""Time every feature beside its peers, on an idle machine, and print the tables of docs/speed.md."""

import argparse
import sys
import tempfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import msgspec
from rows import Bench, Row

PARTS = {
    "linking": "The six sets",
    "shapes": "Inputs and interfaces",
    "upkeep": "Building, editing and asking",
    "readers": "Reading and writing",
    "training": "Training and prediction",
    "floors": "Beside ONNX Runtime",
}


def figure(value: float) -> str:
    """Round to three digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[Row]) -> str:
    """Lay rows out in Markdown."""
    lines = [["Feature", "Through", "Input", "knowlink", "Peer", "Its figure", "Ratio", "Scores"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        ours, theirs = (figure(row.amount / each if row.unit else each) for each in (row.seconds, row.peer_seconds))
        unit, scores = f" {row.unit}/s" if row.unit else " s", " : ".join(f"{each:.1f}" for each in row.quality or ())
        lines.append([*row[:3], ours + unit, row.peer, theirs, figure(round(row.ratio, 2)), scores])
    width = len(lines[0]) - (not any(row.quality for row in rows))
    return "\n".join(f"| {' | '.join(line[:width])} |" for line in lines)


def plot(rows: list[Row], path: Path) -> None:
    """Draw accuracy against speed, in a panel for each set."""
    from matplotlib.figure import Figure

    sets = defaultdict(dict)
    for row in rows:
        points = sets[row.input.strip("`")]
        ours = row.feature.replace("link", "knowlink", 1).replace("`", "")
        points.setdefault(ours, (row.amount / row.seconds, row.quality[0]))
        points.setdefault(row.peer, (row.amount / row.peer_seconds, row.quality[1]))
    picture, drawn = Figure((8, 4.6), layout="constrained"), {}
    styles = dict(zip(max(sets.values(), key=len), ["oC3", "sC0", "^C2", "DC7", "oC1"], strict=True))
    for axes, (name, points) in zip(picture.subplots(2, 3, sharex=True).flat, sets.items(), strict=True):
        for linker, point in points.items():
            (drawn[linker],) = axes.plot(*point, styles[linker], markersize=9 if linker == "knowlink" else 6)
        axes.set(xscale="log", title=name)
        axes.margins(0.15)
        axes.grid(alpha=0.3)
    picture.supxlabel("Mentions a second, on the first pass of a new process", fontsize=10)
    picture.supylabel("Accuracy (%)", fontsize=10)
    picture.legend(drawn.values(), drawn, loc="outside upper center", ncols=len(drawn), frameon=False)
    picture.savefig(path)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="holds linking, formats, graphs, pretraining, probes and tasks")
    options.add_argument("tools", type=Path, help="the folder with score.py and peers.py")
    options.add_argument("kept", type=Path, help="a folder to keep indexes in, and each part's rows as JSON")
    options.add_argument("environments", type=Path, help="holds the peers' environments")
    options.add_argument(
        "--parts", nargs="*", choices=PARTS, default=PARTS, help="time only these; show the rest as kept"
    )
    options.add_argument("--plot", type=Path, help="where to draw the six sets")
    args, results = options.parse_args(), {}
    for part in PARTS:
        if part in args.parts:
            with tempfile.TemporaryDirectory() as scratch:
                bench, rows = Bench(args.data, args.tools, args.kept, Path(scratch), args.environments), []
                for row in import_module(f"rows.{part}").rows(bench):
                    print(table([row]).splitlines()[-1], file=sys.stderr)
                    rows.append(row)
            (args.kept / f"{part}.json").write_bytes(msgspec.json.encode(rows))
        if (kept := args.kept / f"{part}.json").exists():
            results[part] = msgspec.json.decode(kept.read_bytes(), type=list[Row])
            print(f"### {PARTS[part]}\n\n{table(results[part])}\n")
    if args.plot:
        plot(results["linking"], args.plot)
