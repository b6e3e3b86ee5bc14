"""Link text to your own knowledge base."""

from typing import TYPE_CHECKING, Any

from knowlink.data.documents import Candidate, Document, Evidence, Mention
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.data.extras import needing
from knowlink.formats import read_documents, read_entities, write_documents, write_entities

if TYPE_CHECKING:
    from knowlink.link.linker import Linker
    from knowlink.link.plots import plot_evaluation as plot_evaluation
    from knowlink.train.linker import train_encoder as train_encoder

# What needs an extra is left out, so that `import *` works without it.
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
    "write_entities",
]


def __getattr__(name: str) -> Any:
    # The numeric libraries load on first use, so that `knowlink --help` answers at once.
    if name == "Linker":
        from knowlink.link.linker import Linker

        return Linker
    if name == "train_encoder":
        with needing("train"):
            from knowlink.train.linker import train_encoder

        return train_encoder
    if name == "plot_evaluation":
        with needing("plot"):
            from knowlink.link.plots import plot_evaluation

        return plot_evaluation
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
