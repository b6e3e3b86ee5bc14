"""The tab-separated files of the HIPE shared tasks."""

import re
from collections.abc import Iterator

from msgspec import UNSET

from knowlink.data.documents import Document
from knowlink.data.errors import InputError
from knowlink.formats.corpora.tokens import Tokens
from knowlink.formats.quotes import entity_of
from knowlink.formats.source import Source

_KEY = re.compile(r"# (?:\w+:)?(document_id|language)\s*=\s*(.*?)\s*")


def read(source: Source) -> Iterator[Document]:
    """Read the literal mentions and their links. Nested and metonymic ones have none of their own, and are left out."""
    headings, tokens, about, in_text = list[str](), None, dict[str, str](), False
    for line, origin in source.lines():
        cells = line.split("\t")
        if not line.strip() or cells == headings:
            continue
        if line.startswith("#") and not "".join(cells[1:]):
            about |= {key[1]: key[2]} if (key := _KEY.fullmatch(line.rstrip("\t"))) else {}
            in_text &= not (key and key[1] == "document_id")
        elif not headings:
            if not {"TOKEN", "NE-COARSE-LIT"} <= set(headings := cells):
                raise InputError("expected HIPE's heading row, with TOKEN and NE-COARSE-LIT", origin)
        elif len(cells) != len(headings) or not cells[0]:
            raise InputError(
                f"expected a token in {len(headings)} columns, but found {len(cells)}; is it cut off?", origin
            )
        else:
            if not tokens or not in_text:
                yield from tokens.documents() if tokens else ()
                tokens, in_text = Tokens(about.get("document_id") or origin, origin), True
                tokens.lang = about.get("language", "")
            row = dict(zip(headings, cells, strict=True))
            gap = "" if "NoSpaceAfter" in row.get("MISC", "") else " "
            entity = UNSET if row["NE-COARSE-LIT"].startswith("I") else entity_of(row.get("NEL-LIT"))
            tokens.add(row["TOKEN"], row["NE-COARSE-LIT"], entity, gap)
            if row.get("NE-NESTED", "").startswith("B-"):
                source.note("nested mentions left out")
    yield from tokens.documents() if tokens else ()
