import json

import openpyxl
import pytest
from savings import each_saving

import knowlink
from knowlink import Entity, InputError, read_entities


def records(path, *format, **options):
    return [each.to_dict() for each in read_entities(path, *format, **options)]


OBO = r"""format-version: 1.2
default-namespace: tool

[Term]
id: T:1
name: X!Plore\, the first ! a comment
def: "It says \"hello\"." [url:http\://example.org]
synonym: "explorer" EXACT []
exact_synonym: "plorer"
alt_id: T:8
is_a: T:2 {source="guess"} ! the other
relationship: part_of T:2

[Term]
id: T:2
name: kit
namespace: set

[Term]
id: T:3
name: old kit
is_obsolete: true
replaced_by: T:2

[Typedef]
id: part_of
name: part of
"""
ONTOLOGY = [
    {
        "id": "T:1",
        "name": "X!Plore, the first",
        "aliases": ["explorer", "plorer"],
        "description": 'It says "hello".',
        "types": ["tool"],
        "relations": [["is_a", "T:2"], ["part_of", "T:2"]],
        "alt_ids": ["T:8"],
    },
    {"id": "T:2", "name": "kit", "types": ["set"], "alt_ids": ["T:3"]},
]
OWL = """<?xml version="1.0"?>
<!DOCTYPE rdf:RDF [<!ENTITY obo "http://purl.obolibrary.org/obo/">]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:rdfs="http://www.w3.org/2000/01/rdf-schema#"
  xmlns:owl="http://www.w3.org/2002/07/owl#" xmlns:obo="&obo;" xmlns:o="http://www.geneontology.org/formats/oboInOwl#">
<owl:ObjectProperty rdf:about="&obo;BFO_50"><rdfs:label>part_of</rdfs:label></owl:ObjectProperty>
<owl:Class rdf:about="&obo;T_1">
  <rdfs:label>X!Plore, the first</rdfs:label><obo:IAO_0000115>It says "hello".</obo:IAO_0000115>
  <o:hasExactSynonym>explorer</o:hasExactSynonym><o:hasRelatedSynonym>plorer</o:hasRelatedSynonym>
  <o:hasAlternativeId>T:8</o:hasAlternativeId><o:hasOBONamespace>tool</o:hasOBONamespace>
  <rdfs:subClassOf rdf:resource="&obo;T_2"/>
  <rdfs:subClassOf><owl:Restriction>
    <owl:onProperty rdf:resource="&obo;BFO_50"/><owl:someValuesFrom rdf:resource="&obo;T_2"/>
  </owl:Restriction></rdfs:subClassOf>
</owl:Class>
<owl:Class rdf:about="&obo;T_2"><rdfs:label>kit</rdfs:label><o:hasOBONamespace>set</o:hasOBONamespace>
  <rdfs:comment>an editor's note</rdfs:comment></owl:Class>
<owl:Class rdf:about="&obo;T_3"><rdfs:label>old kit</rdfs:label><owl:deprecated>true</owl:deprecated>
  <obo:IAO_0100001 rdf:resource="&obo;T_2"/></owl:Class>
</rdf:RDF>
"""


def plain(values):
    return json.loads(json.dumps(values))


@each_saving
@pytest.mark.parametrize("text", [OBO, OWL], ids=["obo", "owl"])
def test_an_ontology_reads_alike_in_either_format_whatever_its_name(file, text, saved):
    assert plain(records(file("ontology", saved(text)))) == ONTOLOGY


SKOS = """@prefix s: <http://www.w3.org/2004/02/skos/core#> . @prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
@prefix : <http://example.org/> .
:all a s:ConceptScheme ; s:prefLabel "everything" .
:a a s:Concept ; s:inScheme :all ; s:prefLabel "kirves"@fi, "axe"@en-GB, "ax"@en ; s:narrower :b ;
   s:definition "Työkalu."@fi, "A tool."@en .
:b a s:Concept ; xl:prefLabel [ xl:literalForm "tappara"@fi ] .
"""


@each_saving
def test_skos_keeps_its_languages_or_the_one_asked_for(file, saved):
    a, b = read_entities(path := file("thesaurus", saved(SKOS)))
    assert (a.name, a.aliases, a.description) == ("ax", ["axe", "kirves"], "A tool.")
    assert a.extra["names"]["fi"] == ["kirves"] and a.extra["descriptions"]["fi"] == "Työkalu."
    assert (b.name, b.relations) == ("tappara", [("broader", a.id)])
    finnish, _ = read_entities(path, lang="fi")
    assert (finnish.name, finnish.aliases, finnish.description) == ("kirves", [], "Työkalu.")


