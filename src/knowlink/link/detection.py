"""Find a text's mentions: its known names that are no accident, and what a trained detector adds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array
from knowlink.encode.encoder import Encoder
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import Network, sigmoid
from knowlink.link.rank.shortlist import Signals
from knowlink.link.store.entries import NIL, Kind
from knowlink.link.store.layout import spellings
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.tagging import Span, prior_blend, propose
from knowlink.link.text.matching import find_names, form
from knowlink.link.text.names import Name, read_name, read_word
from knowlink.link.text.sites import Reading

# Log-odds that hold until a corpus says otherwise: a known name is a mention, unless it looks like an accident.
_PRIOR_ODDS = {
    "marked": 1.2,
    "unmarked": -1.0,
    "marked_share": 0.0,
    "sighted": 0.0,
    "labelled": 0.0,
    "entity_labelled": 0.0,
    "preferred": 0.0,
    "acronym": 0.0,
    "acronym_as_word": -7.0,
    "word_as_acronym": -0.5,
    "capital_lost": -0.3,
    "inflected": -0.5,
    "interrupted": -4.0,
    "fragment": -5.0,
    "three_letters": -0.5,
    "words": 0.5,
    "defined": 0.0,
    "type_odds": 1.0,
}
_PRIOR_BIAS = 2.5
_ACCEPTED = 0.45
_LONGEST_ACRONYM = 5
_INTERRUPTIONS = frozenset(",()[]")


def prior_detector() -> Network:
    """Return the detector that fitting starts from, which is logistic regression."""
    return Network.logistic(_PRIOR_ODDS, _PRIOR_BIAS)


class Matches(NamedTuple):
    """The spans of some readings that match a visible name, sorted by reading, with each one's signals and types."""

    reading: Array
    spans: list[Span]
    signals: Signals
    types: list[frozenset[str]]

    def with_type_odds(self, odds: dict[str, float]) -> Signals:
        """Add the signal of the best of each span's types; a span without one goes by the key ""."""
        best = {types: max(odds.get(kind, odds.get("", 0)) for kind in types or [""]) for types in set(self.types)}
        return self.signals | {"type_odds": np.array([best[types] for types in self.types])}

    def odds(self, model: Model, readings: int) -> list[dict[Span, float]]:
        """Return, for each reading, the log-odds that each of its spans is a mention."""
        found: list[dict[Span, float]] = [{} for _ in range(readings)]
        scores = model.detector(self.with_type_odds(model.type_odds))
        for reading, span, odds in zip(self.reading.tolist(), self.spans, scores.tolist(), strict=True):
            found[reading][span] = odds
        return found


def match(snapshot: Snapshot, readings: Sequence[Reading]) -> Matches:
    """Find the names in some texts, and describe each occurrence."""
    tries = [segment.keys for segment in snapshot.segments]
    found = [(place, span) for place, reading in enumerate(readings) for span in find_names(reading.text, tries)]
    surfaces: dict[str, int] = {}
    texts = [readings[place].text[start:end] for place, (start, end) in found]
    surface = np.array([surfaces.setdefault(text, len(surfaces)) for text in texts], np.int64)
    names = [read_name(text) for text in surfaces]
    signals, types = _row_signals(snapshot, names)
    signals |= _sighting_signals(snapshot, names)
    alive = np.flatnonzero(signals["alive"][surface])
    signals = {name: values[surface[alive]] for name, values in signals.items()}
    signals["defined"] = np.array([texts[n] in readings[found[n][0]].abbreviations.definitions for n in alive], bool)
    reading = np.array([found[n][0] for n in alive], np.int64)
    return Matches(reading, [found[n][1] for n in alive], signals, [types[n] for n in surface[alive]])


