"""Tell a file's format from its name and its first bytes."""

import re
from pathlib import Path
from typing import Literal

from knowlink.formats.files import bare_suffix
from knowlink.formats.source import Source

Kind = Literal["documents", "entities"]

_SUFFIXES = {
    suffix: format
    for format, suffixes in {
        "jsonl": ".jsonl .ndjson .json",
        "table": ".csv .tsv .tab .xlsx .xlsm",
        "triples": ".spo",
        "obo": ".obo",
        "rdf": ".owl .rdf .rdfs .ttl .nt .n3 .nq .trig .nif",
        "umls": ".rrf",
        "pubtator": ".pubtator",
        "brat": ".ann",
        "conll": ".conll .conllu .iob .iob2 .bio",
        "text": ".txt .md",
        "xml": ".xml",
    }.items()
    for suffix in suffixes.split()
}
_ROOTS = {"mediawiki": "mediawiki", "collection": "bioc", "RDF": "rdf", "Ontology": "OWL/XML"}
_ROOTS |= dict.fromkeys(["DescriptorRecordSet", "SupplementalRecordSet", "QualifierRecordSet"], "mesh")
_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?])?\s*>)*+<(?:[\w.-]+:)?([\w.-]+)", re.DOTALL)
_OPENS_LIKE_JSON = re.compile(r'\s*(\[\s*)?(\{\s*("|\Z)|\Z)')
# What a file opens with, after any blank lines and comments.
_OPENINGS = {
    "OWL functional syntax": r"(Prefix|Ontology)\(",
    "OWL Manchester syntax": r"Prefix: +\S*: *<",
    "rdf": r"(@prefix|PREFIX) +\S*: *<|(@base|BASE) +<",
    "obo": r"format-version: |\[Term]\s*\nid:",
    "pubtator": r"[^\s|]+\|t\|",
    "hipe": r"(?=([\w-]++\t)*TOKEN\b)([\w-]++\t)*NE-COARSE-LIT[\t\n]",
    "mewsli": r"docid\t(position\tlength|title\tcurid)\t",
    "conll": r"-DOCSTART-",
    "umls": r"C\d{7}\|[A-Z]{3}\|[PSps]\|",
    "a pointer of Git LFS": r"version https://git-lfs",
    "snomed": r"id\teffectiveTime\tactive\t",
    "page_props": r"-- (MySQL|MariaDB) dump|/\*M?!\d|INSERT INTO `page_props`",
}
_PATTERNS = {format: re.compile(pattern) for format, pattern in _OPENINGS.items()}
_COMMENTS = re.compile(r"(?:\s|#.*)*+")
_TAGGED = re.compile(r"\S+([ \t]\S+)*?[ \t](O|[BIESLU]-\S+)([ \t]\S+){0,3}\s*")
_UNREAD = {
    "OWL functional syntax": "save it as RDF/XML or Turtle, with ROBOT or Protégé",
    "OWL Manchester syntax": "save it as RDF/XML or Turtle, with ROBOT or Protégé",
    "OWL/XML": "save it as RDF/XML or Turtle, with ROBOT or Protégé",
    "JSON-LD or OBO Graphs": "save it as RDF/XML, Turtle or OBO",
    "a pointer of Git LFS": "fetch the file itself with `git lfs pull`",
    "WebAnno TSV": "export the project as NIF or CoNLL",
    "a Label Studio export": "export the project as CoNLL",
    "a workbook of another kind than xlsx": "save it as xlsx or CSV",
}


def detected(source: Source, kind: Kind | None) -> str:
    """Name the format of a file that should hold this kind of record. One that is known but not read is refused."""
    format = _of_folder(source.path) if source.is_folder else _of_file(source, kind)
    if format in _UNREAD:
        raise source.error(f"this is {format}, which knowlink does not read; {_UNREAD[format]}")
    return format


def by_name(path: Path) -> str | None:
    """Say which format a file's name suggests."""
    return _SUFFIXES.get(bare_suffix(path))


def files_in(folder: Path) -> dict[Path, str | None]:
    """List the files that are not hidden, in order and at any depth, each with the format that its name suggests."""
    depth = len(folder.parts)
    shown = (each for each in sorted(folder.rglob("*")) if not any(part[0] in ".~" for part in each.parts[depth:]))
    return {each: by_name(each) for each in shown if each.is_file()}


def _of_folder(folder: Path) -> str:
    for format, name in {"umls": "MRCONSO.RRF*", "snomed": "sct2_Concept_*", "mewsli": "mentions.tsv*"}.items():
        if any(folder.rglob(name)):
            return format
    return "folder"


def _of_file(source: Source, kind: Kind | None) -> str:
    named, head = _SUFFIXES.get(suffix := bare_suffix(source.path)), source.head
    if suffix in (".xls", ".ods", ".numbers"):
        return "a workbook of another kind than xlsx"
    if head.startswith("#FORMAT=WebAnno"):
        return "WebAnno TSV"
    if (root := _ROOT.match(head)) and root[1] in _ROOTS:
        return _ROOTS[root[1]]
    if named == "xml":
        raise source.error("expected the XML of MediaWiki, BioC, MeSH or RDF" + (f", not <{root[1]}>" if root else ""))
    if named == "jsonl" or ((not named or (named == "text" and kind == "entities")) and _OPENS_LIKE_JSON.match(head)):
        return _of_json(head)
    opening = _COMMENTS.sub("", head, 1)
    if format := next((format for format, pattern in _PATTERNS.items() if pattern.match(opening)), None):
        return format
    if named in (None, "text", "table") and kind != "entities" and _is_tagged(opening):
        return "conll"
    is_table = kind == "entities" or (not kind and re.match(r"(\S[^\t\n]*\t.*\n){2}", opening))
    return named if named not in (None, "text") else "table" if is_table else "text"


def _of_json(head: str) -> str:
    """Judge by the keys of the first record. Inside a text, a quotation mark would be escaped."""
    first = head.lstrip()
    keys = set(re.findall(r'(?<!\\)"(\w+)"\s*:', first if re.match(r"\[|\{\s*\n", first) else first.partition("\n")[0]))
    if "mentions" in keys:
        return "jsonl"
    if re.match(r'[\s\[]*\{\s*"(@context|@graph|@id|graphs)"', first) and not keys & {"name", "text"}:
        return "JSON-LD or OBO Graphs"
    if {"passages", "infons"} <= keys or {"source", "key", "documents"} <= keys:
        return "bioc"
    if {"concept_id", "canonical_name"} <= keys or ("concept_id" in keys and not keys & {"name", "text"}):
        return "scispacy"
    if re.search(r'"type"\s*:\s*"(item|property)"', first) and keys & {"labels", "claims"} and "name" not in keys:
        return "wikidata"
    if "data" in keys and keys & {"completions", "annotations", "predictions"}:
        return "a Label Studio export"
    is_prodigy = "_input_hash" in keys or ("spans" in keys and ("id" not in keys or {"tokens", "answer"} <= keys))
    return "prodigy" if is_prodigy else "jsonl"


def _is_tagged(opening: str) -> bool:
    lines = [line for line in opening.split("\n", 200)[:200] if line.strip() and not line.startswith(("# ", "#\t"))]
    tagged = all(len(line) < 500 and line.count(" ") < 12 and _TAGGED.fullmatch(line) for line in lines)
    return tagged and len(lines) > 1 and any(re.search(r"[ \t]O(\s|$)", line) for line in lines)
