"""The tab-separated files of the HIPE shared tasks."""

import re
from collections.abc import Iterator
from operator import itemgetter

from msgspec import UNSET

from knowlink.data.documents import Document
from knowlink.formats.corpora.tokens import Tokens
from knowlink.formats.labels import entity_of
from knowlink.formats.source import Source

_KEY = re.compile(r"# (?:\w+:)?(document_id|language)\s*=\s*(.*?)\s*")
_COLUMNS = "TOKEN", "NE-COARSE-LIT", "NEL-LIT", "NE-NESTED", "MISC"


def read(source: Source) -> Iterator[Document]:
    """Read the literal mentions and their links. Nested and metonymic ones have none of their own, and are left out."""
    headings, tokens, about, in_text = list[str](), None, dict[str, str](), False
    for number, line in source.lines():
        if not line.strip() or (cells := line.split("\t")) == headings:
            continue
        if line[0] == "#" and not "".join(cells[1:]):
            about |= {key[1]: key[2]} if (key := _KEY.fullmatch(line.rstrip("\t"))) else {}
            in_text &= not (key and key[1] == "document_id")
        elif not headings:
            if not set(_COLUMNS[:2]) <= set(headings := cells):
                raise source.error("expected HIPE's heading row, with TOKEN and NE-COARSE-LIT", number)
            # A column that is absent reads as an empty cell after the last.
            used = itemgetter(*(headings.index(name) if name in headings else -1 for name in _COLUMNS))
        elif len(cells) != len(headings) or not cells[0]:
            found = f"but found {len(cells)}; is it cut off?" if cells[0] else "but the first is empty"
            raise source.error(f"expected a token in {len(headings)} columns, {found}", number)
        else:
            if not tokens or not in_text:
                yield from tokens.documents() if tokens else ()
                tokens, in_text = Tokens(about.get("document_id") or source.at(number), source.at(number)), True
                tokens.lang = about.get("language", "")
            cells.append("")
            token, tag, link, nested, flags = used(cells)
            entity = UNSET if tag == "O" or tag.startswith("I") else entity_of(link)
            tokens.add(token, tag, entity, "" if "NoSpaceAfter" in flags else " ")
            if nested[:2] == "B-":
                source.note("nested mentions left out")
    yield from tokens.documents() if tokens else ()
