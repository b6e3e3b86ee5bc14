"""A recipe is a list of stages, each with kinds of batches that take turns, each with weighted objectives."""

import math
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike, decode, display_name, reading
from knowlink.inject.objectives import OBJECTIVES
from knowlink.inject.objectives.base import Objective
from knowlink.inject.objectives.masking import Masking
from knowlink.inject.settings import Settings
from knowlink.train.settings import check_length, checked

Named = str | type[Objective]

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_MOST_BYTES = 2**16


class Batch(NamedTuple):
    """A kind of batch: the objectives that share its examples, perhaps with their losses' weights.

    `share` is its part of the steps, against that of every other batch of every stage.
    """

    objectives: Sequence[Named] | Mapping[Any, float]
    share: float = 1


class Entry(NamedTuple):
    """A checked batch: each objective's name and weight, and the share."""

    weights: tuple[tuple[str, float], ...]
    share: float


class _BatchTable(msgspec.Struct, forbid_unknown_fields=True):
    objectives: list[str] | dict[str, float]
    share: float = 1


class _StageTable(msgspec.Struct, forbid_unknown_fields=True):
    batches: list[list[str] | _BatchTable]


class _File(msgspec.Struct, forbid_unknown_fields=True):
    stages: list[_StageTable]
    settings: dict[str, Any] = {}


class Recipe:
    """What to train on, and in which order.

    Args:
        *stages: Each is a list of batches. A batch is a `Batch`, or just its objectives: names or classes.
        **settings: Defaults for the run's settings. An objective's options are a dictionary under its name.
    """

    def __init__(self, *stages: Sequence[Batch | Sequence[Named] | Mapping[Any, float]], **settings: Any) -> None:
        self.name, self.settings = "custom", settings
        self.objectives: dict[str, type[Objective]] = {}
        self.stages = [[self._entry(batch) for batch in stage] for stage in stages]
        if not self.stages or not all(self.stages):
            raise InputError("a recipe needs a stage, and each stage a batch")
        self.configured({})

    @classmethod
    def read(cls, name: PathLike) -> Self:
        """Read a built-in recipe by its name, or a TOML file."""
        path = BUILT_IN.get(str(name).lower(), name)
        if not Path(path).is_file():
            raise InputError(f"there is no recipe {str(name)!r}; give a TOML file, or one of {', '.join(BUILT_IN)}")
        with reading(path) as stream:
            text = decode(data := stream.read(_MOST_BYTES + 1), display_name(path))
        try:
            if len(data) > _MOST_BYTES:
                raise InputError(f"a recipe may have {_MOST_BYTES:,} bytes")
            file = msgspec.convert(tomllib.loads(text), _File)
            stages = [
                [each if isinstance(each, list) else Batch(each.objectives, each.share) for each in stage.batches]
                for stage in file.stages
            ]
            recipe = cls(*stages, **file.settings)
        except (tomllib.TOMLDecodeError, RecursionError, msgspec.ValidationError, InputError) as error:
            raise InputError(str(error), display_name(path)) from None
        recipe.name = str(name)
        return recipe

    def configured(self, given: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
        """Check settings on top of the recipe's own, and return them with each objective's options."""
        own: dict[str, Any] = {}
        options: dict[str, dict[str, Any]] = {name: {} for name in self.objectives}
        for key, value in (*self.settings.items(), *given.items()):
            name, dot, option = key.partition(".")
            if not dot and name not in options.keys() | OBJECTIVES.keys():
                own[key] = value
            elif name not in options:
                raise InputError(f"the recipe has no objective {name!r} to set; it has {', '.join(options)}")
            elif dot or isinstance(value, Mapping):
                options[name] |= {option: value} if dot else value
            else:
                raise InputError(f"{name} is an objective; set one of its options, as {name}.OPTION")
        check_length(given)
        if given.keys() & {"minutes", "epochs"} and "steps" not in given:
            own.pop("steps", None)
        parsed = {name: checked(each, self.objectives[name].Options, f"{name}.") for name, each in options.items()}
        return checked(own, Settings), parsed

    def uses(self) -> set[str]:
        """Name the inputs that its objectives have a use for."""
        return {use for name, options in self.configured({})[1].items() for use in self.objectives[name].uses(options)}

    def named(self, names: Iterable[str]) -> set[str]:
        """Find the objectives that go by some names or abbreviations."""
        found: set[str] = set()
        for given in names:
            key = given.lower().replace("-", "_")
            if not (matches := {name for name, each in self.objectives.items() if key and key in (name, each.short)}):
                raise InputError(f"the recipe has no objective {given!r}; it has {', '.join(self.objectives)}")
            found |= matches
        return found

    def without(self, names: Collection[str]) -> list[list[Entry]]:
        """Return the stages without some objectives. One that brings its own data takes its batch along."""
        stages = []
        for stage in self.stages:
            entries = [
                Entry(tuple(each for each in weights if each[0] not in names), share)
                for weights, share in stage
                if not any(name in names and self.objectives[name].own_data for name, _ in weights)
            ]
            stages.append([self._checked(entry) for entry in entries if entry.weights])
        if not any(stages):
            raise InputError("no objective is left to train")
        return [stage for stage in stages if stage]

    def _entry(self, batch: Any) -> Entry:
        objectives, share = batch if isinstance(batch, Batch) else Batch(batch)
        if isinstance(objectives, str | type) or not objectives:
            raise InputError(f'a batch is a list of objectives, such as ["masked_words"], not {objectives!r}')
        weights = objectives if isinstance(objectives, Mapping) else dict.fromkeys(objectives, 1)
        if not (
            0 < share < math.inf and all(0 <= each < math.inf for each in weights.values()) and any(weights.values())
        ):
            raise InputError("a batch needs a positive share, and weights of 0 or more that are not all 0")
        return self._checked(
            Entry(tuple((self._registered(each), float(weight)) for each, weight in weights.items()), share)
        )

    def _registered(self, objective: Any) -> str:
        kind = self.objectives.get(objective) or OBJECTIVES.get(objective) if isinstance(objective, str) else objective
        if not (isinstance(kind, type) and issubclass(kind, Objective) and getattr(kind, "name", "").isidentifier()):
            choices = f"one of {', '.join(OBJECTIVES)}, or a subclass of Objective with a one-word name"
            raise InputError(f"there is no objective {objective!r}; give {choices}")
        if self.objectives.setdefault(kind.name, kind) is not kind:
            raise InputError(f"two objectives are named {kind.name!r}")
        return kind.name

    def _checked(self, entry: Entry) -> Entry:
        """Refuse objectives that cannot share a batch."""
        kinds = [self.objectives[name] for name, _ in entry.weights]
        for number, kind in enumerate(kinds):
            if rival := next((other for other in kinds[:number] if kind.role and other.role == kind.role), None):
                raise InputError(f"{rival.name} and {kind.name} both {kind.role}; put them in different batches")
            if kind.needs_masks and not any(issubclass(other, Masking) for other in kinds):
                advice = "to train it alone, keep that one with the weight 0 in a recipe file"
                raise InputError(f"{kind.name} needs an objective that masks pieces in its batch; {advice}")
        return entry
