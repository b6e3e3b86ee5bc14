"""What a run can be told. Nothing here needs torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from knowlink.data.errors import InputError
from knowlink.encode.manifest import Pooling

Method = Literal["fast", "moleman", "model-f"]
Precision = Literal["auto", "bf16", "fp32"]
Count = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]

_UNUSED = {
    "fast": {"layers", "rounds", "pooling", "max_pairs", "nearest_positives"},
    "moleman": set(),
    "model-f": {"descriptions", "max_pairs", "nearest_positives"},
}


def checked[S: msgspec.Struct](given: Mapping[str, Any], kind: type[S], owner: str = "") -> S:
    """Check a user's settings, whose values may be strings. Errors put `owner` before a setting's name."""
    for name, value in given.items():
        if name not in kind.__struct_fields__:
            choices = ", ".join(owner + each for each in kind.__struct_fields__) or "none"
            raise InputError(f"there is no setting {owner + name!r}; choose from {choices}")
        try:
            msgspec.convert({name: value}, kind, strict=False)
        except msgspec.ValidationError as error:
            cause, hint = str(error).partition(" - at ")[0], get_type_hints(kind)[name]
            cause = f"choose from {', '.join(map(str, get_args(hint)))}" if get_origin(hint) is Literal else cause
            raise InputError(f"{owner}{name} cannot be {value!r}: {cause}") from None
    return msgspec.convert(given, kind, strict=False)


def check_length(given: Mapping[str, Any]) -> None:
    """Refuse a length that the exact number of steps would override."""
    for other in ("minutes", "epochs") if given.get("steps") is not None else ():
        if given.get(other) is not None:
            raise InputError(f"give steps or {other}, not both: a run takes exactly so many steps")


class Schedule(msgspec.Struct, kw_only=True):
    """How the loop runs.

    Attributes:
        minutes: The most time to take. The first steps are timed, which turns it into a number of steps.
        steps: The exact number of steps, whatever the time.
        precision: `auto` is bf16 where the hardware has it.
        learning_rate: The peak rate of the encoder's layers. By default it follows from their width.
    """

    minutes: Positive = 30
    steps: Count | None = None
    seed: Seed = 0
    precision: Precision = "auto"
    learning_rate: Annotated[float, Meta(gt=0, le=1)] | None = None


class Settings(Schedule, kw_only=True):
    """How the linker's encoder is trained.

    Attributes:
        epochs: The most passes over the data; on little data, training ends before its minutes are up.
        batch_tokens: About how many tokens a step reads. By default it suits the method and the device.
        layers: For the published methods: keep only the encoder's first layers.
        descriptions: Whether descriptions are trained on as pseudo-mentions. Model F always needs them.
        rounds: For the published methods: each round after the first mines hard negatives.
        max_pairs: For MOLEMAN: the most pairs of one entity's mentions in an epoch.
        nearest_positives: For MOLEMAN: later rounds pair a mention with its entity's nearest other.
        pooling: For the published methods: the marked `span`'s mean, or the `first` token.
    """

    method: Method = "fast"
    epochs: Positive = 5
    batch_tokens: Annotated[int, Meta(ge=256, le=2**22)] | None = None
    layers: Count | None = None
    descriptions: bool = True
    rounds: Annotated[int, Meta(ge=1, le=20)] = 2
    max_pairs: Count = 32
    nearest_positives: bool = False
    pooling: Pooling = "span"

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check a user's settings, and that the method has a use for them."""
        check_length(given)
        settings = checked(given, cls)
        if unused := _UNUSED[settings.method].intersection(given):
            raise InputError(f"the method {settings.method} has no use for the setting {min(unused)!r}")
        return settings
