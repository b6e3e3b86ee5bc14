import json

import pytest
from helpers import SHARED, needs_shared

PATH = SHARED / "cases/linking.jsonl"
CASES = [json.loads(line) for line in PATH.read_text("utf-8").splitlines()] if PATH.exists() else [{"id": "absent"}]


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(build, case):
    linker = build(case["kb"], case["corpus"], encoder=None)
    linked = list(linker.link_many(case["input"], detect=case["detect"]))
    answers = {(d.id, m.start, m.end): m.entity for d in linked for m in d.mentions}
    expected = {(row["document"], row["start"], row["end"]): row["entity"] for row in case["expect"]}
    assert {key: answers.get(key, "no mention") for key in expected} == expected
    forbidden = {(row["document"], row["entity"]) for row in case.get("forbid", [])}
    assert not forbidden & {(key[0], entity) for key, entity in answers.items()}
    assert linked == [linker.link(document, detect=case["detect"]) for document in case["input"]]
