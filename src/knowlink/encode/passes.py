"""Share texts out among an encoder's passes, and run one. A run is the places of some texts of one length."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from onnxruntime import InferenceSession

from knowlink.data.arrays import Array, expand

TOKENS_A_PASS = {"cpu": 384, "cuda": 32_768}

Run = list[int]


def runs_of(lengths: Iterable[int], most_tokens: int) -> list[Run]:
    """Group texts of one length, which need no padding and no mask. The largest runs come first."""
    by_length = defaultdict(list)
    for place, length in enumerate(lengths):
        if length:
            by_length[length].append(place)
    runs = [
        (length, members[first : first + size])
        for length, members in by_length.items()
        for size in [max(1, most_tokens // length)]
        for first in range(0, len(members), size)
    ]
    return [members for _, members in sorted(runs, key=lambda each: -each[0] * len(each[1]))]


def packed(runs: Iterable[Run], lengths: Sequence[int], most_tokens: int) -> list[list[Run]]:
    """Let consecutive runs share a pass while they fit."""
    passes: list[list[Run]] = []
    room = 0
    for run in runs:
        if (tokens := len(run) * lengths[run[0]]) > room:
            passes.append([])
            room = most_tokens
        passes[-1].append(run)
        room -= tokens
    return passes


def is_packed(session: InferenceSession) -> bool:
    """Say whether a graph reads several runs at once, as `packing.pack` has it."""
    return any(each.name == "runs" for each in session.get_inputs())


def run_pass(session: InferenceSession, inputs: Mapping[str, list[list[int]]], runs: list[Run]) -> list[Array]:
    """Return each run's states: (texts, tokens, width). `inputs` have a list of values for each text."""
    rows = {name: [texts[place] for place in chain(*runs)] for name, texts in inputs.items()}
    if not is_packed(session):
        return session.run(None, {name: np.array(each, np.int64) for name, each in rows.items()})
    shapes = np.array([(len(run), len(inputs["input_ids"][run[0]])) for run in runs], np.int64)
    counts, lengths = shapes.T
    feed = {name: np.fromiter(chain(*each), np.int64)[None] for name, each in rows.items()}
    feed |= {"runs": shapes, "positions": expand(np.zeros(counts.sum(), np.int64), lengths.repeat(counts))[1]}
    parts = np.split(session.run(None, feed)[0][0], (counts * lengths).cumsum()[:-1])
    return [states.reshape(*shape, -1) for shape, states in zip(shapes, parts, strict=True)]
