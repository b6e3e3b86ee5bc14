"""OBO 1.2 and 1.4. Only the clauses that are used are checked: published ontologies often bend the others."""

import re
from collections.abc import Iterator

from knowlink.data.entities import Entity
from knowlink.formats.kb.terms import IS_A, Term, live
from knowlink.formats.source import Source

_TAG, _STANZA = re.compile(r"[^\s:]+"), re.compile(r"\[\w+]")
_QUOTED = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
# A comment starts after a space, so that a name such as X!Tandem is whole.
_TRAILING = re.compile(r'\s!(\s.*)?$|\s\{[^\s{}=]+="[^{}]*\}(?=\s*$|\s+!)')
_ESCAPES = {"n": " ", "t": " ", "W": " "}

# A tag, its value and its line.
_Clause = tuple[str, str, int]


def read(source: Source) -> Iterator[Entity]:
    """Read the terms and instances. A term's namespace is its type. Imports are not followed."""
    terms: dict[str, Term] = {}
    header: dict[str, str] = {}
    for kind, clauses, line in _stanzas(source):
        if kind in ("[Term]", "[Instance]"):
            if not (ids := [value for tag, value, _ in clauses if tag == "id"]) or not (id := _plain(ids[0])):
                raise source.error("the term has no id", line)
            term = terms.setdefault(id, Term(id, source.at(line)))
            _fill(term, clauses, source)
            if not term.types and "default-namespace" in header:
                term.types = [_plain(header["default-namespace"])]
        elif not kind:
            header = {tag: value for tag, value, _ in clauses}
            for _ in (tag for tag, _, _ in clauses if tag == "import"):
                source.note("imports not followed")
    return live(terms, source)


def _stanzas(source: Source) -> Iterator[tuple[str, list[_Clause], int]]:
    kind, clauses, start, sound = "", list[_Clause](), 0, set[str]()
    for number, line in source.lines():
        tag, colon, value = (line := line.strip()).partition(":")
        if colon and tag in sound:
            clauses.append((tag, value.lstrip(), number))
        elif _STANZA.fullmatch(line):
            yield kind, clauses, start
            kind, clauses, start = line, [], number
        elif line and line[0] not in "!#":
            if not colon or not _TAG.fullmatch(tag):
                raise source.error(f"expected OBO's `tag: value`, not {line[:60]!r}", number)
            sound.add(tag)
            clauses.append((tag, value.lstrip(), number))
    yield kind, clauses, start


def _fill(term: Term, clauses: list[_Clause], source: Source) -> None:
    for tag, value, line in clauses:
        if tag == "name":
            term.names.append(("", _plain(value)))
        elif tag in ("is_a", "instance_of", "relationship"):
            words = [IS_A] * (tag != "relationship") + _plain(value).split()
            if len(words) < 2:
                raise source.error(f"the {tag} names no term; is the file cut off?", line)
            term.relations.append((words[0], words[1]))
        elif tag == "def" or tag[-7:] == "synonym":
            if not (quoted := _QUOTED.match(value)):
                raise source.error(f"the {tag} needs a text in quotation marks; is the file cut off?", line)
            (term.descriptions if tag == "def" else term.aliases).append(("", _unescaped(quoted[1])))
        elif tag == "namespace":
            term.types.append(_plain(value))
        elif tag == "is_obsolete":
            term.obsolete = _plain(value).lower() == "true"
        elif tag in ("alt_id", "replaced_by"):
            (term.alt_ids if tag == "alt_id" else term.replaced_by).append(_plain(value))


def _plain(value: str) -> str:
    return _unescaped(_TRAILING.sub("", value) if "!" in value or "{" in value else value).strip()


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text) if "\\" in text else text
