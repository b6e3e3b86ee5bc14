import gzip
import json
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from helpers import EXAMPLES, answers, doc, invented_names, run, write

from knowlink import InputError, Linker, read_documents

TOKEN = "a-token-of-enough-length"
NOTES = [document.to_dict() for document in read_documents(EXAMPLES / "notes.jsonl")]
SMOKER = doc("Years of smoking left him with [COLD], so he needs oxygen.")
SPAN = {"document": SMOKER, "start": 31, "end": 35}


def entities(client, document, **options):
    return [each["entity"] for each in client.post("/link", json=document, params=options).json()["mentions"]]


@pytest.mark.parametrize("options", [{}, {"detect": True}, {"candidates": 2}, {"exhaustive": True}])
def test_answers_are_the_librarys(client, linker, options):
    expected = [linker.link(note, **options).to_dict() for note in NOTES]
    assert client.post("/link", json=NOTES, params=options).json() == expected
    assert client.post("/link", json=NOTES[0], params=options).json() == expected[0]


def test_a_text_needs_no_id_and_its_other_keys_pass_through(client):
    linked = client.post("/link", json={"text": "He takes Coumadin.", "ward": 7}).json()
    assert (linked["ward"], linked["mentions"][0]["entity"]) == (7, "warfarin")
    assert entities(client, doc("[MS]"), type="drug") != entities(client, doc("[MS]"))


def test_labelled_text_is_quoted_only_on_request(client):
    for ask in (
        lambda **p: client.post("/link", json=NOTES[1], params=p),
        lambda **p: client.get("/entities/ms", params=p),
    ):
        assert "brain scan" not in ask().text and "Numb legs" not in ask().text
        assert "brain scan" in ask(snippets=True).text or "Numb legs" in ask(snippets=True).text


def test_edits_show_in_the_next_request_from_whichever_process(client, linker, tmp_path):
    assert entities(client, SMOKER) == ["cold"]
    assert client.post("/label", json=SPAN | {"entity": "copd"}).json()["labels"] == 1
    assert entities(client, SMOKER) == ["copd"]
    client.post("/unlabel", json=SPAN).raise_for_status()
    assert entities(client, SMOKER) == ["cold"]

    run("add", linker.path, "--kb", write(tmp_path / "kb.jsonl", [{"id": "a/b c", "name": "gout"}]), check=True)
    assert entities(client, doc("[gout]")) == ["a/b c"]
    assert client.get("/entities/a%2Fb%20c").json() == {"entity": {"id": "a/b c", "name": "gout"}, "mentions": []}
    client.post("/remove", json={"entities": ["a/b c"]}).raise_for_status()
    assert client.get("/entities/a%2Fb%20c").status_code == 404
    client.post("/add", json={"documents": [doc("He has [gout].", "G")]}).raise_for_status()
    assert answers(linker, "[gout]") == ["G"]


def test_a_mistyped_id_makes_no_entity_and_a_stale_undo_takes_no_label(client, linker):
    assert client.post("/label", json=SPAN | {"entity": "NIL"}).status_code == 404
    for entity in "copd", None:
        client.post("/label", json=SPAN | {"entity": entity})
    assert client.post("/unlabel", json=SPAN | {"entity": "copd"}).status_code == 409
    assert client.post("/unlabel", json=SPAN | {"entity": None}).status_code == 200
    assert entities(client, SMOKER) == ["copd"]


def test_the_review_keeps_marked_spans_and_finds_a_free_id(client):
    other = doc("He takes [Coumadin] for a flutter.", id="note-1")
    other["id"] = client.post("/review/link", json=other).json()["id"]
    client.post("/label", json={"document": other, "start": 24, "end": 31, "entity": "af"}).raise_for_status()
    mentions = client.post("/review/links", json=[other]).json()["mentions"]
    assert [each["entity"] for each in mentions] == ["warfarin", "af"]


