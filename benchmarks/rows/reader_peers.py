"""How users would read and write each format without knowlink. Each reader yields a record's facts.

    python reader_peers.py READER FILE OUT      writes the records as JSON lines

A library is imported where it is used, so that this command pays for no other.
"""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Facts = Iterator[tuple]
Records = list[dict[str, Any]]


def json_documents(path: Path) -> Facts:
    """Read knowlink's documents."""
    for record in _json_lines(path):
        text = record["text"]
        spans = [(m["start"], m["end"], text[m["start"] : m["end"]], m["entity"]) for m in record["mentions"]]
        yield record["id"], text, spans


def json_entities(path: Path) -> Facts:
    """Read knowlink's entities."""
    for each in _json_lines(path):
        yield each["id"], each["name"], *map(each.get, ("aliases", "description", "types", "relations"))


def json_scispacy(path: Path) -> Facts:
    """Read a knowledge base as scispaCy itself does."""
    for each in _json_lines(path):
        yield each["concept_id"], each["canonical_name"], each["aliases"], each["types"], each.get("definition")


def json_prodigy(path: Path) -> Facts:
    """Read the accepted tasks."""
    for task in _json_lines(path):
        if task.get("answer") not in ("reject", "ignore"):
            text = task["text"]
            yield text, [(s["start"], s["end"], text[s["start"] : s["end"]], s["label"]) for s in task.get("spans", ())]


def json_wikidata(path: Path) -> Facts:
    """Read the items, as Wikidata's own guide to its dumps does."""
    with path.open(encoding="utf-8") as lines:
        for item in (json.loads(line.rstrip(",\n")) for line in lines if line.startswith("{")):
            texts = [{lang: each["value"] for lang, each in item[key].items()} for key in ("labels", "descriptions")]
            aliases = {lang: [each["value"] for each in own] for lang, own in item["aliases"].items()}
            relations = [
                (name, each["mainsnak"]["datavalue"]["value"]["id"])
                for name, statements in item["claims"].items()
                for each in statements
                if each["rank"] != "deprecated"
                and each["mainsnak"].get("datavalue", {}).get("type") == "wikibase-entityid"
            ]
            if not any(name == "P31" and id in ("Q4167410", "Q4167836", "Q11266439") for name, id in relations):
                yield item["id"], texts, aliases, relations


def plain_text(path: Path) -> Facts:
    """Read a file whole, or each file of a folder."""
    for file in sorted(path.rglob("*.txt")) if path.is_dir() else [path]:
        yield str(file), file.read_text("utf-8")


def plain_lines(path: Path) -> Facts:
    """Read each line, and name it."""
    with path.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            yield f"{path}:{number}", line.rstrip("\n")


def csv_triples(path: Path) -> Facts:
    """Gather each subject's relations."""
    relations: dict[str, list] = {}
    with path.open(encoding="utf-8", newline="") as lines:
        for subject, predicate, other in csv.reader(lines, delimiter="\t"):
            relations.setdefault(subject, []).append((predicate, other))
            relations.setdefault(other, [])
    yield from relations.items()


def csv_mewsli(folder: Path) -> Facts:
    """Join the two tables and the texts."""
    mentions = defaultdict(list)
    with (folder / "mentions.tsv").open(encoding="utf-8") as lines:
        for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            start = int(row["position"])
            mentions[row["docid"]].append((start, start + int(row["length"]), row["mention"], row["qid"]))
    with (folder / "docs.tsv").open(encoding="utf-8") as lines:
        for row in csv.DictReader(lines, delimiter="\t"):
            yield (
                row["docid"],
                row["title"],
                (folder / "text" / row["docid"]).read_text("utf-8"),
                mentions[row["docid"]],
            )


def pandas_documents(path: Path) -> Facts:
    """Read a table of texts."""
    import pandas as pd

    yield from _rows(pd.read_csv(path, dtype=object, na_filter=False))


def pandas_ctd(path: Path) -> Facts:
    """Read CTD's diseases, and split the cells that are lists."""
    import pandas as pd

    frame = pd.read_csv(path, sep="\t", comment="#", header=None, dtype=object, na_filter=False, quoting=csv.QUOTE_NONE)
    for name, id, others, definition, parents, *trees, synonyms, slim in _rows(frame):
        yield id, name, synonyms.split("|"), definition, others.split("|"), parents.split("|"), trees, slim


def pandas_workbook(path: Path) -> Facts:
    """Read a sheet of ids, names and synonyms."""
    import pandas as pd

    for id, name, synonyms in _rows(pd.read_excel(path, engine="calamine", dtype=object, na_filter=False)):
        yield id, name, synonyms.split("|")


