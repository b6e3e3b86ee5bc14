"""Each metric is a ratio of two sums over the examples, so that it can be added up and given an interval."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from typing import Any

# An example's numerator and denominator for each metric.
Tally = dict[str, tuple[float, float]]

_BY_LABEL = "by_label/"
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def f1(gold: Set[Any], found: Set[Any]) -> tuple[float, float]:
    """Count towards micro-averaged F1."""
    return 2 * len(gold & found), len(gold) + len(found)


def overlap(gold: Set[tuple[Any, ...]], found: Set[tuple[Any, ...]]) -> Tally:
    """Compare two sets of answers, each of which ends in its label."""
    right = gold & found
    hits, totals = Counter(each[-1] for each in right), Counter(each[-1] for each in (*gold, *found))
    overall: Tally = {"f1": f1(gold, found), "precision": (len(right), len(found)), "recall": (len(right), len(gold))}
    return overall | {_BY_LABEL + label: (2 * hits[label], total) for label, total in totals.items()}


def squad(gold: Sequence[str], found: str) -> Tally:
    """Score an answer against the best of several, as SQuAD does. No answer is the empty text."""
    answer, truths = _squad_words(found), [words for each in gold if (words := _squad_words(each))] or [[]]
    shared = (
        2 * (Counter(each) & Counter(answer)).total() / len(each + answer) if each + answer else 1 for each in truths
    )
    return {"f1": (max(shared), 1), "exact_match": (answer in truths, 1)}


def figures(tallies: Iterable[Tally]) -> dict[str, Any]:
    """Add tallies up, as percentages."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for tally in tallies:
        for name, (numerator, denominator) in tally.items():
            sums[name][0] += numerator
            sums[name][1] += denominator
    shares = {name: 100 * numerator / (denominator or 1) for name, (numerator, denominator) in sums.items()}
    labels = {name.removeprefix(_BY_LABEL): shares.pop(name) for name in sorted(sums) if name.startswith(_BY_LABEL)}
    shares |= {"macro_f1": sum(labels.values()) / len(labels)} if labels else {}
    return _rounded(shares) | ({"by_label": _rounded(labels)} if labels else {})


def _rounded(shares: dict[str, float]) -> dict[str, Any]:
    return {name: round(share, 2) for name, share in shares.items()}


def _squad_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()
