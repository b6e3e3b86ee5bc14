"""Stage 4: the small networks that turn signals into probabilities."""

from functools import lru_cache
from importlib.resources import files

import msgspec

from knowlink.link.rank.network import Network


class Model(msgspec.Struct):
    """All that calibration fits.

    Attributes:
        quick: Scores each outcome from the name and the cheap context.
        full: Adjusts those scores from the full context.
        gate: Gives the log-odds that the full context will change a mention's answer.
        threshold: The log-odds from which a mention goes on to the full context.
        detector: Gives the log-odds that a name in a text is a mention.
        type_odds: For detection, how much likelier than others the names of each type are to be marked.
        blend: Gives those log-odds for an encoder with a detector of its own, from both.
        translation: Scores each outcome of a name in an unseen language. Calibration leaves it as it is shipped.
        languages: Those that calibration saw enough of; none if that is not known.
        scripts: Those of the names that it saw.
        saw_nil_labels: Whether it saw enough names that are labelled NIL to know what such a label says.
        examples: How many of the user's labels it was fitted on.
    """

    quick: Network
    full: Network
    gate: Network
    threshold: float
    detector: Network
    type_odds: dict[str, float] = {}
    blend: Network | None = None
    translation: Network | None = None
    languages: list[str] = []
    scripts: list[str] = []
    saw_nil_labels: bool = True
    examples: int = 0


@lru_cache(maxsize=8)
def load_model(stored: bytes | None = None) -> Model:
    """Read an index's fitted model, or the shipped one."""
    return msgspec.json.decode(stored or files(__package__).joinpath("defaults.json").read_bytes(), type=Model)
