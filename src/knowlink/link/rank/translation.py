"""Let a new name in a language that calibration never saw be a translation of an indexed one.

Within one language, a name that means nearly the same but is spelled otherwise is mostly another entity's, and
calibration learns to answer NIL for it. In another language, that is how every known entity is named.
"""

import unicodedata

import numpy as np

from knowlink.data.arrays import Array, Runs
from knowlink.data.documents import language
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import softmax
from knowlink.link.rank.shortlist import Signals
from knowlink.link.rank.stages import CANDIDATES, Batch, Outcomes
from knowlink.link.store.entries import NIL
from knowlink.link.text.sites import Site

# The codes for no language in particular.
UNSTATED = frozenset({"", "mul", "und", "mis", "zxx", "xx"})
# In a small index, each candidate that is lacking counts as an unrelated name.
_UNRELATED = np.log(0.5)


def scripts_of(text: str) -> set[str]:
    """Name the scripts of a text's letters, as the first words of their Unicode names."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha()}


def _is_foreign(site: Site, model: Model) -> bool:
    """Go by the language if its code is of the corpus's kind, as `ita` beside `it` is not; otherwise by the script."""
    code = language(site.reading.lang or "")
    if code not in UNSTATED and len(code) in map(len, model.languages):
        return code not in model.languages
    return bool(model.scripts and (scripts := scripts_of(site.surface)) and scripts.isdisjoint(model.scripts))


def translation_signals(outcomes: Outcomes) -> Signals:
    """Describe each outcome. An encoder puts names that it cannot read close together, so the `crowd` counts too."""
    signals, sites, real = outcomes.signals, Runs(outcomes.site), outcomes.entity > NIL
    distance = np.log(1.01 - signals["cosine"].astype(float)) * real
    lacking = np.maximum(CANDIDATES - (found := sites.sum(real * 1.0)), 0)
    of_candidates = {
        "distance": distance,
        "crowd": ((sites.sum(distance) + lacking * _UNRELATED) / (found + lacking))[sites.of],
        "other_number": np.maximum(signals["number_lost"], signals["number_added"]),
    } | {name: signals[name] for name in ("letters", "entity_labels", "type_clash")}
    return {name: values * real for name, values in of_candidates.items()} | {n: signals[n] for n in ("nil", "other")}


def with_translations(batch: Batch, model: Model, outcomes: Outcomes, chances: Array) -> Array:
    """For such a name, give each candidate the greater of its two chances, and NIL and OTHER the lesser."""
    manifest = batch.views.encoder.manifest
    if not (model.translation and manifest.size("name")) or manifest.english_only:
        return chances
    new = outcomes.signals["known_name"] == 0
    foreign = [place for place in np.unique(outcomes.site[new]) if _is_foreign(batch.sites[place], model)]
    if not (applies := new & np.isin(outcomes.site, foreign)).any():
        return chances
    translated = softmax(sites := Runs(outcomes.site), model.translation(translation_signals(outcomes)))
    either = np.where(outcomes.entity > NIL, np.maximum(chances, translated), np.minimum(chances, translated))
    return np.where(applies, either / sites.sum(either)[sites.of], chances)
