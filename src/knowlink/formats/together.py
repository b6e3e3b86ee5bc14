"""Read a knowledge base and a corpus as one: a MediaWiki dump, given as either, is both."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowlink.data.documents import Document
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats import RECORDS, DocumentSource, EntitySource, documents_in, entities_in, format_of
from knowlink.formats.detection import Kind, files_in
from knowlink.formats.files import PathLike, is_path, items_of
from knowlink.formats.source import File, Source

if TYPE_CHECKING:
    from knowlink.formats.wikipedia.dump import Dump, Forecast


@contextmanager
def reading_together(
    kb: EntitySource | None,
    corpus: DocumentSource | None,
    lang: str | None = None,
    forecast: Callable[[Forecast], None] = lambda _: None,
) -> Iterator[tuple[Iterator[Entity], Iterator[Document]]]:
    """Give a stream of entities, with their names in `lang` if that is one language, and a stream of documents.

    A `page_props` table or a Wikidata dump among them gives the dumps' titles their Q-ids.
    """
    dumps, qids = dict[Path, PathLike](), list[PathLike]()

    def others(source: Any, kind: Kind) -> Any:
        items = items_of(source, RECORDS)
        # Only a list can be looked through without using it up.
        if not isinstance(items, list | tuple):
            return items
        kept = []
        for item in chain.from_iterable(map(_dumps_in, items)):
            if (format := _format(item, kind)) == "mediawiki":
                dumps.setdefault(Path(item).resolve(), item)
            elif format != "page_props":
                kept.append(File(item, lang=lang) if is_path(item) and kind == "entities" else item)
            if format in ("page_props", "wikidata"):
                qids.append(item)
        return kept

    entities, documents = others(kb, "entities"), others(corpus, "documents")
    if not dumps and (tables := [each for each in qids if _format(each, "entities") == "page_props"]):
        raise InputError("a page_props table is of use only beside its wiki's dump", str(tables[0]))
    with ExitStack() as stack:
        opened = [_open(path, qids, forecast, stack) for path in dumps.values()]
        for dump in opened:
            dump.prefixed |= len({each.site.lang for each in opened}) > 1
        yield (
            chain(entities_in(entities), *(dump.entities(linked=True) for dump in opened)),
            chain(documents_in(documents), *(dump.documents() for dump in opened)),
        )


def _dumps_in(item: Any) -> list[Any]:
    """Replace a folder of dumps by its dumps, which hold entities too."""
    if not is_path(item) or not Path(item).is_dir():
        return [item]
    with Source.open(item) as source:
        if format_of(source, "documents") != "folder":
            return [item]
    readable = {file: format for file, format in files_in(Path(item)).items() if format}
    dumps = [file for file, format in readable.items() if format == "xml" and _format(file, "documents") == "mediawiki"]
    if dumps and len(dumps) < len(readable):
        raise InputError(f"the folder holds a wiki's dump, {dumps[0].name}, among other files; name each", str(item))
    return dumps or [item]


def _format(item: Any, kind: Kind) -> str:
    """Name the format of a file. A pipe cannot be looked into and then read again."""
    if not is_path(item) or not Path(item).is_file():
        return ""
    with Source.open(item) as source:
        return format_of(source, kind)


def _open(path: PathLike, qids: list[PathLike], forecast: Callable[[Forecast], None], stack: ExitStack) -> Dump:
    from knowlink.formats.wikipedia.dump import Dump

    return stack.enter_context(Dump(stack.enter_context(Source.open(path)), qids, forecast))
