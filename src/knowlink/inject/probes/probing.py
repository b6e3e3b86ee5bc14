"""Probe an encoder for facts and for word similarity, with what it was trained on scored apart."""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
import torch
from scipy.stats import spearmanr
from torch.nn import functional

from knowlink.data import progress, taught
from knowlink.data.arrays import Array, offsets
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.encode.export import model_folder
from knowlink.formats import EntitySource, entities_in
from knowlink.formats.bear import Question, read_questions
from knowlink.formats.files import PathLike
from knowlink.formats.tables import PAIRS, SIMILARITIES, TRIPLES, Row, RowSource, rows_in
from knowlink.inject.examples import Draft, Layout
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.models.encoder import KnowledgeEncoder, from_pretrained
from knowlink.inject.probes import cloze
from knowlink.inject.probes.facts import Scoring, recall
from knowlink.inject.texts import Text
from knowlink.link.editing import named
from knowlink.link.pipeline import batched
from knowlink.train.devices import best_device
from knowlink.train.tower import pool

_TERMS_AT_ONCE = 512


def probe(
    encoder: PathLike,
    *,
    facts: PathLike | None = None,
    kb: EntitySource | None = None,
    similarity: RowSource | None = None,
    templates: RowSource | None = None,
    trained_pairs: RowSource | None = None,
    trained_triples: RowSource | None = None,
    scoring: Scoring = "masked",
    limit: int = 10_000,
) -> dict[str, Any]:
    """Return the figures of each probe that is given, for `all` its items, the `trained` ones and the `unseen`.

    Args:
        encoder: A result of `pretrain`, which records what it was trained on, or any Hugging Face encoder.
        facts: A folder of questions in BEAR's format.
        kb: A knowledge base, whose relations are made into questions.
        similarity: Rows of two words and how similar people find them.
        templates: Rows of a relation of `kb` and its wording. By default that is the relation's own name.
        trained_pairs: Rows of two words that count as trained on, besides those that the encoder records.
        trained_triples: The same for facts, as rows of head, relation and tail, by id or by name.
        scoring: `masked` hides the answer's pieces at once. `pll`, BEAR's own, hides each piece of the statement in
            turn, and is about fifty times as slow.
        limit: The most questions of each kind; of more, a fixed random sample is asked.
    """
    if facts is None and kb is None and similarity is None:
        raise InputError("nothing to probe: give facts, a knowledge base or word similarities")
    if scoring not in get_args(Scoring) or limit < 1:
        raise InputError(f"scoring must be one of {', '.join(get_args(Scoring))}, and the limit at least 1")
    if templates is not None and kb is None:
        raise InputError("templates are for the questions of a knowledge base; give one")
    asked = {}
    if facts is not None:
        every = list(read_questions(facts))
        asked["facts"] = [every[n] for n in np.sort(np.random.default_rng(0).permutation(len(every))[:limit])]
    if kb is not None:
        asked["kb"] = cloze.questions(Knowledge(entities_in(kb)), cloze.read_templates(templates), limit)
    for name, source in {"facts": facts, "kb": kb}.items():
        if asked.get(name) == []:
            raise InputError(
                "no question can be asked: a fact needs named ends, and a worded relation with other answers",
                named(source),
            )
    pairs = list(rows_in(similarity, SIMILARITIES))
    judged = np.array([row.number(2) for row in pairs])
    known = np.concatenate(
        [
            taught.read(model_folder(encoder)),
            taught.keys("pair", ((row.cells[0], row.cells[1]) for row in rows_in(trained_pairs, PAIRS))),
            taught.keys("fact", ((row.cells[0], row.cells[2]) for row in rows_in(trained_triples, TRIPLES))),
        ]
    )
    model = from_pretrained(encoder).to(best_device())
    if asked and not model.has_head:
        raise KnowlinkError(
            f"{encoder}: it has no masked-word head, so it cannot be asked facts; `pretrain` gives it one"
        )
    with torch.inference_mode():
        figures = {name: _recall(model, questions, scoring, known) for name, questions in asked.items()}
        return figures | ({"similarity": _similarity(model, pairs, judged, known)} if pairs else {})


def _recall(model: KnowledgeEncoder, questions: Sequence[Question], scoring: Scoring, known: Array) -> dict[str, Any]:
    right, chance = recall(model, questions, scoring), np.array([1 / len(each.options) for each in questions])
    names = [(each.subject, each.options[each.answer]) for each in questions]
    trained = np.isin(taught.keys("fact", names), known) | np.isin(taught.keys("pair", names), known)
    trained |= np.isin(taught.keys("fact", (each.ids for each in questions)), known) & [
        all(each.ids) for each in questions
    ]

    def figures(rows: Array) -> dict[str, Any]:
        means = {"accuracy": right[rows], "chance": chance[rows]}
        return {"count": int(rows.sum())} | {
            name: round(100 * float(each.mean()), 2) if rows.any() else None for name, each in means.items()
        }

    relations = np.array([each.relation for each in questions])
    return _apart(figures, trained) | {
        "by_relation": {str(name): figures(relations == name) for name in np.unique(relations)}
    }


def _similarity(model: KnowledgeEncoder, pairs: Sequence[Row], judged: Array, known: Array) -> dict[str, Any]:
    """Correlate people's scores with the cosine of two words, each encoded alone and averaged over its tokens."""
    terms = [term for row in pairs for term in row.cells[:2]]
    distinct, which = np.unique(terms, return_inverse=True)
    layout, parts = Layout(model.tokenizer, model.positions), []
    tracked = progress.tracked(distinct.tolist(), "Encoding words", len(distinct))
    for batch in batched(tracked, lambda _: 1, _TERMS_AT_ONCE):
        examples = layout.examples([Draft([Text(term)]) for term in batch], np.random.default_rng(0))
        lengths = np.array([len(each) for each in examples])
        parts.append(pool(model.encode(examples), offsets(lengths)[:-1], lengths))
    vectors = torch.cat(parts)[which]
    cosines = functional.cosine_similarity(vectors[0::2], vectors[1::2]).cpu().numpy()

    def figures(rows: Array) -> dict[str, Any]:
        defined = rows.sum() > 2 and np.ptp(cosines[rows]) and np.ptp(judged[rows])
        return {
            "count": int(rows.sum()),
            "spearman": round(float(spearmanr(cosines[rows], judged[rows])[0]), 4) if defined else None,
        }

    return _apart(figures, np.isin(taught.keys("pair", zip(terms[0::2], terms[1::2], strict=True)), known))


def _apart(figures: Callable[[Array], dict[str, Any]], trained: Array) -> dict[str, Any]:
    return {"all": figures(np.ones_like(trained)), "trained": figures(trained), "unseen": figures(~trained)}
