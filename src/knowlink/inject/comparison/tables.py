"""A comparison's report, as a table."""

import re
from collections.abc import Mapping
from typing import Any

from knowlink.data.notebook import html_table


class Comparison(dict[str, Any]):
    """A report that a notebook shows as its table."""

    def _repr_html_(self) -> str:
        return html_table(table(self)) + html_table([line] for line in (legend(self), *self["notes"]))


def table(report: Mapping[str, Any]) -> list[list[str]]:
    """Return the headings, and then a row for each method and size."""
    headings = [
        "examples",
        "method",
        report["metric"],
        "over none",
        "over shuffled",
        "informed",
        "tokens",
        "seconds",
        "verdict",
    ]
    return [headings] + [
        [
            f"{row['size']:,}",
            row["method"],
            _interval(row["score"], ""),
            _interval(row.get("over_none"), "+"),
            _interval(row.get("over_shuffled"), "+"),
            f"{row['with_knowledge']:.0f}%" if row["with_knowledge"] else "",
            f"{row['tokens']:,}",
            f"{row['seconds']:,.0f}",
            row.get("verdict", "control"),
        ]
        for row in report["results"]
    ]


def legend(report: Mapping[str, Any]) -> str:
    """Say how to read the table."""
    over = f"{len(report['seeds'])} seeds and {report['test_examples']:,} test examples"
    recipes = any(row.get("control", "none") != "none" for row in report["results"])
    control = ' For a recipe, "none" is masked words for as many steps.' if recipes else ""
    columns = "Informed is the share of those with knowledge in their input. Tokens and seconds are one run's training."
    return f"± is the 95% confidence interval, over {over}. {columns}{control}"


def markdown(report: Mapping[str, Any]) -> str:
    """Write the table with its legend and the runs' notes."""
    headings, *rows = ([_escaped(cell) for cell in row] for row in table(report))
    lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
    return (
        "\n".join([*lines, "", legend(report), "", *(f"- {_escaped(note)}" for note in report["notes"])]).strip() + "\n"
    )


def _interval(interval: Mapping[str, float] | None, sign: str) -> str:
    return f"{interval['mean']:{sign}.1f} ± {interval['high'] - interval['mean']:.1f}" if interval else ""


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<>\[\]*`]", r"\\\g<0>", " ".join(text.split()))
