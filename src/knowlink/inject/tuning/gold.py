"""Read a task's labelled examples, and sum up how they were answered."""

from collections.abc import Sequence
from typing import Any

from knowlink.data import progress
from knowlink.data.documents import Document
from knowlink.data.errors import InputError
from knowlink.formats import DocumentSource
from knowlink.formats.tasks import examples_in
from knowlink.inject.items import Item
from knowlink.inject.tasks import metrics
from knowlink.inject.tasks.base import Task
from knowlink.link.editing import named


def read_splits(
    task: type[Task], train: DocumentSource, dev: DocumentSource | None, test: DocumentSource | None
) -> dict[str, list[Document]]:
    """Read and check the splits that are given."""
    given = {"train": train, "dev": dev, "test": test}
    return {name: checked_gold(task, each, name == "train") for name, each in given.items() if each is not None}


def checked_gold(task: type[Task], source: DocumentSource, trained_on: bool = False) -> list[Document]:
    """Read labelled examples. Only those that are `trained_on` may be knowlink's own answers."""
    documents = list(progress.tracked(examples_in(source), "Reading examples"))
    if not documents:
        raise InputError("there are no examples", named(source))
    for document in documents:
        task.case(document)
        task.gold(document)
        if not trained_on and task.is_predicted(document):
            raise document.error("its answer is knowlink's own, which cannot be scored against")
    return documents


def scores(items: Sequence[Item], tallies: Sequence[metrics.Tally]) -> dict[str, Any]:
    """Sum up scored items."""
    return {"examples": len(items), "with_knowledge": informed_share(items)} | metrics.figures(tallies)


def informed_share(items: Sequence[Item]) -> float:
    """Return the percentage that received any knowledge."""
    return round(100 * sum(item.informed for item in items) / len(items), 2)
