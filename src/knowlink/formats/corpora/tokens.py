"""Join tagged tokens into a text with mentions."""

from typing import Any

from msgspec import UNSET

from knowlink.data.documents import Document, Mention


class Tokens:
    """Takes the tags of IOB1, BIO and BIOES alike."""

    def __init__(self, id: str, origin: str) -> None:
        self.id, self.origin, self.lang = id, origin, ""
        self._texts, self._length, self._mentions = list[str](), 0, list[Mention]()
        self._gap, self._is_open = "", False

    def add(self, token: str, tag: str, entity: Any = UNSET, gap: str = " ") -> None:
        """Add a token, and the `gap` that follows it if another does."""
        start = self._length + len(self._gap)
        self._texts.append(self._gap + token)
        self._length, self._gap = start + len(token), gap
        if tag == "O":
            self._is_open = False
            return
        place, _, kind = tag.partition("-")
        goes_on = self._is_open and (self._mentions[-1].type or "") == kind
        if place in ("I", "E", "L") and goes_on and entity in (UNSET, self._mentions[-1].entity):
            self._mentions[-1].end = self._length
        elif place not in ("O", "_", ""):
            self._mentions.append(Mention(start, self._length, entity, kind or None))
        self._is_open = place in ("B", "I")

    def end_sentence(self) -> None:
        """Start a new line."""
        self._gap, self._is_open = "\n" * bool(self._texts), False

    def documents(self) -> list[Document]:
        """Return the document, unless it has no token."""
        text = "".join(self._texts)
        return (
            [Document(self.id, text, self._mentions, self.lang or None, origin=self.origin).checked()] if text else []
        )
