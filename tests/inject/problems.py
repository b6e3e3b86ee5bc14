"""A problem for each task, whose answer hangs on a name's kind: only knowledge gives that, unless it is `cued`."""

import random

import numpy as np
from helpers import doc, invented_names

from knowlink.graph.vectors import Vectors

KINDS = ["port", "thus"]
TASKS = ["classify", "ner", "typing", "relation", "qa"]
INJECTIONS = [None, "kbert", "ernie-thu", "sembert"]


class Problems:
    """No name is in two examples, so none can be learned by heart."""

    def __init__(self, land, folder):
        self.land, self.names = land, [name[:6] for name in invented_names(3000, seed=5)]
        self.names = list(dict.fromkeys(self.names))[:1200]
        self.kb = [{"id": f"e{n}", "name": name, "types": [KINDS[n % 2]]} for n, name in enumerate(self.names)]
        rng = np.random.default_rng(0)
        table = (
            rng.normal(size=(2, 8))[np.arange(len(self.kb)) % 2] + 0.1 * rng.normal(size=(len(self.kb), 8))
        ).astype("f4")
        Vectors([each["id"] for each in self.kb], table, ["r"], table[:1], table[:1], 2, np.empty(0, int)).write(folder)
        self.vectors = folder

    def knowledge(self, inject):
        given = {"kbert": {"kb": self.kb}, "ernie-thu": {"kb": self.kb, "vectors": self.vectors}}
        return {"inject": inject} | given.get(inject, {})

    def splits(self, task, cued=False):
        examples = [self.example(task, number, cued) for number in range(len(self.names) // 2)]
        return examples[:500], examples[500:]

    def example(self, task, number, cued):
        rng = random.Random(number)
        entities, nouns = rng.sample([2 * number, 2 * number + 1], 2), self.land.nouns
        entities = entities[: 2 if task in ("relation", "qa", "ner") else 1]
        kinds = [KINDS[n % 2] for n in entities]
        names = [f"[{kind if cued else self.names[n]}]" for n, kind in zip(entities, kinds, strict=True)]
        record = doc(
            f"{rng.choice(nouns)} took {' with '.join(names)} {' '.join(rng.sample(nouns, rng.randrange(3)))}."
        )
        spans = record.pop("mentions")
        roles = [span | {"role": kind} for span, kind in zip(spans, kinds, strict=True)]
        record["frames"] = [{"start": 9, "end": 13, "roles": [] if cued else roles}]
        if task == "qa":
            return record | {"question": "the", "frames_pair": [], "answers": [spans[kinds.index("port")]]}
        if task == "ner":
            return record | {"mentions": [span | {"type": kind} for span, kind in zip(spans, kinds, strict=True)]}
        if task == "classify":
            return record | {"label": kinds[0]}
        return record | {"mentions": spans} | ({"labels": kinds} if task == "typing" else {"label": kinds[0]})

    def sentences(self, count, seed):
        """Sentences for the task srl: each verb has the words before it as one role, and those after as another."""
        rng, records = random.Random(seed), []
        for _ in range(count):
            words, clauses = [], []
            for _ in range(rng.randint(1, 2)):
                before, after = (rng.sample(self.land.nouns, rng.randint(1, 2)) for _ in range(2))
                clauses.append((len(words), len(before), len(after)))
                words += [*before, rng.choice(self.land.verbs), *after, "and"]
            frames = []
            for first, before, after in clauses:
                own = ["B-ARG0", *["I-ARG0"] * (before - 1), "B-V", "B-ARG1", *["I-ARG1"] * (after - 1)]
                frames.append({"predicate": first + before, "tags": (["O"] * first + own + ["O"] * 9)[: len(words)]})
            records.append({"words": words, "frames": frames})
        return records