def test_creating_never_replaces(client, linker):
    assert client.post("/entities", json={"id": "ms", "name": "manuscript"}).status_code == 409
    assert linker.entities("ms")[0].name == "multiple sclerosis"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/link", b"{", "not the JSON"),
        ("/link", b"[" * 100_000, "not the JSON"),
        ("/link", b'{"text": "\xff"}', "not the JSON"),
        ("/link", b'{"text": "\\ud800"}', "not the JSON"),
        ("/link", b'[{"text": "a"}, {"text": "a", "mentions": [{"start": 0, "end": 9}]}]', "[1]: "),
        ("/link", b'{"text": "a", "lang": "de"}', "English only"),
        ("/link?type=planet", b'{"text": "a"}', "no entity has the type"),
        ("/link?types=drug", b'{"text": "a"}', "no option 'types'"),
        ("/link", b'{"texts": ["a"]}', 'needs "text"'),
        ("/link?candidates=0", b'{"text": "a"}', "candidates: "),
        ("/label", json.dumps(SPAN).encode(), "entity"),
        ("/unlabel", json.dumps(SPAN).encode(), "no label from 31 to 35"),
        ("/remove", b'{"entity": ["ms"]}', "unknown field"),
        ("/review/read?name=x.jsonl", b'{"id": "a", "text": "a"}\n{', "x.jsonl:2"),
    ],
    ids=range(14),
)
def test_bad_requests_are_told_why(connect, clinic, path, body, cause):
    answer = connect(clinic).post(path, content=body)
    assert answer.status_code == 422 and cause in answer.json()["error"]


def test_labels_export_as_a_corpus(client, tmp_path):
    client.post("/label", json=SPAN | {"entity": "copd"})
    (tmp_path / "labels.jsonl").write_bytes(client.get("/labels").content)
    *corpus, last = (document.to_dict() for document in read_documents(tmp_path / "labels.jsonl"))
    assert corpus == [document.to_dict() for document in read_documents(EXAMPLES / "labelled.jsonl")]
    assert (last["complete"], last["mentions"]) == (False, [{"start": 31, "end": 35, "entity": "copd"}])
    assert '31,35,"COLD","copd","chronic obstructive pulmonary disease"' in client.get("/labels?format=csv").text


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example:8000"},
        {"host": "localhost.evil.example"},
        {"host": "192.0.2.7"},
        {"origin": "http://evil.example"},
        {"origin": "null"},
        {"origin": "http://localhost:3333"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"},
        {"sec-fetch-site": "same-site"},
    ],
    ids=str,
)
def test_other_names_and_sites_cannot_write(connect, clinic, headers):
    client = connect(clinic)
    assert client.post("/remove", json={"entities": ["nothing"]}, headers=headers).status_code == 403
    own = {"origin": "http://localhost:8000", "sec-fetch-site": "same-origin"}
    assert client.post("/remove", json={"entities": ["nothing"]}, headers=own).status_code == 422


def test_a_token_guards_all_that_comes_from_the_index(connect, clinic):
    client = connect(clinic, token=TOKEN)
    key = client.app.state.policy.key
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods.keys() if path != "/health" else ():
            assert client.request(method, path, headers={"authorization": f"Bearer {key}"}).status_code == 401
            opened = client.request(method, path, params={"key": key}).status_code != 401
            assert opened == path.startswith("/reconcile")
    assert client.get("/info", headers={"authorization": f"Bearer {TOKEN}"}).json()["entities"] == 7
    assert client.get("/health").json()["status"] == "ok"
    with pytest.raises(InputError, match="at least 16"):
        connect(clinic, token="secret")


@pytest.mark.parametrize("option", [["--host", "0.0.0.0"], ["--allow-host", "links.example"]])
def test_other_addresses_demand_a_token(clinic, connect, option):
    assert "set KNOWLINK_TOKEN" in run("serve", clinic.path, *option, timeout=60).stderr


def test_read_only_refuses_every_edit(connect, linker):
    client, before = connect(linker, read_only=True), linker.generation
    edits = {"/label": SPAN | {"entity": None}, "/unlabel": SPAN, "/add": {}, "/remove": {"entities": ["ms"]}}
    for path, body in (edits | {"/entities": {"id": "G", "name": "gout"}}).items():
        assert client.post(path, json=body).status_code == 403
    assert linker.generation == before and entities(client, SMOKER) == ["cold"]


def test_oversized_requests_get_413(connect, clinic):
    client = connect(clinic, max_mb=1)
    assert client.post("/link", content=b" " * (2**20 + 1)).status_code == 413
    assert client.post("/link", content=iter([b" " * 2**19] * 3)).status_code == 413
    assert client.post("/review/read?name=a.txt.gz", content=gzip.compress(b"a" * 2**21)).status_code == 413
    many = {"text": "MS", "mentions": [{"start": 0, "end": 2}] * 60_000}
    assert connect(clinic).post("/link?candidates=100", json=many).status_code == 413


