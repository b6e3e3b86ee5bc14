"""OBO 1.2 and 1.4. Only the clauses that are used are checked: published ontologies often bend the others."""

import re
from collections.abc import Iterator

from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats.kb.terms import IS_A, Term, live
from knowlink.formats.source import Source

_CLAUSE = re.compile(r"([^\s:]+):\s*(.*)")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
# A comment starts after a space, so that a name such as X!Tandem is whole.
_TRAILING = re.compile(r'\s!(\s.*)?$|\s\{[^\s{}=]+="[^{}]*\}(?=\s*$|\s+!)')
_ESCAPES = {"n": " ", "t": " ", "W": " "}


def read(source: Source) -> Iterator[Entity]:
    """Read the terms and instances. A term's namespace is its type. Imports are not followed."""
    terms: dict[str, Term] = {}
    header: dict[str, str] = {}
    for kind, clauses, origin in _stanzas(source):
        if kind in ("[Term]", "[Instance]"):
            if not (id := next((_plain(value) for tag, value, _ in clauses if tag == "id"), "")):
                raise InputError("the term has no id", origin)
            term = terms.setdefault(id, Term(id, origin))
            for clause in clauses:
                _apply(term, *clause)
            term.types = term.types or [_plain(header[key]) for key in ["default-namespace"] if key in header]
        elif not kind:
            header = {tag: value for tag, value, _ in clauses}
            for _ in (tag for tag, _, _ in clauses if tag == "import"):
                source.note("imports not followed")
    return live(terms, source)


def _stanzas(source: Source) -> Iterator[tuple[str, list[tuple[str, str, str]], str]]:
    kind, clauses, start = "", list[tuple[str, str, str]](), source.name
    for line, origin in source.lines():
        if re.fullmatch(r"\[\w+]", line := line.strip()):
            yield kind, clauses, start
            kind, clauses, start = line, [], origin
        elif line and line[0] not in "!#":
            if not (clause := _CLAUSE.fullmatch(line)):
                raise InputError(f"expected OBO's `tag: value`, not {line[:60]!r}", origin)
            clauses.append((clause[1], clause[2], origin))
    yield kind, clauses, start


def _apply(term: Term, tag: str, value: str, origin: str) -> None:
    if tag == "def" or tag.endswith("synonym"):
        if not (quoted := _QUOTED.match(value)):
            raise InputError(f"the {tag} needs a text in quotation marks; is the file cut off?", origin)
        (term.descriptions if tag == "def" else term.aliases).append(("", _unescaped(quoted[1])))
    elif tag == "name":
        term.names.append(("", _plain(value)))
    elif tag in ("is_a", "instance_of", "relationship"):
        words = [IS_A] * (tag != "relationship") + _plain(value).split()
        if len(words) < 2:
            raise InputError(f"the {tag} names no term; is the file cut off?", origin)
        term.relations.append((words[0], words[1]))
    elif tag == "is_obsolete":
        term.obsolete = _plain(value).lower() == "true"
    elif tag in ("namespace", "alt_id", "replaced_by"):
        {"namespace": term.types, "alt_id": term.alt_ids, "replaced_by": term.replaced_by}[tag].append(_plain(value))


def _plain(value: str) -> str:
    return _unescaped(_TRAILING.sub("", value)).strip()


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text) if "\\" in text else text
