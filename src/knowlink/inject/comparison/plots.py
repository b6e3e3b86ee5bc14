"""Draw a comparison."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from knowlink.formats.files import PathLike
from knowlink.link.plots import save_figure

_PANELS = {"score": "Score", "over_none": "Gain over no knowledge", "over_shuffled": "Gain over shuffled knowledge"}


def plot_comparison(report: Mapping[str, Any], path: PathLike) -> None:
    """Plot each method's score and its two gains against the number of training examples, with their intervals."""
    figure, rows = Figure((12, 4.5), layout="constrained"), report["results"]
    methods, sizes = (list(dict.fromkeys(row[key] for row in rows)) for key in ("method", "size"))
    for axes, (key, title) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for number, method in enumerate(methods):
            own = [row for row in rows if row["method"] == method and row.get(key)]
            places = [sizes.index(row["size"]) + 0.5 * ((number + 0.5) / len(methods) - 0.5) for row in own]
            means, reaches = [row[key]["mean"] for row in own], [row[key]["high"] - row[key]["mean"] for row in own]
            label = method.replace("$", r"\$") if key == "score" else None
            axes.errorbar(places, means, reaches, marker="o", capsize=3, color=f"C{number}", label=label)
        axes.set(title=title, xlabel="Training examples", ylabel=report["metric"], xlim=(-0.5, len(sizes) - 0.5))
        axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes])
        if key != "score":
            axes.axhline(0, color="grey", linestyle=":")
    figure.legend(loc="outside lower center", ncols=min(4, len(methods)), frameon=False)
    save_figure(figure, path)
