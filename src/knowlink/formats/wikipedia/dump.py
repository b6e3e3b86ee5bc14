"""A MediaWiki dump as documents and entities. It is parsed once, to disk, since a link may lead to any later page."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from glob import escape as glob_escape
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from knowlink.data import progress
from knowlink.data.documents import ABOUT, Document, Mention
from knowlink.data.entities import Entity
from knowlink.formats.detection import detected
from knowlink.formats.files import PathLike, share_read
from knowlink.formats.kb import wikidata
from knowlink.formats.scratch import Groups
from knowlink.formats.source import Source
from knowlink.formats.wikipedia import workers
from knowlink.formats.wikipedia.pages import Page, open_dump, page_properties
from knowlink.formats.wikipedia.wikitext import is_article

_CHARACTERS_A_BATCH, _PAGES_A_BATCH = 2**19, 2000
_MOST_REDIRECTS = 5
_SECONDS_TO_JUDGE_BY = 10
_QUALIFIER = re.compile(r"(?<=\S) ?[(（][^()（）]+[)）]$")


class Forecast(NamedTuple):
    """What a whole dump is likely to hold, and how long it takes to read."""

    names: int
    links: int
    characters: int
    seconds: float


class Dump(ExitStack):
    """Reads a dump. An entity's id is its Q-id if that is known, and otherwise its title.

    Args:
        qids: Files that may give the Q-ids. Without any, they are looked for beside the dump.
        forecast: Called once, a few seconds into a long read.

    Attributes:
        prefixed: Whether a title that serves as an id has the language before it, as it must beside other languages.
    """

    def __init__(
        self, source: Source, qids: list[PathLike], forecast: Callable[[Forecast], None] = lambda _: None
    ) -> None:
        super().__init__()
        self._source, (self.site, self._wiki, self._pages), self._forecast = source, open_dump(source), forecast
        self._qids = [source.file.qids] if source.file.qids else qids or self._beside()
        self.prefixed = bool(self._qids)
        self._articles, self._titles, self._aliases = (self.enter_context(Groups()) for _ in range(3))
        self._is_read = False

    def documents(self) -> Iterator[Document]:
        """Stream the articles. A link to a disambiguation page is no mention."""
        lang = self.site.lang or None
        for title, (text, links, _, line) in self._read():
            if not text:
                self._source.note("articles left out, which have no prose", repr(title))
                continue
            ids = self._ids({title, *(to for _, _, to in links)})
            if title in ids:
                found = [Mention(a, b, ids[to], text=text[a:b]) for a, b, to in links if to in ids]
                origin = self._source.at(line)
                yield Document(f"{self._wiki}:{title}", text, found, lang, title, False, {ABOUT: ids[title]}, origin)

    def entities(self, linked: bool = False) -> Iterator[Entity]:
        """Stream an entity for each article; and if asked, for each title that is `linked` to but has none here."""
        with Groups() as absent:
            for title, (_, links, opening, line) in self._read():
                if id := self._ids([title]).get(title):
                    entity = self._entity(id, title, self._source.at(line))
                    if self.prefixed and self.site.lang and opening:
                        entity.extra["descriptions"] = {self.site.lang: opening}
                    else:
                        entity.description = opening
                    yield entity
                    absent.add((to, None) for to in ({to for _, _, to in links} if linked else ()))
            with Groups() as distinct:
                for titles in _key_batches(absent):
                    ends = self._resolved(titles).values()
                    distinct.add((title, None) for title, known in ends if "article" not in known)
                for titles in _key_batches(distinct):
                    ids = self._ids(titles)
                    yield from (self._entity(ids[title], title, self._source.name) for title in titles if title in ids)

    def _entity(self, id: str, title: str, origin: str) -> Entity:
        """Name an entity without the title's qualifier, as in Mercury (planet)."""
        titles = redirects = [title]
        for _ in range(_MOST_REDIRECTS):
            redirects = [alias for each in redirects for alias in self._aliases[each]]
            titles = titles + redirects
        name, *aliases = dict.fromkeys([*(_QUALIFIER.sub("", each) for each in titles), *titles])
        return Entity(id, name, aliases, origin=origin)

    def _beside(self) -> list[PathLike]:
        folder = self._source.path.parent
        tables = sorted(folder.glob(f"{glob_escape(self._wiki)}-*page_props.sql*")) or sorted(
            folder.glob("page_props.sql*")
        )
        found = tables or [
            each for name in ("latest-all.json*", "wikidata*.json*") for each in sorted(folder.glob(name))
        ]
        return [*found[-1:]] if self._source.path.is_file() else []

    def _read(self) -> Iterator[tuple[str, Any]]:
        if not self._is_read:
            with Groups() as properties:
                for path in self._qids:
                    self._read_qids(path, properties)
                self._parse(properties if self._qids else None)
            self._is_read = True
        return self._articles.last_values()

    def _read_qids(self, path: PathLike, properties: Groups) -> None:
        with Source.open(path) as source:
            if detected(source, "entities") == "wikidata":
                titles = progress.tracked(wikidata.titles(source, self._wiki), "Reading Wikidata's titles")
                self._titles.add((title, ("qid", id)) for title, id in titles)
            elif not (wiki := re.match(r"(\w+wik\w+)-", Path(path).name)) or wiki[1] == self._wiki:
                properties.add(page_properties(source))

    def _parse(self, properties: Groups | None) -> None:
        started, names, links, characters, told = time.monotonic(), 0, 0, 0, False
        with progress.task(f"Reading {self._wiki}") as advance:
            for pages, articles in workers.parsed(self._batches(), self.site):
                for page, article in zip(pages, articles, strict=True):
                    known = properties[page.id] if properties else []
                    if page.target:
                        self._titles.add([(page.title, ("redirect", page.target))])
                        self._aliases.add([(page.target, page.title)])
                    elif article.is_disambiguation or "" in known or page.title.endswith("(disambiguation)"):
                        self._titles.add([(page.title, ("disambiguation", ""))])
                        self._source.note("disambiguation pages left out")
                    else:
                        self._titles.add(
                            (page.title, each) for each in [("article", ""), *(("qid", id) for id in known)]
                        )
                        self._articles.add([(page.title, (article.text, article.links, article.opening, page.line))])
                        if self._qids and not known and "qid" not in dict(self._titles[page.title]):
                            self._source.note("articles with no Q-id, which go by their title", repr(page.title))
                        links, characters = links + len(article.links), characters + len(article.text)
                advance(len(pages))
                names += len(pages)
                seconds = time.monotonic() - started
                if not told and seconds > _SECONDS_TO_JUDGE_BY and (share := share_read(self._source.stream)):
                    self._forecast(
                        Forecast(int(names / share), int(links / share), int(characters / share), seconds / share)
                    )
                    told = True

    def _batches(self) -> Iterator[tuple[list[Page], list[str]]]:
        pages, size = [], 0
        for page in self._pages:
            pages.append(page)
            if (size := size + len(page.text)) > _CHARACTERS_A_BATCH or len(pages) == _PAGES_A_BATCH:
                yield pages, [each.text for each in pages]
                pages, size = [], 0
        yield pages, [each.text for each in pages]

    def _resolved(self, titles: Collection[str]) -> dict[str, tuple[str, dict[str, str]]]:
        """Follow redirects, to a title and what is known of it. Those that go round or out of the articles are lost."""
        ends, reached = {}, {title: title for title in titles}
        for _ in range(_MOST_REDIRECTS):
            found, further = self._titles.among(reached.values()), {}
            for start, title in reached.items():
                if "redirect" not in (known := dict(found[title]) if title in found else {}) or "article" in known:
                    ends[start] = title, known
                elif is_article(known["redirect"], self.site):
                    further[start] = known["redirect"]
            if not (reached := further):
                break
        return ends

    def _ids(self, titles: Collection[str]) -> dict[str, str]:
        """Give the ids of those titles that lead to an entity."""
        prefix = f"{self.site.lang}:" if self.prefixed else ""
        return {
            start: known.get("qid") or prefix + title
            for start, (title, known) in self._resolved(titles).items()
            if title and "disambiguation" not in known and not title.endswith("(disambiguation)")
        }


def _key_batches(groups: Groups) -> Iterator[list[str]]:
    keys = (key for key, _ in groups.items())
    return iter(lambda: list(islice(keys, _PAGES_A_BATCH)), [])


def read_documents(source: Source) -> Iterator[Document]:
    """Read a dump's articles."""
    with Dump(source, []) as dump:
        yield from dump.documents()


def read_entities(source: Source) -> Iterator[Entity]:
    """Read the entities that a dump's articles are about."""
    with Dump(source, []) as dump:
        yield from dump.entities()
