"""The file that describes a fine-tuned model."""

from pathlib import Path
from typing import Self

import msgspec

from knowlink.data.errors import KnowlinkError
from knowlink.encode.pretrained import loading
from knowlink.inject.models.encoder import TASK
from knowlink.inject.tasks.base import Label
from knowlink.inject.tuning.settings import Settings

FORMAT = 1


class Manifest(msgspec.Struct):
    """What a model's folder holds besides weights.

    Attributes:
        roles: For SemBERT, those that have tags of their own.
        index: The folder of the index that finds its mentions, if one does.
        files: All the others in the folder.
    """

    format: int
    task: str
    labels: list[Label]
    settings: Settings
    roles: list[str]
    index: str | None
    has_names: bool
    has_tagger: bool
    files: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read it, and check that the folder is whole."""
        if not (folder / TASK).is_file():
            raise KnowlinkError(f"{folder}: this holds no fine-tuned model; make one with `knowlink finetune`")
        with loading(folder / TASK):
            record = msgspec.json.decode((folder / TASK).read_bytes(), type=dict)
        if record.get("format") != FORMAT:
            raise KnowlinkError(f"{folder}: task format {record.get('format')} needs a newer knowlink")
        with loading(folder / TASK):
            manifest = msgspec.convert(record, cls)
        # Without some of them, transformers would still load a model: a useless one.
        if missing := [name for name in manifest.files if not (folder / name).is_file()]:
            raise KnowlinkError(f"{folder}: the model is damaged: it lacks {', '.join(missing)}")
        return manifest

    def write(self, folder: Path) -> None:
        """Save it."""
        (folder / TASK).write_bytes(msgspec.json.format(msgspec.json.encode(self)))
