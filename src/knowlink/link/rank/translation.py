"""Let a new name in a language that calibration never saw be a translation of an indexed one.

Within one language, a name that means nearly the same but is spelled otherwise is mostly another entity's, and
calibration learns to answer NIL for it. In another language, that is how every known entity is named.
"""

import numpy as np

from knowlink.data.arrays import Array, Runs
from knowlink.data.documents import language
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import softmax
from knowlink.link.rank.shortlist import Signals
from knowlink.link.rank.stages import Batch, Outcomes
from knowlink.link.store.entries import NIL


def translation_signals(outcomes: Outcomes) -> Signals:
    """Describe each outcome. An encoder puts names that it cannot read close together, so the `crowd` counts too."""
    signals, sites, real = outcomes.signals, Runs(outcomes.site), outcomes.entity > NIL
    distance = np.log(1.01 - signals["cosine"].astype(float)) * real
    of_candidates = {
        "distance": distance,
        "crowd": (sites.sum(distance) / np.maximum(sites.sum(real * 1.0), 1))[sites.of],
        "other_number": np.maximum(signals["number_lost"], signals["number_added"]),
    } | {name: signals[name] for name in ("letters", "entity_labels", "type_clash")}
    return {name: values * real for name, values in of_candidates.items()} | {n: signals[n] for n in ("nil", "other")}


def with_translations(batch: Batch, model: Model, outcomes: Outcomes, chances: Array) -> Array:
    """For such a name, give each candidate the greater of its two chances, and NIL and OTHER the lesser."""
    if not (model.translation and model.languages and batch.views.encoder.manifest.size("name")):
        return chances
    tags = [site.reading.lang for site in batch.sites]
    unseen = {tag for tag in set(tags) if tag and language(tag) not in model.languages}
    if not unseen:
        return chances
    applies = np.array([tag in unseen for tag in tags])[outcomes.site] & (outcomes.signals["known_name"] == 0)
    translated = softmax(sites := Runs(outcomes.site), model.translation(translation_signals(outcomes)))
    either = np.where(outcomes.entity > NIL, np.maximum(chances, translated), np.minimum(chances, translated))
    return np.where(applies, either / sites.sum(either)[sites.of], chances)