def pandas_umls(folder: Path) -> Facts:
    """Gather each concept's names, types and definitions."""
    import pandas as pd

    def rows(table: str, *columns: int) -> Iterable[tuple]:
        options = {"header": None, "dtype": object, "na_filter": False, "quoting": csv.QUOTE_NONE}
        return _rows(pd.read_csv(folder / f"{table}.RRF", sep="|", usecols=columns, **options))

    concepts = defaultdict(lambda: ([], [], [], []))
    for cui, lang, status, text, suppressed in rows("MRCONSO", 0, 1, 2, 14, 16):
        if suppressed == "N":
            concepts[cui][status != "P"].append((lang, text))
    for cui, kind in rows("MRSTY", 0, 3):
        concepts[cui][2].append(kind)
    for cui, text in rows("MRDEF", 0, 5):
        concepts[cui][3].append(text)
    yield from concepts.items()


def pandas_snomed(folder: Path) -> Facts:
    """Gather each active concept's names and relations from a snapshot."""
    import pandas as pd

    def rows(table: str, *columns: str) -> Iterable[tuple]:
        options = {"usecols": ["active", *columns], "dtype": object, "na_filter": False, "quoting": csv.QUOTE_NONE}
        frame = pd.read_csv(next(folder.glob(f"sct2_{table}_*")), sep="\t", **options)
        return _rows(frame.loc[frame["active"] == "1", list(columns)])

    concepts = {id: ([], []) for (id,) in rows("Concept", "id")}
    for id, *name in rows("Description", "conceptId", "typeId", "languageCode", "term"):
        concepts[id][0].append(name)
    for id, *relation in rows("Relationship", "sourceId", "typeId", "destinationId"):
        concepts[id][1].append(relation)
    yield from concepts.items()


def fastobo_terms(path: Path) -> Facts:
    """Read the terms that are not obsolete."""
    import fastobo

    for frame in fastobo.iter(str(path), ordered=False):
        if isinstance(frame, fastobo.term.TermFrame):
            facts = defaultdict(list)
            for clause in frame:
                if (tag := clause.raw_tag()) == "synonym":
                    facts[tag].append(clause.synonym.desc)
                elif tag in ("name", "def", "is_a", "relationship", "namespace", "alt_id", "is_obsolete"):
                    facts[tag].append(clause.raw_value())
            if facts.get("is_obsolete") != ["true"]:
                yield str(frame.id), facts


def obonet_terms(path: Path) -> Facts:
    """Read the terms that are not obsolete."""
    import obonet

    yield from ((id, facts) for id, facts in obonet.read_obo(path).nodes(data=True) if facts)


def pronto_terms(path: Path) -> Facts:
    """Read the classes that are not obsolete."""
    import pronto

    for term in pronto.Ontology(str(path), import_depth=0, encoding="utf-8").terms():
        if not term.obsolete:
            parents = [each.id for each in term.superclasses(1, with_self=False)]
            yield term.id, term.name, [each.description for each in term.synonyms], term.definition, parents


def rdflib_terms(path: Path) -> Facts:
    """Read the classes and concepts that are not deprecated."""
    from rdflib import OWL, RDF, SKOS, Graph, URIRef

    graph = Graph("SimpleMemory").parse(path, format="turtle" if path.suffix == ".ttl" else "xml")
    for kind in OWL.Class, SKOS.Concept:
        for term in graph.subjects(RDF.type, kind):
            if isinstance(term, URIRef) and not graph.value(term, OWL.deprecated):
                yield term, list(graph.predicate_objects(term))


def lxml_mesh(path: Path) -> Facts:
    """Read the descriptors."""
    from lxml import etree

    paths = ".//Term/String", ".//ScopeNote", "TreeNumberList/TreeNumber", ".//DescriptorReferredTo/DescriptorUI"
    for _, record in etree.iterparse(path, tag="DescriptorRecord"):
        lists = [[each.text for each in record.iterfind(path)] for path in paths]
        yield record.findtext("DescriptorUI"), record.findtext("DescriptorName/String"), *lists
        record.clear()


def bioc_pubtator(path: Path) -> Facts:
    """Read PubTator's documents."""
    from bioc import pubtator

    with path.open(encoding="utf-8") as lines:
        for each in pubtator.iterparse(lines):
            yield each.pmid, each.text, [(m.start, m.end, m.text, m.type, m.id.split("|")) for m in each.annotations]


def bioc_documents(path: Path) -> Facts:
    """Read BioC's XML or JSON."""
    from bioc import biocjson, biocxml

    with path.open("rb") as file:
        for each in biocjson.load(file).documents if path.suffix == ".json" else biocxml.BioCXMLDocumentReader(file):
            marked = (m for passage in each.passages for m in passage.annotations)
            spans = [(m.locations[0].offset, m.locations[-1].end, m.text, m.infons) for m in marked]
            yield each.id, " ".join(passage.text for passage in each.passages), spans


