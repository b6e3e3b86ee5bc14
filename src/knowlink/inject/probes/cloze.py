"""Make factual questions from a user's knowledge base."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from knowlink.data.errors import InputError
from knowlink.formats.bear import OBJECT, SUBJECT, Question, checked_template
from knowlink.formats.tables import TEMPLATES, RowSource, rows_in
from knowlink.inject.knowledge import Knowledge, spoken

_OPTIONS = 25

logger = logging.getLogger(__name__)


def read_templates(source: RowSource | None) -> dict[str, list[str]]:
    """Read each relation's wordings: templates, or just the words between subject and answer."""
    templates = defaultdict(list)
    for (relation, wording), origin in rows_in(source, TEMPLATES):
        is_template = re.search(r"\[.*]|{.*}", wording)
        templates[relation].append(checked_template(wording, origin) if is_template else _between(wording))
    return templates


def questions(kb: Knowledge, templates: Mapping[str, list[str]], most: int) -> list[Question]:
    """Ask for a sample of the facts. The wrong options are other answers of the same relation."""
    rng = np.random.default_rng(0)
    # An entity whose name is only its id cannot be asked about in words.
    named = {id for id, entity in kb.items() if entity.name != id or not re.search(r"\d", id)}
    relations = {relation for entity in kb.values() for relation, _ in entity.relations}
    if templates and relations.isdisjoint(templates):
        raise InputError(f"no template is for a relation of the knowledge base, such as {min(relations, default='')!r}")
    wordings = {relation: templates.get(relation) or _own_wording(relation) for relation in relations}
    if unworded := sorted(relation for relation in relations if not wordings[relation]):
        logger.warning("not asked, for want of a template: %d of the relations, such as %s", len(unworded), unworded[0])
    facts = [
        (id, relation, other)
        for id in kb
        if id in named
        for relation, other in dict.fromkeys(kb[id].relations)
        if other in named and wordings[relation]
    ]
    distinct, truths = defaultdict(set), defaultdict(set)
    for id, relation, other in facts:
        distinct[relation].add(kb[other].name)
        truths[id, relation].update([kb[id].name.casefold(), kb[other].name.casefold()])
    answers = {relation: sorted(names) for relation, names in distinct.items()}
    made: list[Question] = []
    for id, relation, other in (facts[n] for n in rng.permutation(len(facts))):
        true, pool = truths[id, relation], answers[relation]
        drawn = (pool[n] for n in rng.choice(len(pool), min(len(pool), _OPTIONS + len(true)), replace=False))
        if wrong := [name for name in drawn if name.casefold() not in true][: _OPTIONS - 1]:
            made.append(Question(relation, wordings[relation], kb[id].name, [kb[other].name, *wrong], 0, (id, other)))
            if len(made) == most:
                break
    return made


def _own_wording(relation: str) -> list[str]:
    """Word a relation by its name, unless that is only an id."""
    return [_between(words)] if (words := spoken(relation)) else []


def _between(words: str) -> str:
    return f"{SUBJECT} {words} {OBJECT}."