def test_mesh(file):
    def descriptor(id, name, number):
        return f"""<DescriptorRecord><DescriptorUI>{id}</DescriptorUI>
        <DescriptorName><String>{name}</String></DescriptorName><SeeRelatedList><SeeRelatedDescriptor>
        <DescriptorReferredTo><DescriptorUI>D9</DescriptorUI></DescriptorReferredTo></SeeRelatedDescriptor>
        </SeeRelatedList><TreeNumberList><TreeNumber>{number}</TreeNumber></TreeNumberList><ConceptList>
        <Concept PreferredConceptYN="N"><ScopeNote>Narrower.</ScopeNote></Concept>
        <Concept PreferredConceptYN="Y"><ScopeNote>A {name}.
        </ScopeNote><TermList><Term><String>{name}</String></Term><Term><String>{name}s</String></Term></TermList></Concept>
        </ConceptList></DescriptorRecord>"""

    body = descriptor("D2", "Rash", "C01.5") + descriptor("D1", "Sign", "C01")
    text = f'<!DOCTYPE DescriptorRecordSet SYSTEM "absent.dtd"><DescriptorRecordSet>{body}</DescriptorRecordSet>'
    rash, _ = read_entities(file("desc.xml", text.encode("utf-16")))
    assert (rash.id, rash.aliases, rash.description, rash.types) == ("D2", ["Rashs"], "A Rash.", ["disease"])
    assert rash.relations == [("broader", "D1"), ("related", "D9")]


def test_umls(file):
    def atom(cui, lat, status, text, suppress="N"):
        return f"{cui}|{lat}|{status}|L|PF|S|Y|A||||SAB{lat}|PT|1|{text}|0|{suppress}||\n"

    atoms = atom("C1", "GER", "P", "Fieber") + atom("C1", "ENG", "S", "pyrexia") + atom("C1", "ENG", "P", "fever")
    names = file("META/MRCONSO.RRF", atoms + atom("C1", "ENG", "S", "ague", "O") + atom("C2", "ENG", "P", "x", "Y"))
    file("META/MRSTY.RRF", "C2|T1|A|Other|AT||\nC1|T184|A|Sign or Symptom|AT||")
    file("META/MRDEF.RRF", "C1|A|AT||SABENG|Gone.|O||\nC1|A|AT||SABENG|Heat.|N||\n")
    file("META/MRREL.RRF", "C1|A|S|PAR|C5|A|S||R||SAB|SAB|||N||\nC1|A|S|CHD|C6|A|S||R||SAB|SAB|||N||\n")
    file("META/MRCUI.RRF", "C7|2020|SY|||C1|Y|\n")
    for path in names, names.parent.parent:
        (fever,) = read_entities(path)
        assert (fever.name, fever.aliases, fever.description) == ("fever", ["Fieber", "pyrexia"], "Heat.")
        assert (fever.types, fever.relations, fever.extra["alt_ids"]) == (["Sign or Symptom"], [("is_a", "C5")], ["C7"])
    assert next(read_entities(names, lang="en")).aliases == ["pyrexia"]
    with pytest.raises(InputError, match=r"MRCONSO\.RRF:3: .*cut off"):
        records(file("META/MRCONSO.RRF", atoms[:-9]))


def test_snomed_takes_each_rows_newest_version(file):
    def table(name, headings, *rows):
        lines = (f"id effectiveTime active {headings}", *rows)
        return file(
            f"Full/{name}_INT.txt", "".join(each.replace(" ", "\t").replace("~", " ") + "\r\n" for each in lines)
        )

    concepts = table("Terminology/sct2_Concept_Full", "moduleId", "1 2002 1 m", "2 2010 0 m", "2 2002 1 m")
    table(
        "Terminology/sct2_Description_Full-en",
        "conceptId languageCode typeId term",
        "11 2002 1 1 en 900000000000013009 Ague",
        "11 2005 0 1 en 900000000000013009 Ague",
        '12 2002 1 1 en 900000000000013009 "High"~temperature',
        "13 2002 1 1 en 900000000000003001 Fever~(raised)~(finding)",
        "14 2002 1 2 en 900000000000003001 Old~(finding)",
    )
    table("Terminology/sct2_Relationship_Full", "sourceId destinationId typeId", "21 2002 1 1 9 116680003")
    columns = "refsetId referencedComponentId targetComponentId"
    table("Refset/Content/der2_cRefset_AssociationFull", columns, "31 2010 1 900000000000527005 2 1")
    expected = {"id": "1", "name": "Fever (raised)", "aliases": ['"High" temperature'], "types": ["finding"]}
    for path in concepts, concepts.parents[2]:
        assert records(path) == [expected | {"relations": [("is_a", "9")], "alt_ids": ["2"]}]


