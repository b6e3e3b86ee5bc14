"""OWL and SKOS, in any syntax of RDF. A property is known by its local name, whatever its vocabulary."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from knowlink.data.entities import Entity
from knowlink.formats.kb.terms import IS_A, Term, live
from knowlink.formats.markup import local_name, triples
from knowlink.formats.source import Source

_NAMES = ["prefLabel", "label", "name", "IAO_0000111"]
_ALIASES = [
    "altLabel",
    "hiddenLabel",
    "alternateName",
    "IAO_0000118",
    "synonym",
    "hasSynonym",
    "alternative_term",
    "P90",
]
_ALIASES += [f"has{scope}Synonym" for scope in ("Exact", "Narrow", "Broad", "Related")]
_DESCRIPTIONS = ["definition", "IAO_0000115", "P97", "description", "scopeNote"]
_REPLACED_BY = ["IAO_0100001", "isReplacedBy"]
_OBSOLETE = "#ObsoleteClass", "#DeprecatedClass"
_CLASSES = {"Class", "Concept"}
_NO_ENTITY = re.compile(r"\w*Property|Ontology|ConceptScheme|\w*Collection|Axiom|Datatype|Label|Restriction")
_NO_RELATION = {"type", "inScheme", "topConceptOf", "isDefinedBy", "inSubset", "disjointWith", "narrower", "seeAlso"}
_OBO = re.compile(r"https?://purl\.obolibrary\.org/obo/([A-Za-z][A-Za-z\d_]*)_([^_/#]+)")

_Graph = dict[str, dict[str, list[Any]]]


def read(source: Source) -> Iterator[Entity]:
    """Read the classes, the concepts, and anything else that has a name."""
    graph: _Graph = defaultdict(lambda: defaultdict(list))
    for subject, predicate, value in triples(source):
        graph[subject][name := local_name(predicate)].append(value)
        if name == "narrower" and isinstance(value, str):
            graph[value]["broader"].append(subject)
    nodes = dict(graph)
    chosen = {iri for iri, node in nodes.items() if not iri.startswith("_:") and _is_entity(iri, node)}
    # Where there are proper definitions, comments are the editors' own.
    described = _DESCRIPTIONS + ["comment"] * (
        not any(node.get(key) for node in nodes.values() for key in _DESCRIPTIONS[:3])
    )
    terms = (_term(iri, nodes, chosen, described) for iri in nodes if iri in chosen)
    return live({term.id: term for term in terms}, source)


def _is_entity(iri: str, node: dict[str, list[Any]]) -> bool:
    kinds = {local_name(each) for each in node.get("type", ()) if isinstance(each, str)}
    if iri.startswith("http://www.w3.org/") or any(map(_NO_ENTITY.fullmatch, kinds - _CLASSES)):
        return False
    return bool(kinds & _CLASSES) or (any(map(node.get, _NAMES)) and (bool(kinds) or not re.search(r"#[a-z]", iri)))


def _id(iri: str) -> str:
    """Write OBO's addresses as its own files do."""
    return f"{obo[1]}:{obo[2]}" if "/obo/" in iri and (obo := _OBO.fullmatch(iri)) else iri


def _texts(iri: str, keys: list[str], nodes: _Graph) -> list[tuple[str, str]]:
    """List some properties' texts. SKOS-XL and some thesauri put them one step away."""
    node = nodes.get(iri, {})
    if not (values := [value for key in keys if key in node for value in node[key]]):
        return []
    for other in [value for value in values if isinstance(value, str) and value in nodes]:
        values += [value for key in ("literalForm", "value") for value in nodes[other].get(key, ())]
    return [(value.language or "", value.value) for value in values if not isinstance(value, str)]


def _label(iri: str, nodes: _Graph) -> str:
    return min(_texts(iri, _NAMES, nodes), key=lambda each: each[0] not in ("", "en"), default=("", local_name(iri)))[1]


def _term(iri: str, nodes: _Graph, entities: set[str], described: list[str]) -> Term:
    node = nodes[iri]

    def values(*keys: str) -> list[str]:
        return [_id(each if isinstance(each, str) else each.value) for key in keys if key in node for each in node[key]]

    term = Term(_id(iri), "", _texts(iri, _NAMES, nodes), _texts(iri, _ALIASES, nodes), _texts(iri, described, nodes))
    term.alt_ids, term.replaced_by = values("hasAlternativeId"), values(*_REPLACED_BY)
    term.types = values("hasOBONamespace")
    term.obsolete = "deprecated" in node and any(each.lower() in ("true", "1") for each in values("deprecated"))
    term.obsolete |= any(each.endswith(_OBSOLETE) for each in values("subClassOf", "type"))
    for key, others in node.items():
        for other in others:
            if not isinstance(other, str) or key in _REPLACED_BY:
                continue
            if key == "type":
                is_own = not other.startswith(("http://www.w3.org/", "_:")) and local_name(other) not in _CLASSES
                term.types += [_label(other, nodes)] if is_own else []
            elif other.startswith("_:"):
                match [nodes.get(other, {}).get(part) for part in ("onProperty", "someValuesFrom")]:
                    case [[str(relation)], [str(target)]] if key == "subClassOf" and not target.startswith("_:"):
                        term.relations.append((_label(relation, nodes), _id(target)))
            elif key in ("subClassOf", "broader", "related") or (other in entities and key not in _NO_RELATION):
                is_root = other.startswith("http://www.w3.org/")
                term.relations += [] if is_root else [(IS_A if key == "subClassOf" else key, _id(other))]
    return term
