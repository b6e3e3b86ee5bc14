"""Show documents and reports in a notebook. Users' text is never markup."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from knowlink.data.documents import Document, Mention

_MOST_CHARACTERS, _MOST_ROWS, _MOST_LISTED = 20_000, 100, 20
# Jupyter would otherwise set what stands between dollar signs as mathematics.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"
_COLOURS = {"green": "#1f9d55", "yellow": "#d98a00", "red": "#e0414f", "magenta": "#808898", None: "#3f6df0"}
_HEADINGS = "mention", "type", "entity", "name", "probability", "evidence"


def colour(mention: Mention) -> str:
    """Name the colour of an answer: by its probability, or another for no entity."""
    chance = mention.probability or 0
    return "magenta" if mention.entity is None else "green" if chance >= 0.9 else "yellow" if chance >= 0.6 else "red"


class Report(dict[str, Any]):
    """Figures by name, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return html_table(_flattened(self, ""))


def _flattened(figures: Mapping[str, Any], owner: str) -> Iterable[tuple[str, object]]:
    """List the figures that there are. Of a series of records, such as a curve, only the length is shown."""
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{owner}{name}: ")
        elif isinstance(value, list):
            short = len(value) <= _MOST_LISTED and all(isinstance(each, str) for each in value)
            yield f"{owner}{name}", ", ".join(value) if short else f"{len(value):,} items"
        elif value is not None:
            yield f"{owner}{name}", value


def html_table(rows: Iterable[Iterable[object]]) -> str:
    """Lay out cells as text."""
    cells = ("".join(f'<td style="text-align: start">{escape(str(cell))}</td>' for cell in row) for row in rows)
    return f'<table class="{_NO_MATHEMATICS}">{"".join(f"<tr>{row}</tr>" for row in cells)}</table>'


def _cells(mention: Mention) -> list[str]:
    best = mention.candidates[0] if mention.candidates and mention.ids else None
    entity = "no entity" if mention.entity is None else ", ".join(mention.ids)
    chance = "" if mention.confidence is None else f"{mention.confidence:.2f}"
    name, evidence = (best.name, str(best.evidence)) if best else ("", "")
    return [mention.text, mention.type or "", entity, name, chance, evidence]


def _listed(mentions: list[Mention]) -> list[list[str]]:
    """Return a row for each mention under headings, without the columns that are empty."""
    columns = zip(_HEADINGS, *map(_cells, mentions), strict=True)
    return list(map(list, zip(*(column for column in columns if any(column[1:])), strict=True)))


def mention_html(mention: Mention) -> str:
    """Show a mention's answer, and its candidates."""
    candidates = [(each.entity, each.name, f"{each.score:.3f}", each.evidence) for each in mention.candidates]
    headings = [("candidate", "name", "score", "evidence")] * bool(candidates)
    return html_table(_listed([mention])) + html_table([*headings, *candidates[:_MOST_ROWS]])


def as_html(document: Document) -> str:
    """Mark the mentions in the text's opening, and list them below it."""
    text, pieces, done = document.text[:_MOST_CHARACTERS], [], 0
    mentions = sorted((m for m in document.mentions or () if m.end <= len(text)), key=lambda m: (m.end, -m.start))
    for mention in mentions:
        hue, start = _COLOURS[None if mention.probability is None else colour(mention)], max(done, mention.start)
        style = f"color: inherit; background: {hue}30; border-bottom: 2px solid {hue}; padding: 0"
        title = escape(" ".join(filter(None, _cells(mention)[1:5])))
        mark = f'<mark style="{style}" title="{title}">{escape(text[start : mention.end])}</mark>'
        pieces += [escape(text[done:start]), mark]
        done = mention.end
    pieces += [escape(text[done:]), " …" * (len(text) < len(document.text))]
    rows = _listed(mentions[:_MOST_ROWS])
    if (hidden := len(document.mentions or ()) - len(mentions[:_MOST_ROWS])) > 0:
        rows.append([f"and {hidden:,} more"])
    body = f'<p dir="auto" style="white-space: pre-wrap; line-height: 1.8">{"".join(pieces)}</p>{html_table(rows)}'
    return f'<div class="{_NO_MATHEMATICS}">{body}</div>'
