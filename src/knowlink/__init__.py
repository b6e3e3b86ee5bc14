"""Link text to your own knowledge base."""

from typing import TYPE_CHECKING, Any

from knowlink.data.documents import Candidate, Document, Evidence, Mention
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.formats import read_documents, read_entities, write_documents

if TYPE_CHECKING:
    from knowlink.link.linker import Linker

__all__ = [
    "Candidate",
    "Document",
    "Entity",
    "Evidence",
    "InputError",
    "KnowlinkError",
    "Linker",
    "Mention",
    "read_documents",
    "read_entities",
    "write_documents",
]


def __getattr__(name: str) -> Any:
    # The numeric libraries load on first use, so that `knowlink --help` answers at once.
    if name == "Linker":
        from knowlink.link.linker import Linker

        return Linker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