def item(id, kind="Q5", **more):
    def statement(value, rank="normal"):
        return {
            "rank": rank,
            "mainsnak": {"datavalue": {"value": {"entity-type": "item", "numeric-id": int(value[1:])}}},
        }

    claims = {"P31": [statement(kind), statement("Q6", "deprecated"), {"mainsnak": {"snaktype": "novalue"}}]}
    return json.dumps({"type": "item", "id": id, "labels": [], "claims": claims} | more)


@each_saving
def test_wikidata(file, saved):
    labels = {"ru": {"value": "Ада"}, "mul": {"value": "Ada"}}
    ada = item("Q1", labels=labels, aliases={"en": [{"value": "Countess"}]}, descriptions={"en": {"value": "a person"}})
    text = f"[\n{ada},\n{item('Q2', 'Q4167410')},\n{item('P3')}\n]\n"
    (found,) = read_entities(path := file("dump", saved(text)))
    assert (found.name, found.aliases, found.types, found.relations) == (
        "Ada",
        ["Ада", "Countess"],
        ["Q5"],
        [("P31", "Q5")],
    )
    assert next(read_entities(path, lang="en")).aliases == ["Countess"]
    with pytest.raises(InputError, match=r"dump:\d: the dump is cut off"):
        records(file("dump", saved(text[:-2])))


def test_scispacy(file):
    concept = {"concept_id": "C1", "aliases": ["b"], "canonical_name": "a", "definition": None, "types": ["T1"]}
    for text in json.dumps([concept], indent=4), json.dumps(concept):
        assert records(file("kb.json", text)) == [{"id": "C1", "name": "a", "aliases": ["b"], "types": ["T1"]}]


TABLE = [
    {"id": "1", "name": "t(9;22), a swap", "aliases": ["Ph", "Ph 1"], "description": 'It is "rare". Very.'},
    {"id": "2", "name": "gout"},
]


@each_saving
@pytest.mark.parametrize(
    "text",
    [
        'id,name,aliases,description\n1,"t(9;22), a swap",Ph|Ph 1,"It is ""rare"".\nVery."\n2,gout,,\n',
        "Our terms;;\n\n;;\nDEFINITION; Synonyms ;Code;Preferred Label\n"
        '"It is ""rare"". Very.";"Ph; Ph 1";1;"t(9;22), a swap"\n;;2;gout\n',
        "# Terms, of ours\n#\n# TermName\tTermID\tDefinition\tSynonyms\n#\n"
        't(9;22), a swap\t1\t"It is ""rare"".\nVery."\tPh|Ph 1\ngout\t2\n',
        'cui\tstr\tdesc\tispref\n1\tPh\t\tN\n1\tt(9;22), a swap\tIt is "rare". Very.\tY\n2\tgout\t\tY\n1\tPh 1\n',
        "sep=|\nID|Name|Aliases|Desc|Active\n1|t(9;22), a swap|['Ph', 'Ph 1']|It is \"rare\". Very.|1\n"
        "2|gout\n3|old|||0\n",
    ],
    ids=["commas", "semicolons", "commented", "a row a name", "bars"],
)
def test_a_table_reads_as_people_save_it(file, text, saved):
    content = saved(text)
    assert records(file("terms.csv", content.lstrip(b"\r") if text.startswith("sep") else content)) == TABLE


def test_a_footer_is_no_entity(file, caplog):
    assert records(file("a.csv", "id,name\n2,gout\nTotal: 1\n")) == TABLE[1:]
    assert "rows skipped, which have no name: 1 (line 3)" in caplog.text


def test_a_workbook(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in ["Our terms"], [], [None, "Code", "Name", "Synonym 1", "Synonym 2", "Definition"]:
        book.active.append(row)
    book.active.append([None, 1.0, TABLE[0]["name"], "Ph", "Ph 1", TABLE[0]["description"]])
    book.active.append([None, 2, "gout"])
    book.active.append([None, 7, "rash"])
    book.active["B6"].number_format = "000"
    book.create_sheet("More").append(["x"])
    book.save(tmp_path / "terms.xlsx")
    assert records(tmp_path / "terms.xlsx") == [*TABLE, {"id": "007", "name": "rash"}]
    assert "sheets not read, after the first: 1 ('More')" in caplog.text


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("<http://e.org/1>\tkirves\n", {}, {"id": "http://e.org/1", "name": "kirves"}),
        ('"Q1","Ada","a person"\n', {}, {"id": "Q1", "name": "Ada", "description": "a person"}),
        ("gout\nrash\n", {}, {"id": "gout", "name": "gout"}),
        ("uri,notation,label_fi\nu,,kirves\n", {}, {"id": "u", "name": "kirves", "names": {"fi": ["kirves"]}}),
        ("Nr;Wort;Ort\n1;Axt;hier\n", {"id": "nr", "name": "Wort"}, {"id": "1", "name": "Axt", "Ort": "hier"}),
        ("Nr;Wort\n1;Axt\n", {"id": "1", "name": "2"}, {"id": "1", "name": "Axt"}),
        ("geonameid,name,country code\n1,Paris,FR\n", {"id": "1"}, {"id": "1", "name": "Paris", "country code": "FR"}),
        ("name,zip code\nAda,1\nBo,1\n", {}, {"id": "Ada", "name": "Ada", "zip code": "1"}),
        ("Class ID,Preferred Label,CUI,Parents\nu,a,C1,NA\n", {}, {"id": "u", "name": "a", "CUI": "C1"}),
        ("code,description\nA00,Cholera\n", {}, {"id": "A00", "name": "Cholera"}),
        ("item,itemLabel,itemAltLabel\nQ1,a,b\n", {}, {"id": "Q1", "name": "a", "aliases": ["b"]}),
        ('"id","name"\n"1","x","a"\n"2","y","b"\n', {}, {"id": "x", "name": "a"}),
        ("Axt,a\n", {"id": "2", "name": "1"}, {"id": "a", "name": "Axt"}),
        ("Ada\tborn_in\tBath\n", {}, {"id": "Ada", "name": "Ada", "relations": [("born_in", "Bath")]}),
        (
            "Subject,Predicate,Object\nQ1,label,Ada\nQ1,in,Q2\n",
            {},
            {"id": "Q1", "name": "Ada", "relations": [("in", "Q2")]},
        ),
    ],
)
def test_other_shapes_of_table(file, text, columns, expected):
    assert records(file("terms.txt", text), columns=columns)[0] == expected


