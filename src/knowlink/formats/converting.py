"""Write any file that can be read in another format."""

import re
from typing import Any

from knowlink.data import progress
from knowlink.data.errors import InputError
from knowlink.formats import READERS, format_of, output_format, records_of, write_documents, write_entities
from knowlink.formats.detection import Kind
from knowlink.formats.files import PathLike, protect
from knowlink.formats.source import File, Source


def convert(
    source: PathLike,
    target: PathLike,
    format: str | None = None,
    *,
    to: str | None = None,
    kind: Kind | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Convert documents or a knowledge base, and return the `format` that was read, its `kind` and their `count`.

    Args:
        source: A file, a folder or `-`.
        target: A file, a folder for brat, or `-`. It appears whole or not at all.
        format: The source's, if it is not to follow from the file.
        to: The target's, if it is not to follow from its name.
        kind: `documents` or `entities`, for a format that can hold either. A MediaWiki dump gives documents.
        **options: Those of `File`.
    """
    protect(target, [source])
    if kind not in (None, *READERS):
        raise InputError(f"kind must be documents or entities, not {kind!r}")
    with Source.open(File(source, format, **options)) as opened:
        format = format_of(opened, kind)
        kind = kind or _kind(opened, format)
        to = output_format(target, to, kind)
        records = progress.tracked(records_of(opened, kind), None if target == "-" else "Converting")
        count = (
            write_entities(target, records, to) if kind == "entities" else write_documents(target, records, format=to)
        )
    return {"format": format, "kind": kind, "count": count}


def _kind(source: Source, format: str) -> Kind:
    if format not in READERS["entities"] or format not in READERS["documents"] or format == "mediawiki":
        return "documents" if format in READERS["documents"] else "entities"
    if format == "table":
        from knowlink.formats.corpora.table import holds_documents

        return "documents" if holds_documents(source) else "entities"
    if format == "rdf":
        return "documents" if "nif-core" in source.head else "entities"
    return "entities" if '"name"' in source.head and not re.search(r'(?<!\\)"text"\s*:', source.head) else "documents"
