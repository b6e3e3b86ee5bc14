"""A run's folder: a draft that holds the checkpoint, and then the finished encoder."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from knowlink.data.errors import KnowlinkError
from knowlink.link.store.folder import only_job

CHECKPOINT = "checkpoint.safetensors"
RESULT, REPORT = "result", "training.json"

_IDENTITY = "run.json"

logger = logging.getLogger(__name__)


def draft_of(target: Path) -> Path:
    """Name the folder in which a run works."""
    return target.with_name(f"{target.name}.unfinished")


def stamp(folder: Path) -> list[tuple[str, int, int]]:
    """Describe a model's files, so that a run can tell when they have changed."""
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("config.json")])
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def check_target(target: Path, mark: str, overwrite: bool, unless: str = "") -> None:
    """Refuse a place that holds anything but an earlier result, to be overwritten.

    The file `mark` shows a result, and the file `unless` shows that it is of another kind after all.
    """
    if (target / mark).is_file() and not (target / unless).is_file():
        if not overwrite:
            raise KnowlinkError(f"{target}: a trained model is already here; use --overwrite to replace it")
    elif target.exists() and (target.is_file() or any(target.iterdir())):
        raise KnowlinkError(
            f"{target}: this exists and is no trained model of this kind; choose a new or an empty folder"
        )


@contextmanager
def drafting(target: Path, identity: bytes, mark: str, overwrite: bool) -> Iterator[None]:
    """Hold the draft for one run, and publish its RESULT folder if the block succeeds.

    A draft with the same `identity` keeps its checkpoint, so that the same command goes on from there.
    """
    draft = draft_of(target)
    draft.parent.mkdir(parents=True, exist_ok=True)
    with only_job(draft, f"{target}: another run is training this"):
        _take_up(draft, identity, overwrite)
        try:
            yield
        except BaseException:
            if (draft / CHECKPOINT).exists():
                logger.warning("stopped; the same command goes on from the checkpoint in %s", draft)
            else:
                logger.warning("stopped before the first checkpoint, so nothing was saved")
                shutil.rmtree(draft, ignore_errors=True)
            raise
        _publish(draft / RESULT, target, mark)
        shutil.rmtree(draft, ignore_errors=True)


def write_report(path: Path, report: dict[str, Any], started: float) -> None:
    """Add to a report the minutes since `started`, by `time.monotonic`, and save it."""
    report["minutes"] = round((time.monotonic() - started) / 60, 2)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(report)))


def _take_up(draft: Path, identity: bytes, overwrite: bool) -> None:
    """Make the draft this run's own, with no checkpoint but of the same run."""
    if draft.exists() and not (draft / _IDENTITY).exists() and (draft.is_file() or any(draft.iterdir())):
        raise KnowlinkError(f"{draft}: this is in the way of the run's checkpoints; move it")
    draft.mkdir(mode=0o700, exist_ok=True)
    (draft / _IDENTITY).touch()
    if (draft / _IDENTITY).read_bytes() != identity:
        if (draft / CHECKPOINT).exists() and not overwrite:
            cause = "an unfinished run with other data or settings is here; repeat its command, or use --overwrite"
            raise KnowlinkError(f"{draft}: {cause}")
        (draft / CHECKPOINT).unlink(missing_ok=True)
        (draft / _IDENTITY).write_bytes(identity)
    shutil.rmtree(draft / RESULT, ignore_errors=True)


def _publish(result: Path, target: Path, mark: str) -> None:
    """Move the result into place. Files that the user keeps beside an earlier one stay."""
    # A model can give away the text that it was trained on.
    result.chmod(0o700)
    if not target.exists():
        result.rename(target)
        return
    target.chmod(0o700)
    # Empty, the mark says that this is a result, yet nothing can load it while old and new files are mixed.
    (target / mark).write_bytes(b"")
    # An earlier result's folder may hold what this one must not give away.
    for folder in filter(Path.is_dir, result.iterdir()):
        shutil.rmtree(target / folder.name, ignore_errors=True)
    shutil.copytree(result, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns(mark))
    shutil.copyfile(result / mark, target / mark)
