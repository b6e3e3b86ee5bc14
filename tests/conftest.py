import shutil

import pytest
from helpers import EXAMPLES
from hypothesis import settings

from knowlink import Linker
from knowlink.encode.export import ENGLISH, install_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder") / "english"
    install_encoder(ENGLISH, folder)
    return folder


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """The example's index, which no test may change."""
    path = tmp_path_factory.mktemp("clinic") / "index"
    with Linker.build(path, EXAMPLES / "kb.jsonl", EXAMPLES / "labelled.jsonl") as linker:
        yield linker


@pytest.fixture
def linker(clinic, tmp_path):
    """A copy of the example's index."""
    with Linker.open(shutil.copytree(clinic.path, tmp_path / "index")) as copy:
        yield copy


@pytest.fixture
def build(tmp_path, encoder_folder):
    built = []

    def build(kb=None, corpus=None, **options):
        built.append(
            Linker.build(tmp_path / f"built-{len(built)}", kb, corpus, **{"encoder": encoder_folder} | options)
        )
        return built[-1]

    yield build
    for each in built:
        each.close()
