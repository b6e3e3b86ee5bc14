"""Show a document in a notebook. Users' text is never markup."""

from html import escape

from knowlink.data.documents import Document, Mention

_MOST_CHARACTERS, _MOST_ROWS = 20_000, 100
_COLOURS = {"green": "#1f9d55", "yellow": "#d98a00", "red": "#e0414f", "magenta": "#808898", None: "#3f6df0"}
_HEADINGS = "mention", "entity", "name", "probability", "evidence"


def colour(mention: Mention) -> str:
    """Name the colour of an answer: by its probability, or another for no entity."""
    chance = mention.probability or 0
    return "magenta" if mention.entity is None else "green" if chance >= 0.9 else "yellow" if chance >= 0.6 else "red"


def _cells(mention: Mention) -> list[str]:
    best = mention.candidates[0] if mention.candidates and mention.ids else None
    entity = "no entity" if mention.entity is None else ", ".join(mention.ids)
    chance = "" if mention.probability is None else f"{mention.probability:.2f}"
    return [
        escape(c) for c in (mention.text, entity, best.name if best else "", chance, str(best.evidence if best else ""))
    ]


def as_html(document: Document) -> str:
    """Mark the mentions in the text's opening, and list them below it."""
    text, pieces, done = document.text[:_MOST_CHARACTERS], [], 0
    mentions = sorted((m for m in document.mentions or () if m.end <= len(text)), key=lambda m: (m.end, -m.start))
    for mention in mentions:
        hue, start = _COLOURS[None if mention.probability is None else colour(mention)], max(done, mention.start)
        style = f"color: inherit; background: {hue}30; border-bottom: 2px solid {hue}; padding: 0"
        mark = (
            f'<mark style="{style}" title="{" ".join(_cells(mention)[1:4])}">{escape(text[start : mention.end])}</mark>'
        )
        pieces += [escape(text[done:start]), mark]
        done = mention.end
    pieces += [escape(text[done:]), " …" * (len(text) < len(document.text))]
    rows = [_HEADINGS, *map(_cells, mentions[:_MOST_ROWS])] if mentions else []
    if (hidden := len(document.mentions or ()) - len(mentions[:_MOST_ROWS])) > 0:
        rows.append([f"and {hidden:,} more"])
    table = "".join("<tr>" + "".join(f'<td style="text-align: start">{c}</td>' for c in row) + "</tr>" for row in rows)
    # Jupyter would otherwise set what stands between dollar signs as mathematics.
    body = f'<p dir="auto" style="white-space: pre-wrap; line-height: 1.8">{"".join(pieces)}</p><table>{table}</table>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
