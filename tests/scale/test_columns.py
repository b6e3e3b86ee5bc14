import numpy as np
import pytest

from knowlink.data.errors import DamageError
from knowlink.link import columns
from knowlink.link.columns import MappedFile, write_columns


@pytest.fixture
def small_pages(monkeypatch):
    for name, value in {"BLOCK": 64, "PAGE": 256, "RESIDENT_PAGES": 6, "_PAGES_AT_ONCE": 2, "_SMALL": 1000}.items():
        monkeypatch.setattr(columns, name, value)


ARRAYS = {
    "codes": np.random.default_rng(0).integers(-127, 127, (500, 2, 50)).astype(np.int8),
    "numbers": np.arange(3000, dtype=np.int32),
    "text": np.frombuffer("äb".encode() * 900, np.uint8),
    "records": np.array([(1, True), (2, False)], [("a", "i8"), ("b", "?")]),
    "nothing": np.empty((0, 3), np.int8),
    "no width": np.empty((4, 0), np.int8),
}


def test_any_read_gives_what_numpy_does_within_the_budget(tmp_path, small_pages):
    pieces = ARRAYS | {"codes": iter(np.array_split(ARRAYS["codes"], 7))}
    file = MappedFile(tmp_path / "f", write_columns(tmp_path / "f", pieces.items()))
    read, rng = file.columns(), np.random.default_rng(1)
    for size in rng.integers(0, 300, 40):
        ids, counts = rng.integers(0, 500, size), rng.integers(0, 9, size)
        assert np.array_equal(read["codes"][ids], ARRAYS["codes"][ids])
        assert np.array_equal(read["codes"].first_of_each()[ids], ARRAYS["codes"][ids, 0])
        assert read["numbers"].runs(ids, counts).tolist() == [
            n for a, b in zip(ids, counts, strict=True) for n in range(a, a + b)
        ]
        assert read["text"].texts(3 * ids, 3 * (ids + counts)) == ["äb" * count for count in counts]
        assert file._pages.sum() <= 6
    assert all(np.array_equal(read[name].whole, array) for name, array in ARRAYS.items())


def test_no_changed_or_missing_byte_goes_unnoticed(tmp_path, small_pages):
    expected = write_columns(tmp_path / "f", [("numbers", ARRAYS["numbers"][:300])])
    whole = (tmp_path / "f").read_bytes()
    for place in range(len(whole)):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]:
            (tmp_path / "g").unlink(missing_ok=True)
            (tmp_path / "g").write_bytes(damaged)
            with pytest.raises(DamageError):
                MappedFile(tmp_path / "g", expected).columns()["numbers"][np.arange(300)]
