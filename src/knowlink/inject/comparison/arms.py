"""The ways of training that a comparison runs: each method, and its controls."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike
from knowlink.inject.objectives.entity_autoencoder import EntityAutoencoder
from knowlink.inject.recipes import Recipe
from knowlink.inject.tuning.settings import Settings, given_to, with_own_settings

PLAIN, MASKED_WORDS = "none", "masked words"

_SHUFFLEABLE = {"mentions", "pairs"}


class Arm(NamedTuple):
    """Fine-tuning with these settings, after pre-training by a recipe if there is one. `shuffled` is for both."""

    name: str
    settings: Settings
    recipe: Recipe | None = None
    shuffled: bool = False


class Method(NamedTuple):
    """An arm, and its controls. A recipe that reads no knowledge has none to shuffle."""

    arm: Arm
    none: Arm
    shuffled: Arm | None


def methods(
    injections: Iterable[str], recipes: Iterable[PathLike | Recipe], given: Mapping[str, Any]
) -> tuple[Arm, list[Method]]:
    """Return the plain arm, and each method. An injection may carry settings, as in `kbert:branches=1`."""
    if barred := given.keys() & {"shuffled", "steps"}:
        raise InputError(f"compare chooses {min(barred)!r} itself, to keep the runs equal; epochs sets their length")

    def arm(
        name: str, inject: str | None = None, recipe: Recipe | None = None, shuffled: bool = False, **own: str
    ) -> Arm:
        control = {"shuffled": True} if shuffled and inject else {}
        settings = Settings.parse(given_to(inject, given) | own | control | {"inject": inject})
        return Arm(f"{name}, shuffled" if shuffled else name, settings, recipe, shuffled)

    plain, found = arm(PLAIN), []
    for name in injections:
        inject, own = with_own_settings(name)
        found.append(Method(arm(name, inject, None, False, **own), plain, arm(name, inject, None, True, **own)))
    control = arm(MASKED_WORDS, None, Recipe([["masked_words"]]))
    for each in recipes:
        recipe = each if isinstance(each, Recipe) else Recipe.read(each)
        name, fused = (
            f"recipe {Path(recipe.name).stem}",
            "ernie-thu" if EntityAutoencoder.name in recipe.objectives else None,
        )
        shuffled = arm(name, fused, recipe, True) if recipe.uses() & _SHUFFLEABLE else None
        found.append(Method(arm(name, fused, recipe), control, shuffled))
    if not (names := [each.arm.name for each in found]):
        raise InputError("there is nothing to compare: give an --inject or a --recipe")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two methods are named {twice[0]!r}")
    used = {name for each in found for name in given_to(each.arm.settings.inject, given)}
    Settings.parse({name: value for name, value in given.items() if name not in used})
    return plain, found
