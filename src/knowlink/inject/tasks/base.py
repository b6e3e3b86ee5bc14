"""A task is a way to read an example, a head, a loss and a metric."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
from msgspec.structs import replace
from torch import Tensor, nn

from knowlink.data.arrays import Array
from knowlink.data.documents import MACHINE, Document
from knowlink.inject.items import Item
from knowlink.inject.models.reading import Reading
from knowlink.inject.tasks.metrics import Tally

Label = str | int | bool

DECIMALS = 4

_PREDICTED = "predicted_by"


class Case(NamedTuple):
    """What the model may know of an example.

    Attributes:
        parts: Its one or two texts, in the order that they are read, each with any mentions and frames.
        main: Which of them is the document's own text.
        marked: The spans of that text which get the task's markers.
    """

    parts: list[Document]
    main: int = 0
    marked: Sequence[tuple[int, int]] = ()


class Task(nn.Module):  # type: ignore[misc]
    """Trains on examples, and answers in their own shape.

    Args:
        labels: What `labels_of` found in the training data.
        width: That of a word's state.
        first: Whether to classify from the first token alone.

    Attributes:
        metric: The figure that says which model is better.
        markers: The token that stands on both sides of each marked span.
        by_word: Whether each word is a target, and not each example.
        finds_mentions: Whether mentions are its answers, so that given ones must not reach the model.
    """

    name: ClassVar[str]
    metric: ClassVar[str] = "f1"
    markers: ClassVar[Sequence[str]] = ()
    by_word: ClassVar[bool] = False
    finds_mentions: ClassVar[bool] = False

    def __init__(self, labels: Sequence[Label], width: int, first: bool) -> None:
        super().__init__()
        self.labels, self.first = list(labels), first
        self.numbers = {name_of(label): number for number, label in enumerate(labels)}
        self.head = self.new_head(width)

    @classmethod
    def case(cls, document: Document) -> Case:
        """Check an example's input."""
        return Case([document])

    @classmethod
    def gold(cls, document: Document) -> Any:
        """Check and return an example's answer."""
        raise NotImplementedError

    @classmethod
    def labels_of(cls, documents: Sequence[Document]) -> list[Label]:
        """List what the head must tell apart, or raise ValueError to say why there is nothing to learn."""
        raise NotImplementedError

    @classmethod
    def is_predicted(cls, document: Document) -> bool:
        """Say whether an example's answer is knowlink's own."""
        return document.extra.get(_PREDICTED) == MACHINE

    @classmethod
    def tally(cls, document: Document, answered: Document) -> Tally:
        """Score an answer."""
        raise NotImplementedError

    def new_head(self, width: int) -> nn.Module:
        """Make the weights that are its own."""
        raise NotImplementedError

    def lessons(self, item: Item) -> Iterator[tuple[Item, Any]]:
        """Give what to train on: the item, or parts of it, each with its target."""
        raise NotImplementedError

    def notes(self, items: Sequence[Item]) -> Iterator[str]:
        """Say what of the training data cannot be learned."""
        return iter(())

    def loss(self, reading: Reading, targets: Sequence[Any]) -> Tensor:
        """Return the mean loss of a batch."""
        raise NotImplementedError

    def answers(self, reading: Reading) -> Iterator[Document]:
        """Answer each item of a batch."""
        raise NotImplementedError


def field(document: Document, key: str, kind: Any, wanted: str) -> Any:
    """Check one of an example's keys, which must hold what `wanted` says."""
    try:
        return msgspec.convert(document.extra.get(key), kind)
    except msgspec.ValidationError:
        found = f"not {document.extra[key]!r:.80}" if key in document.extra else _near_miss(document, key)
        raise document.error(f'it needs "{key}", {wanted}, {found}') from None


def _near_miss(document: Document, key: str) -> str:
    others = [repr(each) for each in document.extra if each != key]
    return f"but its other keys are {', '.join(others):.200}" if others else "but has none"


def second_text(document: Document, text: str) -> Document:
    """Make the part for an example's other text."""
    extra = {"frames": document.extra.get("frames_pair")}
    return Document(document.id, text, [], document.lang, extra=extra, origin=document.origin).checked()


def name_of(label: Label) -> str:
    """Return what labels are compared by, so that 1 and "1" are one label."""
    return label.strip() if isinstance(label, str) else str(label).lower()


def answered(document: Document, **keys: Any) -> Document:
    """Copy a document with an answer, and the mark that it is not a person's."""
    return replace(document, extra=document.extra | keys | {_PREDICTED: MACHINE})


def as_array(values: Tensor) -> Array:
    """Bring scores to the host."""
    return values.float().cpu().numpy()
