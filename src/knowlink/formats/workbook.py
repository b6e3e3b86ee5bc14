"""The cells of an xlsx workbook, as text. Faster libraries than openpyxl do not tell a number's format."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from knowlink.formats.source import Source

_MOST_WORKBOOK_BYTES = 2**31


def rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield the numbered rows of the first sheet that has any."""
    import openpyxl

    data, found = io.BytesIO(source.stream.read()), False
    try:
        if sum(each.file_size for each in zipfile.ZipFile(data).infolist()) > _MOST_WORKBOOK_BYTES:
            raise ValueError(f"it unpacks to more than {_MOST_WORKBOOK_BYTES:,} bytes; save it as CSV")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(data, read_only=True, data_only=True)
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
            sheet.reset_dimensions()
            filled = (row for row in enumerate(sheet.iter_rows(), 1) if any(cell.value is not None for cell in row[1]))
            if not found:
                for number, cells in filled:
                    found = True
                    yield number, list(map(_text, cells))
            elif next(filled, None):
                source.note("sheets not read, after the first", repr(sheet.title))
    except Exception as error:  # A damaged workbook can fail anywhere in openpyxl.
        raise source.error(f"cannot read this as an xlsx workbook: {error}") from error


def _text(cell: Any) -> str:
    """Write a value as it is shown, where a code's zeros are only in its format."""
    if type(value := cell.value) in (int, float) and re.fullmatch(r"00+(\.0+)?|0\.0+", zeros := cell.number_format):
        shown = f"{value:0{len(zeros)}.{len(zeros.partition('.')[2])}f}"
        value = shown if float(shown) == value else value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).removesuffix(" 00:00:00")
