import os
import shutil
import tempfile
from pathlib import Path

import pytest
from helpers import answers, doc, invented_names, run, write
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from ordeal import ordeal

import knowlink
from knowlink import Linker
from knowlink.link.store import edit

NAMES = invented_names(5)
TEXTS = {f"d{n}": f"Case {n}: quuxa and quuxb." for n in range(3)}
SPANS = [(8, 13), (18, 23)]


def test_kills_lose_no_acknowledged_edit(tmp_path):
    assert ordeal(tmp_path, 5)["acknowledged"] > 0


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize(
    ("command", "room"), [("add", 20_000), ("add", 200_000), ("compact", 20_000), ("index", 200_000)]
)
def test_a_full_disk_is_one_line_and_loses_nothing(linker, tmp_path, command, room):
    import resource

    kb = ["--kb", write(tmp_path / "kb.jsonl", [{"id": name, "name": name} for name in invented_names(600)])]
    options = {"add": kb, "compact": [], "index": [*kb, "--lang", "en", "--overwrite"]}[command]
    parts = set(linker.path.iterdir())
    result = run(
        command, linker.path, *options, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and str(linker.path) in result.stderr
    assert knowlink.check(linker.path, repair=False).is_sound and set(linker.path.iterdir()) == parts
    assert linker.info()["entities"] == 7 and answers(linker, "[Coumadin]") == ["warfarin"]


def test_edits_do_what_a_simple_model_does(build, monkeypatch):
    monkeypatch.setattr(edit, "TAIL_LIMIT", 6)
    monkeypatch.setattr(edit, "SEGMENT_LIMIT", 25)
    start = build([{"id": "anchor", "name": "anchor"}]).path
    names, spans = st.sampled_from(NAMES), st.tuples(st.sampled_from(list(TEXTS)), st.sampled_from(SPANS))

    class Edits(RuleBasedStateMachine):
        """The model: which entities there are, and each span's labels, the newest last."""

        def __init__(self):
            super().__init__()
            self.scratch = tempfile.TemporaryDirectory()
            self.linker = Linker.open(shutil.copytree(start, Path(self.scratch.name, "index"), copy_function=self.copy))
            self.entities, self.released, self.retired, self.labels = set(), set(), set(), {}

        @staticmethod
        def copy(source, target):
            return (shutil.copy if source.endswith(".sqlite") else os.link)(source, target)

        def teardown(self):
            self.linker.close()
            self.scratch.cleanup()

        @rule(name=names)
        def add(self, name):
            self.linker.add([{"id": name, "name": name}])
            self.released -= self.retired & {name}
            self.entities, self.retired = self.entities | {name}, self.retired - {name}

        @rule(release=st.sets(names))
        def update(self, release):
            self.linker.update([{"id": name, "name": name} for name in ["anchor", *sorted(release)]])
            self.retired = (self.retired | self.released) - release
            self.entities, self.released = (self.entities | release) - self.retired, self.released | release

        @rule(span=spans, data=st.data())
        def label(self, span, data):
            entity = data.draw(st.sampled_from([None, *sorted(self.entities)]))
            self.linker.label(doc(TEXTS[span[0]], id=span[0]), *span[1], entity)
            self.labels.setdefault(span, []).append(entity)

        @precondition(lambda self: self.labels)
        @rule(data=st.data())
        def unlabel(self, data):
            span = data.draw(st.sampled_from(sorted(self.labels)))
            self.linker.unlabel(doc(TEXTS[span[0]], id=span[0]), *span[1])
            self.labels[span].pop()
            self.labels = {key: stack for key, stack in self.labels.items() if stack}

        @precondition(lambda self: self.labels)
        @rule(data=st.data())
        def remove_document(self, data):
            id, _ = data.draw(st.sampled_from(sorted(self.labels)))
            self.linker.remove(documents=id)
            self.labels = {span: stack for span, stack in self.labels.items() if span[0] != id}

        @precondition(lambda self: self.entities)
        @rule(data=st.data())
        def remove_entity(self, data):
            self.linker.remove(name := data.draw(st.sampled_from(sorted(self.entities))))
            self.entities, self.released = self.entities - {name}, self.released - {name}
            self.labels = {
                span: [e for e in stack if e != name] for span, stack in self.labels.items() if stack[-1] != name
            }

        @rule()
        def compact(self):
            self.linker.compact()

        @invariant()
        def answers_follow(self):
            rows = self.linker.nearest("anything", count=50)
            assert (
                {each.entity for each in rows}
                == {each.id for each in self.linker.entities()}
                == {"anchor", *self.entities}
            )
            given = [
                {"id": id, "text": text, "mentions": [{"start": a, "end": b} for a, b in SPANS]}
                for id, text in TEXTS.items()
            ]
            pins = {
                (d.id, (m.start, m.end)): m.entity
                for d in self.linker.link_many(given)
                for m in d.mentions
                if m.probability == 1
            }
            assert pins == {span: stack[-1] for span, stack in self.labels.items() if stack[-1] not in self.retired}

    run_state_machine_as_test(
        Edits, settings=settings(max_examples=int(os.environ.get("EXAMPLES", 10)), stateful_step_count=25)
    )