def bioc_brat(folder: Path) -> Facts:
    """Read brat's spans, and the normalisations, which the library leaves out."""
    from bioc import brat

    for file in sorted(folder.glob("*.ann")):
        labels = file.read_text("utf-8")
        document = brat.loads(file.with_suffix(".txt").read_text("utf-8"), labels)
        ids = dict(line.split("\t")[1].split()[1:] for line in labels.splitlines() if line.startswith("N"))
        yield file.stem, document.text, [(*m.total_span, m.text, m.type, ids.get(m.id)) for m in document.entities]


def pynif_contexts(path: Path) -> Facts:
    """Read NIF's contexts."""
    from pynif import NIFCollection

    for each in NIFCollection.loads(path.read_text("utf-8"), format="turtle").contexts:
        yield each.uri, each.mention, [(m.beginIndex, m.endIndex, m.mention, m.taIdentRef) for m in each.phrases]


def conllu_sentences(path: Path) -> Facts:
    """Read blocks of a token, its tag and its entity, and join each block's tokens."""
    import conllu

    is_hipe = "HIPE" in path.name
    fields = ["token", "tag", *"abcde", "entity", "f", "flags"] if is_hipe else ["token", "tag", "entity"]
    with path.open(encoding="utf-8") as lines:
        if is_hipe:
            next(lines)
        for tokens in conllu.parse_incr(lines, fields):
            spans, length = [], 0
            for token in tokens:
                if token["tag"][0] == "B":
                    spans.append([length, 0, token["tag"][2:], token["entity"]])
                length += len(token["token"]) + 1
                if token["tag"] != "O" and spans:
                    spans[-1][1] = length - 1
            if tokens:
                yield " ".join(token["token"] for token in tokens), spans


def json_write(path: Path, records: Iterable[object]) -> None:
    """Write a line for each record."""
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    with path.open("w", encoding="utf-8") as file:
        file.writelines(encode(record) + "\n" for record in records)


def csv_write(path: Path, records: Records) -> None:
    """Write a row for each mention."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [each["id"], m["start"], m["end"], text, m["entity"], m["candidates"][0]["name"], m["probability"], "", ""]
            for each in records
            for m, text in _quoted(each)
        )


def bioc_write(path: Path, records: Records) -> None:
    """Write BioC's XML or JSON."""
    import bioc
    from bioc import biocjson, biocxml

    collection = bioc.BioCCollection()
    for record in records:
        passage = bioc.BioCPassage.of_text(record["text"])
        for number, (m, text) in enumerate(_quoted(record)):
            passage.add_annotation(annotation := bioc.BioCAnnotation())
            annotation.id, annotation.text = str(number), text
            annotation.infons = {"type": "Entity", "identifier": m["entity"], "annotator": m["source"]}
            annotation.infons["probability"] = str(m["probability"])
            annotation.add_location(bioc.BioCLocation(m["start"], len(text)))
        collection.add_document(document := bioc.BioCDocument.of_passages(passage))
        document.id = record["id"]
    path.write_text((biocjson if path.suffix == ".json" else biocxml).dumps(collection), "utf-8")


def bioc_write_pubtator(path: Path, records: Records) -> None:
    """Write PubTator."""
    from bioc import pubtator

    with path.open("w", encoding="utf-8") as file:
        for record in records:
            title, _, abstract = record["text"].partition(". ")
            document = pubtator.PubTator(record["id"], f"{title}.", abstract)
            for m, text in _quoted(record):
                document.add_annotation(
                    pubtator.PubTatorAnn(record["id"], m["start"], m["end"], text, "Entity", m["entity"], [m["source"]])
                )
            file.write(f"{document}\n")


def bioc_write_brat(folder: Path, records: Records) -> None:
    """Write brat's spans, and the normalisations, which the library leaves out."""
    from bioc import brat

    folder.mkdir()
    for record in records:
        document, links = brat.BratDocument(), []
        for number, (m, text) in enumerate(_quoted(record), 1):
            document.add_annotation(span := brat.BratEntity())
            span.id, span.type, span.text = f"T{number}", "Entity", text
            span.add_span(m["start"], m["end"])
            links.append(f"N{number}\tReference T{number} {m['entity']}\t{m['candidates'][0]['name']}\n")
        (folder / f"{record['id']}.txt").write_text(record["text"], "utf-8")
        (folder / f"{record['id']}.ann").write_text(brat.dumps_ann(document) + "".join(links), "utf-8")


def _json_lines(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def _rows(frame: Any) -> Iterable[tuple]:
    return zip(*(frame[column].tolist() for column in frame), strict=True)


def _quoted(record: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    return [(m, record["text"][m["start"] : m["end"]]) for m in record["mentions"]]


if __name__ == "__main__":
    json_write(Path(sys.argv[3]), globals()[sys.argv[1]](Path(sys.argv[2])))
