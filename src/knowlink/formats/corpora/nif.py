"""The NLP Interchange Format: texts and their mentions as RDF."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from knowlink.data.documents import Document, Mention
from knowlink.formats.labels import one_or_several
from knowlink.formats.markup import local_name, triples
from knowlink.formats.quotes import Claim, is_offset, placed
from knowlink.formats.scratch import Groups
from knowlink.formats.source import Source

_USED = {"isString", "anchorOf", "beginIndex", "endIndex", "referenceContext", "taIdentRef", "taClassRef"}
_NIL = ("/notInWiki/", "/unknown_entity/")


def read(source: Source) -> Iterator[Document]:
    """Read each context, with the phrases in it that name an entity or a class."""
    found = False
    with Groups() as nodes, Groups() as contexts:
        used = ((subject, name, value) for subject, key, value in triples(source) if (name := local_name(key)) in _USED)
        nodes.add((subject, (name, getattr(value, "value", value))) for subject, name, value in used)
        for iri, pairs in nodes.items():
            node = dict(pairs) | {"iri": iri, "ids": [value for name, value in pairs if name == "taIdentRef"]}
            if "isString" in node:
                contexts.add([(iri, node)])
            elif node.keys() & {"taIdentRef", "taClassRef"}:
                contexts.add([(str(node.get("referenceContext")), node)])
        for iri, members in contexts.items():
            if not (context := next((each for each in members if each["iri"] == iri), None)):
                for each in members:
                    source.note("mentions skipped, whose context is not in the file", f"<{each['iri']}>")
                continue
            base, text = _offset(context, "beginIndex", 0), context["isString"]
            claims = sorted((_claim(each, base) for each in members if each is not context), key=lambda each: each.span)
            mentions, found = placed(text, claims, source), True
            complete = False if len(mentions) < len(claims) else None
            yield Document(iri, text, mentions if claims else None, complete=complete, origin=source.name).checked()
    if not found:
        raise source.error("expected documents, but this RDF has no NIF context; is it a knowledge base?")


def _offset(node: dict[str, Any], key: str, default: int) -> int:
    return int(value) if is_offset(value := node.get(key, "").strip()) else default


def _claim(node: dict[str, Any], base: int) -> Claim:
    ids = [id for id in dict.fromkeys(node["ids"]) if not any(mark in id for mark in _NIL)]
    entity = one_or_several(ids, None if node["ids"] else UNSET)
    kind = local_name(node.get("taClassRef", ""))
    start, end = (_offset(node, key, base) - base for key in ("beginIndex", "endIndex"))
    return Claim(
        Mention(start, end, entity, kind if kind not in ("", "Thing") else None),
        node.get("anchorOf"),
        f"<{node['iri']}>",
    )
