import pytest
from world import World, tiny_model


@pytest.fixture(scope="session", autouse=True)
def _needs_torch():
    pytest.importorskip("accelerate", reason="needs the train extra")


@pytest.fixture(scope="session")
def world():
    return World()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, world):
    return tiny_model(tmp_path_factory.mktemp("tiny"), "Bert", world)


@pytest.fixture(scope="session")
def train(world, tiny):
    import knowlink

    def train(path, **options):
        given = {"kb": world.kb, "corpus": world.train, "dev": world.dev, "encoder": tiny}
        return knowlink.train_encoder(path, **given | {"precision": "fp32", "learning_rate": 0.003} | options)

    return train


@pytest.fixture(scope="session")
def trained(tmp_path_factory, train):
    """Give a method's trained encoder and its report."""
    done = {}

    def trained(method):
        if method not in done:
            path = tmp_path_factory.mktemp(method) / "encoder"
            done[method] = path, train(path, method=method, steps=150, batch_tokens=512 if method == "fast" else 2048)
        return done[method]

    return trained
