"""Share texts out among an encoder's passes."""

from collections import defaultdict
from collections.abc import Iterable

TOKENS_A_PASS = {"cpu": 384, "cuda": 32_768}


def passes_of(lengths: Iterable[int], tokens_a_pass: int) -> list[list[int]]:
    """Group the places of texts of one length, which need no padding and no mask. The largest groups come first."""
    by_length = defaultdict(list)
    for place, length in enumerate(lengths):
        if length:
            by_length[length].append(place)
    passes = [
        (length, members[first : first + size])
        for length, members in by_length.items()
        for size in [max(1, tokens_a_pass // length)]
        for first in range(0, len(members), size)
    ]
    return [members for _, members in sorted(passes, key=lambda each: -each[0] * len(each[1]))]
