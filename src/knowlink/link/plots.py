"""Draw an evaluation. This needs the `plot` extra."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike, writing

FORMATS = ("svg", "png", "pdf")


def picture_format(path: PathLike) -> str:
    """Return the format that a file's name asks for."""
    if (format := Path(path).suffix.lower()[1:]) not in FORMATS:
        raise InputError(f"a plot's name must end in one of: {', '.join(FORMATS)}", str(path))
    return format


def plot_evaluation(figures: Mapping[str, Any], path: PathLike) -> None:
    """Plot the reliability, and the precision against coverage, of what `Linker.evaluate` returned."""
    figure = Figure((9, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    if not figures["mentions"]:
        figures = figures["indexed"]
        figure.suptitle("These documents are in the index, so their answers are its own labels")
    bins, points = figures["reliability"], figures["coverage"]
    stated, true = ([each[key] for each in bins] for key in ("probability", "right"))
    left.plot([0, 100], [0, 100], ":", color="grey")
    left.plot(stated, true)
    left.scatter(stated, true, [10 + 400 * each["mentions"] / figures["mentions"] for each in bins])
    left.set(title="Reliability", xlabel="Stated probability (%); area shows how many", ylabel="Right (%)")
    right.plot([each["coverage"] for each in points], [each["precision"] for each in points], marker=".")
    right.set(title="Precision against coverage", xlabel="Answers kept, surest first (%)", ylabel="Right (%)")
    right.set(xlim=(0, 101), ylim=(None, 100.5))
    save_figure(figure, path)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write a figure, whole or not at all."""
    format = picture_format(path)
    with writing(path) as stream:
        figure.savefig(stream, format=format)
