import pytest


@pytest.fixture
def file(tmp_path):
    """Write a file byte for byte, and return its path."""

    def file(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return file
