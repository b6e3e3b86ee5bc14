"""Abbreviations that a document defines, after Schwartz and Hearst (2003)."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from knowlink.link.text.names import is_acronym

_BRACKETS = re.compile(r"[(（\[]([^()（）\[\]\n]{2,200})[)）\]]")
_ASIDE = re.compile(r";|[,:] ")
_WORD = re.compile(r"[^\W_]+")
_CLAUSE_BREAKS = [". ", ".\n", "; ", ": ", "! ", "? ", "\n\n", "\n\r\n", *"()（）[]"]
_OPENING = re.compile(r"\s*[(（\[]\s*")
_LOOK_BACK = 160
_LONGEST_SHORT_FORM = 10
_MOST_LONG_FORMS_A_LETTER = 50


class Definition(NamedTuple):
    """Where a short form's long form stands."""

    start: int
    end: int


def _is_short_form(text: str) -> bool:
    if not 2 <= len(text) <= _LONGEST_SHORT_FORM or text.count(" ") > 1 or not text[0].isalnum():
        return False
    return any(map(str.isupper, text)) or (len(text) <= 4 and text.isalpha())


def _long_form_start(short: str, before: str) -> int | None:
    """Find where the words that `short` stands for begin, given that they run to the end of `before`."""
    letters = [letter.lower() for letter in short if letter.isalnum()]
    words = list(_WORD.finditer(before))[-min(len(letters) + 5, 2 * len(letters) + 1) :]
    if len(letters) < 2 or not words:
        return None
    if short[-1] == "s" and short[-2].isupper() and len(letters) > 2:
        letters.pop()
    initials = [word[0][0].lower() for word in words[-len(letters) :]]
    # Initials come first, or "sick sinus syndrome (SSS)" would stop at "sinus syndrome".
    if initials == letters:
        return words[-len(letters)].start()
    openings, position = {word.start() for word in words}, len(before)
    for place in reversed(range(len(letters))):
        position -= 1
        while position >= words[0].start() and (
            before[position].lower() != letters[place] or (place == 0 and position not in openings)
        ):
            position -= 1
    if position >= words[0].start():
        return position
    # Short forms that come from another language often keep its word order: "myotonic dystrophy (DM)".
    return words[-len(letters)].start() if short.isupper() and sorted(initials) == sorted(letters) else None


class Abbreviations:
    """The short forms that one text defines, on either side of the brackets. The first definition holds."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.definitions: dict[str, Definition] = {}
        for match in _BRACKETS.finditer(text):
            inner = _ASIDE.split(match[1], 1)[0].strip()
            floor = max(0, match.start() - _LOOK_BACK)
            before = text[floor : match.start()].rstrip()
            if _is_short_form(inner):
                clause = before[max(map(before.rfind, _CLAUSE_BREAKS)) + 1 :]
                if inner in self.definitions or self._define(
                    inner, floor + len(before) - len(clause), floor + len(before)
                ):
                    continue
            short = "".join(before.rsplit(None, 1)[-1:]).lstrip("\"'“‘")
            if _is_short_form(short) and sum(map(str.isupper, short)) > 1:
                start = match.start(1) + match[1].index(inner)
                self._define(short, start, start + len(inner), whole=True)
        self._openings = {_WORD.findall(short)[0] + plural for short in self.definitions for plural in ("", "s")}

    def _define(self, short: str, start: int, end: int, whole: bool = False) -> bool:
        skipped = _long_form_start(short, self._text[start:end])
        if skipped is None or (whole and skipped):
            return False
        long_form = self._text[start + skipped : end]
        if len(long_form) <= len(short) + 1 or short in long_form.split():
            return False
        definition = self.definitions.setdefault(short, Definition(start + skipped, end))
        if short[-1] == "s" and short[:-1].isupper() and len(short) > 2:
            self.definitions.setdefault(short[:-1], definition)
        return True

    def uses(self, text: str) -> list[tuple[int, int, Definition]]:
        """Find the short forms and their plurals in a text, as (start, end, definition), longest first."""
        found: list[tuple[int, int, Definition]] = []
        for word in _WORD.finditer(text) if self.definitions else ():
            start = word.start()
            if word[0] not in self._openings or (found and start < found[-1][1]):
                continue
            for last in reversed(list(_WORD.finditer(text, start, start + _LONGEST_SHORT_FORM + 2))):
                short = text[start : last.end()]
                if definition := self.definitions.get(short) or self.definitions.get(short.removesuffix("s")):
                    found.append((start, last.end(), definition))
                    break
        return found

    def expand(self, name: str) -> str:
        """Write out each short form in a name, or drop it where the name holds the long form too."""
        for start, end, definition in reversed(self.uses(name[:_LOOK_BACK])):
            long_form = self._text[definition.start : definition.end]
            name = name[:start] + ("" if long_form.lower() in name.lower() else long_form) + name[end:]
        return name


def _spells(short: str, long_form: str) -> bool:
    letters = iter(long_form.lower())
    return all(letter in letters for letter in short.lower() if letter.isalpha())


def likely_synonyms(text: str, spans: Iterable[tuple[int, int]]) -> dict[str, str]:
    """Guess, for some of a text's mentions, another of them that means the same.

    That is the one it shares a bracket with, as in "lomustine (CCNU)", or, for an acronym that is never
    defined, the one whose letters it has in order, as "HCTZ" has those of "hydrochlorothiazide".
    """
    ordered = sorted(spans)
    synonyms: dict[str, str] = {}
    for (start, end), (next_start, next_end) in pairwise(ordered):
        if end < next_start <= end + 4 and _OPENING.fullmatch(text, end, next_start):
            outer, inner = text[start:end], text[next_start:next_end]
            synonyms.setdefault(outer, inner)
            synonyms.setdefault(inner, outer)
    surfaces = {text[start:end]: None for start, end in ordered}
    acronyms = dict.fromkeys(filter(is_acronym, surfaces))
    long_forms = defaultdict(list)
    for surface in surfaces if acronyms else ():
        if surface not in acronyms and len(surface) <= _LOOK_BACK:
            long_forms[surface[0].lower()].append(surface)
    for short in acronyms:
        fitting = [each for each in long_forms[short[0].lower()][:_MOST_LONG_FORMS_A_LETTER] if _spells(short, each)]
        if fitting and short not in synonyms:
            synonyms[short] = min(fitting, key=lambda each: (abs(len(each.split()) - len(short)), len(each)))
    return synonyms
