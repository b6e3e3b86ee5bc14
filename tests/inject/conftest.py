from functools import cache
from importlib.util import find_spec

import pytest
from land import FAMILIES, Land
from world import tiny_model


def pytest_pycollect_makemodule(module_path, parent):
    return None if find_spec("accelerate") else Skipped.from_parent(parent, path=module_path)


class Skipped(pytest.Module):
    def collect(self):
        pytest.skip("needs the train extra", allow_module_level=True)


@pytest.fixture(scope="session")
def land():
    return Land()


@pytest.fixture(scope="session")
def model_of(tmp_path_factory, land):
    """Give the folder of a family's tiny masked language model."""
    return cache(lambda family: tiny_model(tmp_path_factory.mktemp(family), family, land, head=True))


@pytest.fixture(params=FAMILIES)
def encoder(request, model_of):
    return model_of(request.param)


@pytest.fixture(scope="session")
def course(land, model_of):
    """Set a run up without training it. A list of objectives is a recipe of one batch."""
    from knowlink.inject import Recipe
    from knowlink.inject.course import Course

    def course(recipe, encoder=None, without=(), **given):
        recipe = Recipe([recipe]) if isinstance(recipe, list | dict) else recipe
        return Course(
            recipe, encoder or model_of("Bert"), without, {"corpus": land.train[:60], "length": 64} | given, "cpu"
        )

    return course


@pytest.fixture(scope="session")
def pretrain(land, model_of):
    import knowlink

    def pretrain(path, recipe, **options):
        given = {"encoder": model_of("Bert"), "corpus": land.train, "kb": land.kb, "steps": 8, "length": 40}
        tuning = {"batch_tokens": 512, "learning_rate": 0.002, "precision": "fp32"}
        return knowlink.pretrain(path, recipe, **given | tuning | options)

    return pretrain


@pytest.fixture(scope="session")
def problems(land, tmp_path_factory):
    from problems import Problems

    return Problems(land, tmp_path_factory.mktemp("vectors"))


@pytest.fixture(scope="session")
def finetune(model_of):
    import knowlink

    def finetune(path, task, train, encoder=None, **options):
        given = {"steps": 4, "batch_tokens": 256, "learning_rate": 0.002, "precision": "fp32"}
        return knowlink.finetune(path, task, encoder or model_of("Bert"), train, **given | options)

    return finetune


@pytest.fixture(scope="session")
def untrained(model_of):
    """Set a task model up, and return it with a function that prepares examples for it."""
    from knowlink.formats.tasks import as_example
    from knowlink.inject.tasks import TASKS
    from knowlink.inject.tuning.model import TaskModel
    from knowlink.inject.tuning.run import set_up
    from knowlink.inject.tuning.settings import Settings
    from knowlink.inject.tuning.sources import Given, Sources

    def untrained(task, encoder=None, known_roles=(), **given):
        sources = Sources(Given.taken_from(given))
        loaded, preparer = set_up(TASKS[task], encoder or model_of("Bert"), sources, Settings.parse(given), [])
        preparer.roles = {role: number for number, role in enumerate(known_roles)}
        model = TaskModel(loaded, preparer, ["a", "b"]).eval().requires_grad_(False)
        return model, lambda *examples: [item for each in preparer.batches(map(as_example, examples)) for item in each]

    return untrained
