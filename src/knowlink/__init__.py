"""Link text to your own knowledge base."""

from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

from knowlink.data.documents import Candidate, Document, Evidence, Mention
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.data.extras import needing
from knowlink.formats import read_documents, read_entities, write_documents, write_entities
from knowlink.formats.converting import convert
from knowlink.formats.rejects import rejecting
from knowlink.formats.source import File

if TYPE_CHECKING:
    from knowlink.graph.embedding import embed as embed
    from knowlink.graph.vectors import Vectors
    from knowlink.inject.comparison.comparing import compare as compare
    from knowlink.inject.models.encoder import from_pretrained as from_pretrained
    from knowlink.inject.pretraining import pretrain as pretrain
    from knowlink.inject.previews import preview as preview
    from knowlink.inject.probes.probing import probe as probe
    from knowlink.inject.tuning.finetuning import finetune as finetune
    from knowlink.inject.tuning.model import TaskModel as TaskModel
    from knowlink.inject.tuning.model import predict as predict
    from knowlink.inject.tuning.previews import preview_task as preview_task
    from knowlink.link.checking import check
    from knowlink.link.exporting import export
    from knowlink.link.linker import Linker
    from knowlink.link.plots import plot_evaluation as plot_evaluation
    from knowlink.serve.app import create_app as create_app
    from knowlink.serve.running import run_service as run_service
    from knowlink.train.linker import train_encoder as train_encoder

# What needs an extra is left out, so that `import *` works without it.
__all__ = [
    "Candidate",
    "Document",
    "Entity",
    "Evidence",
    "File",
    "InputError",
    "KnowlinkError",
    "Linker",
    "Mention",
    "Vectors",
    "check",
    "convert",
    "export",
    "read_documents",
    "read_entities",
    "rejecting",
    "write_documents",
    "write_entities",
]


# These load on first use, so that `knowlink --help` answers at once: each one's module, and the extra that it needs.
_LAZY = {
    "Linker": ("link.linker", None),
    "check": ("link.checking", None),
    "export": ("link.exporting", None),
    "create_app": ("serve.app", "serve"),
    "run_service": ("serve.running", "serve"),
    "Vectors": ("graph.vectors", None),
    "plot_evaluation": ("link.plots", "plot"),
    "train_encoder": ("train.linker", "train"),
    "embed": ("graph.embedding", "train"),
    "pretrain": ("inject.pretraining", "train"),
    "preview": ("inject.previews", "train"),
    "finetune": ("inject.tuning.finetuning", "train"),
    "preview_task": ("inject.tuning.previews", "train"),
    "predict": ("inject.tuning.model", "train"),
    "TaskModel": ("inject.tuning.model", "train"),
    "compare": ("inject.comparison.comparing", "train"),
    "probe": ("inject.probes.probing", "train"),
    "from_pretrained": ("inject.models.encoder", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extra = _LAZY[name]
    with needing(extra) if extra else nullcontext():
        return getattr(import_module(f"{__name__}.{module}"), name)
