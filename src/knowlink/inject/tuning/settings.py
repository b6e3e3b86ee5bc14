"""What a fine-tuning run can be told."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from knowlink.data.errors import InputError
from knowlink.inject.settings import Chance
from knowlink.train.settings import Positive, Schedule, check_length, checked

Injection = Literal["kbert", "ernie-thu", "sembert"]

_KINDS = ("types", "relations", "description")
_BY_MENTIONS = {"shuffled", "min_probability"}
# The settings that only some injections have a use for.
_OWN = {
    "kbert": _BY_MENTIONS | {"facts", "branches", "branch_tokens", "relation_text", "soft_positions", "visible_matrix"},
    "ernie-thu": _BY_MENTIONS,
    "sembert": {"shuffled", "frames", "tag_reader"},
}


class Settings(Schedule, kw_only=True):
    """How an encoder is fine-tuned. The minutes start once the data has been read.

    Attributes:
        inject: How knowledge enters, if it does.
        epochs: The most passes over the data. By default 5, or more if that would be very few steps.
        length: The most tokens of text in a window. By default 256, or what the model can read.
        batch_tokens: About how many tokens a step reads. By default it suits the examples' length and number.
        dropout: Whether the encoder's states are dropped out, at its own rates.
        pooling: Classify from the `mean` of the text and of each marked span, or from the `first` token alone.
            `auto` is the mean, but the first token for a pair of texts.
        shuffled: The control: each entity gets another's facts or vector, and each word another's tags.
        min_probability: From which probability one of the linker's answers is a mention.
        facts: The kinds of fact that take turns to give a mention its branches.
        branches: The most branches of one mention.
        branch_tokens: The most tokens in one branch.
        relation_text: Whether a branch words its relation, or holds the object alone.
        soft_positions: Off, tokens are numbered as they lie in the flattened tree.
        visible_matrix: Off, every token sees every other.
        frames: How many frames of a sentence SemBERT reads.
        tag_reader: Whether its tags go through a `gru`, as in the paper, or only a `linear` layer.
    """

    inject: Injection | None = None
    epochs: Positive | None = None
    length: Annotated[int, Meta(ge=16)] | None = None
    batch_tokens: Annotated[int, Meta(ge=16, le=2**22)] | None = None
    dropout: bool = True
    pooling: Literal["auto", "mean", "first"] = "auto"
    shuffled: bool = False
    min_probability: Chance = 0.4
    facts: str = "types,relations,description"
    branches: Annotated[int, Meta(ge=1, le=32)] = 2
    branch_tokens: Annotated[int, Meta(ge=1, le=128)] = 16
    relation_text: bool = True
    soft_positions: bool = True
    visible_matrix: bool = True
    frames: Annotated[int, Meta(ge=1, le=32)] = 3
    tag_reader: Literal["gru", "linear"] = "gru"

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check a user's settings, and that the injection has a use for them."""
        if isinstance(named := given.get("inject"), str):
            name, own = with_own_settings(named)
            given = {**given, **own, "inject": name}
        if (inject := given.get("inject")) not in (None, *_OWN):
            raise InputError(f"there is no injection {inject!r}; choose from {', '.join(_OWN)}")
        for name in sorted(given.keys() - given_to(inject, given).keys()):
            owners = " or ".join(each for each in _OWN if name in _OWN[each])
            raise InputError(f"the setting {name!r} is for --inject {owners}")
        check_length(given)
        settings = checked(given, cls)
        if not set(settings.facts.replace(" ", "").split(",")) <= set(_KINDS):
            raise InputError(f"facts cannot be {settings.facts!r}: choose from {', '.join(_KINDS)}, joined by commas")
        return settings


def given_to(inject: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the settings that are only for other injections."""
    others = set().union(*_OWN.values()) - _OWN.get(inject or "", set())
    return {name: value for name, value in given.items() if name not in others}


def with_own_settings(name: str) -> tuple[str, dict[str, str]]:
    """Split an injection from the settings that it carries, as in `kbert:branches=1`."""
    inject, *assignments = name.split(":")
    own = {key.replace("-", "_"): value for key, _, value in (each.partition("=") for each in assignments)}
    if shared := own.keys() - (given_to(inject, own).keys() - given_to(None, own).keys() - {"shuffled"}):
        raise InputError(f"{name}: {min(shared)!r} is no setting of {inject} alone; give others with --set")
    return inject, own
