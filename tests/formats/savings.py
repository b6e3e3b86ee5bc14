"""The ways in which people's programs save the same text."""

import bz2
import gzip
import lzma

import pytest

each_saving = pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: ("\n" + text).replace("\n", "\r").encode(),
        lambda text: gzip.compress(text.rstrip("\n").encode()),
        lambda text: bz2.compress(text[:40].encode()) + bz2.compress(text[40:].encode()),
        lambda text: lzma.compress(text.encode()),
    ],
    ids=["plain", "windows", "returns", "gz", "bz2", "xz"],
)


def spans(document):
    return [(each.text, each.entity) for each in document.mentions]
