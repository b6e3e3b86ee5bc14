"""A folder of files, each read in its own format."""

from collections.abc import Iterator

from knowlink.data.documents import Document
from knowlink.formats import records_of
from knowlink.formats.detection import by_name
from knowlink.formats.source import Source


def read(source: Source) -> Iterator[Document]:
    """Read each file whose name suggests a format, in order and at any depth. brat's texts go with their labels."""
    files = [each for each in sorted(source.path.rglob("*")) if each.is_file()]
    files = [each for each in files if not any(part[0] in ".~" for part in each.relative_to(source.path).parts)]
    if not any(map(by_name, files)):
        raise source.error("the folder has no file of text or documents, such as .txt")
    labelled = {each.with_suffix(".txt") for each in files if each.suffix == ".ann"}
    for file in files:
        if not by_name(file) and file.suffix != ".conf":
            source.note("files not read, whose names suggest no format", file.name)
        elif by_name(file) and file not in labelled:
            with Source.open(file, source) as inner:
                for document in records_of(inner, "documents"):
                    # Two folders may each hold a brat file of one name.
                    if file.suffix == ".ann":
                        document.id = file.relative_to(source.path).with_suffix("").as_posix()
                    yield document
