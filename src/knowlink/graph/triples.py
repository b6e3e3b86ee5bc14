"""A knowledge graph, as numbered triples."""

from collections.abc import Iterable, Iterator

import numpy as np

from knowlink.data.arrays import Array, matching
from knowlink.data.entities import Entity

Triple = tuple[str, ...]

TYPE_RELATION, TYPE_PREFIX = "has type", "type:"


def triples_of(entities: Iterable[Entity]) -> Iterator[Triple]:
    """List a knowledge base's relations. An entity that has none is tied to its types."""
    for entity in entities:
        links = entity.relations or [(TYPE_RELATION, TYPE_PREFIX + kind) for kind in entity.types]
        yield from ((entity.id, relation, other) for relation, other in links)


class Graph:
    """Distinct triples, as rows of (head, relation, tail) that index `entities` and `relations`."""

    def __init__(self, triples: Iterable[Triple]) -> None:
        entities: dict[str, int] = {}
        relations: dict[str, int] = {}
        self.entities, self.relations = entities, relations
        self.rows = _distinct(
            (
                entities.setdefault(head, len(entities)),
                relations.setdefault(relation, len(relations)),
                entities.setdefault(tail, len(entities)),
            )
            for head, relation, tail in triples
        )

    def numbered(self, triples: Iterable[Triple]) -> tuple[Array, int]:
        """Number other triples, and count those that name something which the graph lacks."""
        distinct = set(triples)
        rows = ((self.entities.get(h, -1), self.relations.get(r, -1), self.entities.get(t, -1)) for h, r, t in distinct)
        known = _distinct(row for row in rows if -1 not in row)
        return known, len(distinct) - len(known)

    def holds(self, rows: Array) -> Array:
        """Say which of some numbered triples are the graph's own."""
        numbers = np.unique(np.concatenate([rows, self.rows]), axis=0, return_inverse=True)[1]
        return np.isin(numbers[: len(rows)], numbers[len(rows) :])

    def both_ways(self, rows: Array) -> Array:
        """Follow the rows with their inverses, whose relations are numbered after the graph's own."""
        return np.concatenate([rows, rows[:, ::-1] + np.array([0, len(self.relations), 0])])


class Answers:
    """Finds the tails that some rows give for a head and a relation."""

    def __init__(self, rows: Array) -> None:
        order = np.argsort(questions := _questions(rows), kind="stable")
        self._questions, self._tails = questions[order], rows[order, 2]

    def of(self, rows: Array) -> tuple[Array, Array]:
        """List the tails known for each row's head and relation, as (the row's index, the tail)."""
        owners, places = matching(self._questions, _questions(rows))
        return owners, self._tails[places]


class Askers:
    """Finds the heads and relations that have a given tail. From this side, a hub with many answers costs nothing."""

    def __init__(self, rows: Array) -> None:
        order = np.argsort(rows[:, 2], kind="stable")
        self._tails, self._questions = rows[order, 2], _questions(rows)[order]

    def answered(self, rows: Array, tails: Array) -> tuple[Array, Array]:
        """List where one of `tails` is known for a row's head and relation, as (the row's index, the tail's)."""
        columns, places = matching(self._tails, tails)
        order = np.argsort(questions := _questions(rows))
        known, asking = matching(questions[order], self._questions[places])
        return order[asking], columns[known]


def _questions(rows: Array) -> Array:
    return rows[:, 0] << 32 | rows[:, 1]


def _distinct(rows: Iterable[tuple[int, int, int]]) -> Array:
    return np.unique(np.fromiter(rows, (np.int64, 3)), axis=0)