def test_overload_gets_503_while_health_still_answers(client, linker, monkeypatch):
    monkeypatch.setattr("knowlink.serve.guards.MOST_REQUESTS", 1)
    entered, released, info = threading.Event(), threading.Event(), linker.info
    monkeypatch.setattr(linker, "info", lambda: (entered.set(), released.wait(30), info())[-1])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.get, "/info")
        entered.wait(30)
        refused, health = client.post("/link", json=SMOKER), client.get("/health")
        released.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert health.status_code == slow.result().status_code == client.post("/link", json=SMOKER).status_code == 200


@pytest.mark.parametrize("helper", ["none", "alive", "killed"])
def test_requests_at_once_get_their_own_answers_and_errors(connect, linker, helper):
    before = set(psutil.Process().children())
    client = connect(linker, workers=1 if helper == "none" else 2)
    started = set(psutil.Process().children()) - before
    assert len(started) == (helper != "none")
    if helper == "killed":
        started.pop().kill()
    linker.label(NOTES[1], 4, 6, "af")
    documents = [NOTES[n % 3] | {"id": str(n), "lang": "de" if n % 7 == 0 else "en"} for n in range(60)]
    with client, ThreadPoolExecutor(20) as pool:
        replies = pool.map(
            lambda d: client.post("/link", json=d, params={"candidates": 1 + int(d["id"]) % 2}), documents
        )
    for number, (document, reply) in enumerate(zip(documents, replies, strict=True)):
        if document["lang"] == "de":
            assert f"document '{number}'" in reply.json()["error"]
        else:
            assert reply.json() == linker.link(document, candidates=1 + number % 2).to_dict()


def test_a_fault_is_logged_without_its_message(client, linker, monkeypatch, caplog):
    monkeypatch.setattr(linker, "link_many", lambda documents, **_: int(documents[0].text))
    with caplog.at_level(logging.INFO):
        assert client.post("/link", json=SMOKER).status_code == 500
    assert "ValueError" in caplog.text and "smoking" not in caplog.text


def test_the_log_holds_no_text(serve, linker):
    server = serve(linker.path)
    with httpx.Client(base_url=server.url) as client:
        client.post("/link", json=doc("[Quixotic] patient", lang="de"))
        client.post("/label", json={"document": doc("Quixotic"), "start": 0, "end": 8, "entity": "ms"})
        client.post("/add", json={"documents": [doc("A [Quixotic]", "http://quixotic.example/ms")]})
        client.post("/review/read?name=quixotic.pubtator", content="1|t|Quixotic\n1|a|b\n1\t0\t3\tabsent\tT\tx\n")
        for path in (
            "/entities?q=Quixotic",
            "/entities/Quixotic",
            "/Quixotic",
            '/reconcile?queries={"a":{"query":"Quixotic"}}',
        ):
            client.get(path)
    server.process.terminate()
    server.process.wait()
    assert "GET /reconcile 200" in server.log.read_text() and "quixotic" not in server.log.read_text().lower()


def test_acknowledged_edits_survive_a_kill(serve, linker):
    server, acknowledged = serve(linker.path, "--workers", "2"), []
    (helper,) = psutil.Process(server.process.pid).children()

    def label(name):
        body = {"document": doc(f"About {name}."), "start": 6, "end": 14, "entity": "af"}
        httpx.post(f"{server.url}/label", json=body).raise_for_status()
        acknowledged.append(name)
        if len(acknowledged) >= 25:
            server.kill()

    with ThreadPoolExecutor(4) as pool:
        for name in invented_names(60):
            pool.submit(label, name)
    with Linker.open(linker.path) as reopened:
        assert 25 <= len(acknowledged) < 60
        assert all(reopened.labels(f"About {name}.") for name in acknowledged)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs([helper], 3)[1])


def test_schemathesis_finds_no_server_error(serve, linker, tmp_path):
    pytest.importorskip("schemathesis", reason="needs the peers extra")
    server = serve(linker.path)
    options = (
        "--checks not_a_server_error,response_schema_conformance --max-examples 8 --seed 1 --phases examples,fuzzing"
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
