"""The XML of a MediaWiki dump, and the table of its pages' properties."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from knowlink.data.errors import InputError
from knowlink.formats.files import numbered_lines
from knowlink.formats.markup import elements
from knowlink.formats.source import Source
from knowlink.formats.wikipedia.wikitext import Site, title_of

_FILE, _CATEGORY = "6", "14"
_REDIRECT = re.compile(r"\s*#[^\W\d]+:?\s*\[\[([^\[\]|]+)")
_PROPERTY = re.compile(r"\((\d+),'(wikibase_item|disambiguation)','(\w*)'")


class Page(NamedTuple):
    """A page of the main namespace, with the title that it redirects to or else its wikitext."""

    title: str
    id: str
    target: str
    text: str
    line: int


def open_dump(source: Source) -> tuple[Site, str, Iterator[Page]]:
    """Return a dump's site, its name such as `enwiki`, and a stream of its articles and redirects."""
    found = elements(source, "siteinfo", "page")
    if (first := next(found, None)) is None:
        raise source.error("this is no MediaWiki dump: it has no page")
    names = {each.get("key"): each.text.lower() for each in first.iterfind(".//{*}namespace") if each.text}
    host = re.match(r"\w+://([\w-]+)\.wik", first.findtext("{*}base", ""))
    lang = host[1] if host else first.getparent().get("{http://www.w3.org/XML/1998/namespace}lang", "")
    unseen = {"file", "image", "category", *(names[key] for key in (_FILE, _CATEGORY) if key in names)}
    capitalised = first.findtext("{*}case") != "case-sensitive"
    site = Site(lang.replace("simple", "en"), frozenset({*names.values(), *unseen}), frozenset(unseen), capitalised)
    wiki = first.findtext("{*}dbname") or f"{lang.replace('-', '_')}wiki"
    return site, wiki, (page for each in chain([first], found) if (page := _page(each, site, source)))


def page_properties(source: Source) -> Iterator[tuple[str, str]]:
    """Pair the id of each page with its Wikidata item, or with "" if it is a disambiguation page."""
    found, number, line = False, 0, ""
    for number, raw in numbered_lines(source.stream, source.name, errors="replace"):  # noqa: B007
        line = raw.rstrip() or line
        for id, _, value in _PROPERTY.findall(raw):
            found = True
            yield id, value
    if not found:
        raise source.error("expected a wiki's page_props table with wikibase_item rows, or a Wikidata dump")
    if not line.endswith(";") and not line.startswith("--"):
        raise InputError("the table is cut off", f"{source.name}:{number}")


def _page(element: Any, site: Site, source: Source) -> Page | None:
    if not element.tag.endswith("page"):
        return None
    if not (title := element.findtext("{*}title")):
        raise InputError("the page has no title", f"{source.name}:{element.sourceline}")
    prefix, colon, _ = title.partition(":")
    if element.findtext("{*}ns", "1" if colon and prefix.lower() in site.namespaces else "0").strip() != "0":
        return None
    text = next((each.text or "" for each in reversed(element.findall("{*}revision/{*}text"))), "")
    redirect, written = element.find("{*}redirect"), _REDIRECT.match(text)
    target = "" if redirect is None else redirect.get("title", "")
    if not target and written and (redirect is not None or text.lstrip()[:9].upper() == "#REDIRECT"):
        target = written[1].lstrip(":")
    target = title_of(target, site)
    return Page(
        title_of(title, site), element.findtext("{*}id", "").strip(), target, "" if target else text, element.sourceline
    )