@pytest.mark.parametrize("text", ["id,name\nA1,axe\n", "A1,axe\nA2,adze\n"])
@pytest.mark.parametrize("number", ["0", "3"])
def test_a_columns_number_must_be_in_the_table(file, text, number):
    with pytest.raises(InputError, match=f"no column {number} for the aliases: they are numbered from 1 to 2"):
        records(file("terms.csv", text), columns={"name": "2", "aliases": number})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "Nr;Wort\n1;Axt\n", r"a\.csv:1: cannot tell which columns"),
        ("a.csv", "GeneID,DrugID,name\n1,2,x\n", "'GeneID' and 'DrugID' could both be the id"),
        ("a.csv", "id,name\n1,a, b\n", r"a\.csv:2: the row has 3 cells"),
        ("a.csv", "id,name\n1,a\n,b\n", r"a\.csv:3: the row has no id"),
        ("a.csv", "shelf_id,name\n1,a\n1,b\n", r"a\.csv:3: an earlier, different row has '1' under 'shelf_id'"),
        ("a.csv", "name,description\nParis,in France\nParis,in Texas\n", "an earlier, different row has 'Paris'"),
        ("a.csv", "id,name\n", "the knowledge base is empty"),
        ("a.xlsx", "PK\3\4 and no more", "cannot read this as an xlsx workbook"),
        ("a.xls", "x", "another kind than xlsx"),
        ("a.owl", "Prefix(:=<http://e.org/>)\nOntology(", "OWL functional syntax"),
        ("a.owl", '<?xml version="1.0"?><Ontology/>', "OWL/XML"),
        ("a.owl", OWL[:-200], r"a\.owl:\d+: the XML is cut off"),
        ("a.ttl", SKOS[:-20], r"a\.ttl:6: the RDF is cut off"),
        ("a.obo", OBO[: OBO.index("hello")], r"a\.obo:7: the def needs"),
        ("a.xml", "<html/>", "not <html>"),
        ("a.txt", "1|t|A title\n", "which the format pubtator does not hold"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place_and_cause(file, name, text, cause):
    with pytest.raises(InputError, match=cause):
        records(file(name, text))


@pytest.mark.parametrize("root", ["rdf:RDF", "DescriptorRecordSet"])
def test_xml_loads_no_other_file_and_does_not_swell(file, root):
    secret = file("secret.txt", "hidden")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10)) + '<!ENTITY x "&e10;">'
    body = f'<{root} xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><a>&x;</a></{root}>'
    for entities in f'<!ENTITY x SYSTEM "{secret.as_uri()}">', f'<!ENTITY e0 "ha">{laughs}':
        with pytest.raises(InputError, match="the XML is cut off or malformed") as error:
            records(file("a.xml", f"<!DOCTYPE {root} [{entities}]>{body}"))
        assert "hidden" not in str(error.value)


@pytest.mark.parametrize("name", ["kb.csv", "kb.tsv.gz"])
def test_a_written_table_reads_back(tmp_path, name):
    kb = [
        Entity("-1", "=A|B", ["x;y", "@z"], "+ more", ["t"], [("is a", "b=c")], {"alt_ids": ["7"]}),
        Entity("b", "[b]"),
    ]
    knowlink.write_entities(tmp_path / name, kb)
    assert records(tmp_path / name) == [each.to_dict() for each in kb]