def _row_signals(snapshot: Snapshot, names: list[Name]) -> tuple[Signals, list[frozenset[str]]]:
    asked, ids = snapshot.find("name_hashes", np.array([name.hash for name in names], np.int64))
    owners, row_ids, rows = snapshot.rows_of(ids)
    spelled, theirs = spellings(names), snapshot.take("spellings", row_ids)
    same_key = spelled["key"][asked[owners]] == theirs["key"]
    name, rows, theirs = asked[owners][same_key], rows[same_key], theirs[same_key]
    ours, entities = spelled[name], rows["entity"]

    def some(flags: Array) -> Array:
        return np.bincount(name, flags, len(names)) > 0

    letters = np.array([sum(map(str.isalpha, each.text)) for each in names])
    unspaced = np.array([read_word(each.text[0]).unspaced for each in names], bool)
    # A longer word in capitals is more likely the knowledge base's style than an acronym.
    short = np.array([len(each.key) <= _LONGEST_ACRONYM for each in names], bool)
    verbatim, case_agrees = some(ours["text"] == theirs["text"]), some(ours["acronym"] == theirs["acronym"])
    interrupted = np.array([not _INTERRUPTIONS.isdisjoint(each.text) for each in names], bool)
    punctuated = interrupted[name]
    theirs_texts = snapshot.strings("row_texts", row_ids[same_key][punctuated])
    punctuated[punctuated.copy()] = [not _INTERRUPTIONS.isdisjoint(text) for text in theirs_texts]
    # Names such as C++ and B12 have one letter, and yet are no accident.
    coded = verbatim & (letters + np.array([len(each.text) for each in names]) > 2)
    signals = {
        "alive": some(np.ones(len(name))),
        "edited": some(rows["source"] >= snapshot.state.first_edit),
        "labelled": some(rows["weight"] > 0),
        "entity_labelled": some((snapshot.label_counts(entities) > 0) & (entities != NIL)),
        "preferred": some(rows["kind"] == Kind.PREFERRED),
        "acronym": spelled["acronym"],
        "acronym_as_word": ~case_agrees & ~spelled["acronym"] & short,
        "word_as_acronym": ~case_agrees & spelled["acronym"],
        "capital_lost": spelled["lower"] & ~some(theirs["lower"]),
        "inflected": ~some(ours["plain"] == theirs["plain"]),
        "interrupted": interrupted & ~some(punctuated),
        "fragment": np.where(letters < 2, ~coded, (letters == 2) & ~unspaced & ~(spelled["acronym"] & case_agrees)),
        "three_letters": (letters == 3) & ~unspaced & ~spelled["acronym"],
        "words": np.log([each.key.count(" ") + 1 for each in names]),
    }
    types: list[frozenset[str]] = [frozenset()] * len(names)
    for pair in np.unique(name << 32 | snapshot.type_set_of(entities)).tolist():
        types[pair >> 32] |= snapshot.type_sets[pair & 0xFFFFFFFF]
    return signals, types


def _sighting_signals(snapshot: Snapshot, names: list[Name]) -> Signals:
    owners, ids = snapshot.find("sighting_forms", np.array([form(name) for name in names], np.int64))
    sightings = snapshot.take("sightings", ids)
    visible = snapshot.visible(sightings)
    # Repeats within one document say less than other documents do.
    marked, unmarked = (
        np.bincount(owners, np.sqrt(sightings[n], dtype=float) * visible, len(names)) for n in ("marked", "unmarked")
    )
    return {
        "marked": np.log1p(2 * marked),
        "unmarked": np.log1p(2 * unmarked),
        "marked_share": (marked - unmarked) / (marked + unmarked + 0.5),
        "sighted": marked + unmarked > 0,
    }


def detect(
    snapshot: Snapshot, encoder: Encoder, model: Model, readings: Sequence[Reading], pinned: Sequence[Sequence[Span]]
) -> list[dict[Span, float]]:
    """Return each reading's mentions, with the probability that each is one. Only pinned spans may overlap."""
    matches = match(snapshot, readings)
    if tagging := encoder.manifest.detector:
        reading, spans, signals = propose(encoder, readings, matches.odds(model, len(readings)))
        odds, by_name = (model.blend or prior_blend())(signals), prior_blend()(signals)
        # The detector has never heard of a name that an edit brought in, so it has no veto there.
        edited = {(matches.reading[n], matches.spans[n]) for n in np.flatnonzero(matches.signals["edited"])}
        odds = np.where([each in edited for each in zip(reading, spans, strict=True)], np.maximum(odds, by_name), odds)
    else:
        reading, spans, odds = matches.reading, matches.spans, model.detector(matches.with_type_odds(model.type_odds))
    chances = sigmoid(odds)
    likely: list[dict[Span, float]] = [{} for _ in readings]
    for place in np.flatnonzero(chances >= _ACCEPTED).tolist():
        likely[reading[place]][spans[place]] = float(chances[place])
    return [_select(*each, tagging) for each in zip(readings, likely, pinned, strict=True)]


def _select(reading: Reading, likely: dict[Span, float], pinned: Sequence[Span], by_chance: bool) -> dict[Span, float]:
    """Add the short forms of long forms that are mentions. Of overlapping spans, the likeliest or longest wins."""
    definitions = set(reading.abbreviations.definitions.values())
    ends = {definition.end for definition in definitions}
    known = likely | dict.fromkeys(pinned, 1.0)
    # Going from the last start to the first leaves the longest mention that ends where a long form does.
    closing = {end: (start, known[start, end]) for start, end in sorted(known, reverse=True) if end in ends}
    for start, end, definition in reading.abbreviations.uses(reading.text):
        first, chance = closing.get(definition.end, (definition.end, 0))
        if first <= definition.start:
            likely[start, end] = max(chance, likely.get((start, end), 0))
    chosen, taken = dict.fromkeys(pinned, 1.0), bytearray(len(reading.text))
    for start, end in [*pinned, *sorted(likely, key=lambda s: (-likely[s] * by_chance, s[0] - s[1], s[0]))]:
        if (start, end) in chosen or taken.find(1, start, end) < 0:
            chosen.setdefault((start, end), likely.get((start, end), 1.0))
            taken[start:end] = b"\1" * (end - start)
    return dict(sorted(chosen.items()))
