import json
from urllib.parse import urlsplit

import pytest
from helpers import SHARED, needs_shared

QUERIES = {
    "plain": {"query": " Coumadin "},
    "limited": {"query": "MS", "limit": 1},
    "typed": {"query": "cold", "type": "drug"},
    "both": {"query": "cold", "type": ["drug", "disease"], "type_strict": "all"},
    "unknown": {"query": "cold", "type": "planet"},
    "empty": {"query": ""},
    "number": {"query": 1984},
    "heart": {"query": "MS", "properties": [{"pid": "context", "v": ["heart valve", {"id": "x", "name": "murmur"}]}]},
    "brain": {"query": "MS", "properties": [{"pid": "context", "v": "lesions in the brain and spinal cord"}]},
}


@pytest.fixture
def client(connect, clinic):
    return connect(clinic)


def reconcile(client, queries):
    return client.post("/reconcile", data={"queries": json.dumps(queries)})


def test_a_batch_honours_type_limit_and_context(client, clinic):
    batch = reconcile(client, QUERIES).json()
    assert batch == client.get("/reconcile", params={"queries": json.dumps(QUERIES)}).json()
    ids = {key: [each["id"] for each in answer["result"]] for key, answer in batch.items()}
    assert [(each["id"], each["match"]) for each in batch["plain"]["result"] if each["match"]] == [("warfarin", True)]
    assert len(ids["limited"]) == 1 and not batch["limited"]["result"][0]["match"]
    assert set(ids["typed"]) == {"warfarin", "paracetamol"}
    assert ids["both"] == ids["unknown"] == ids["empty"] == []
    assert not any(each["match"] for each in batch["number"]["result"])
    assert (ids["heart"][0], ids["brain"][0]) == ("mitral-stenosis", "ms")


@needs_shared
def test_replies_fit_the_schemas(client):
    jsonschema = pytest.importorskip("jsonschema", reason="needs the peers extra")
    from referencing import Registry
    from referencing.jsonschema import DRAFT7

    schemas = {p.stem: json.loads(p.read_text()) for p in (SHARED / "data/formats/reconciliation-api").glob("*.json")}
    resources = [(each["$id"].rstrip("#"), DRAFT7.create_resource(each)) for each in schemas.values() if "$id" in each]
    replies = {
        "manifest": client.get("/reconcile"),
        "reconciliation-result-batch": reconcile(client, QUERIES),
        "suggest-entities-response": client.get("/reconcile/suggest/entity?prefix=mi"),
        "suggest-types-response": client.get("/reconcile/suggest/type?prefix=D"),
        "suggest-properties-response": client.get("/reconcile/suggest/property?prefix=c"),
    }
    for name, reply in replies.items():
        assert reply.json().get("result", True)
        jsonschema.Draft7Validator(schemas[name], registry=Registry().with_resources(resources)).validate(reply.json())


def test_the_manifests_addresses_work_behind_a_token(connect, clinic):
    client = connect(clinic, token="a-token-of-enough-length")
    manifest = client.get("/reconcile", params={"key": client.app.state.policy.key}).json()
    assert "a-token" not in json.dumps(manifest)
    assert "Coumadin" in client.get(manifest["preview"]["url"].replace("{{id}}", "warfarin")).text
    suggest = manifest["suggest"]["entity"]
    found = client.get(f"{suggest['service_url']}{suggest['service_path']}&prefix=acetam").json()
    assert found["result"][0]["id"] == "paracetamol"


def test_only_openrefine_may_read_across_sites(connect, clinic):
    client = connect(clinic, origins=["https://Refine.example/"])
    for origin in "http://127.0.0.1:3333", "https://refine.example":
        answer = client.get("/reconcile", headers={"origin": origin, "sec-fetch-site": "cross-site"})
        assert answer.status_code == 200 and answer.headers["access-control-allow-origin"] == origin
    assert client.get("/reconcile", headers={"origin": "http://evil.example"}).status_code == 403
    assert client.get("/reconcile?callback=f").text.startswith("{")


def test_a_preview_is_never_markup(connect, linker):
    linker.add([{"id": "<i>", "name": "<script>x</script>{id}", "aliases": ["<img>"], "description": "</p>"}])
    page = connect(linker).get("/reconcile/preview", params={"id": "<i>"}).text
    assert "&lt;script&gt;x&lt;/script&gt;{id}" in page and not any(tag in page for tag in ("<script", "<img", "<i>"))


def test_bad_batches_are_refused(client):
    assert reconcile(client, [1]).status_code == client.post("/reconcile", json=QUERIES).status_code == 422
    assert reconcile(client, dict.fromkeys(range(1001), QUERIES["plain"])).status_code == 413


def test_a_third_party_client_matches_a_column(serve, clinic):
    reconciler = pytest.importorskip("reconciler", reason="needs the peers extra")
    import pandas

    server = serve(clinic.path, KNOWLINK_TOKEN="a-token-of-enough-length")
    assert urlsplit(server.reconcile).query.startswith("key=")
    column = pandas.Series(["Coumadin", "atrial fibrilation", "Acetaminophen"])
    matched = reconciler.reconcile(column, reconciliation_endpoint=server.reconcile)
    assert dict(zip(matched["input_value"], matched["id"], strict=True)) == {
        "Coumadin": "warfarin",
        "atrial fibrilation": "af",
        "Acetaminophen": "paracetamol",
    }
