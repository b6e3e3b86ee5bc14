"""The tasks that an encoder is fine-tuned for, by name."""

from knowlink.data.errors import InputError
from knowlink.inject.tasks.base import Task
from knowlink.inject.tasks.labels import Classify, Relation, Typing
from knowlink.inject.tasks.ner import Ner
from knowlink.inject.tasks.qa import Qa
from knowlink.inject.tasks.srl import Srl

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, Ner, Typing, Relation, Qa, Srl)}


def task_named(name: str) -> type[Task]:
    """Look a task up."""
    if name not in TASKS:
        raise InputError(f"there is no task {name!r}; choose from {', '.join(TASKS)}")
    return TASKS[name]
