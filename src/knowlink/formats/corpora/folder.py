"""A folder of files, each read in its own format."""

from collections.abc import Iterator

from knowlink.data.documents import Document
from knowlink.formats import records_of
from knowlink.formats.detection import files_in
from knowlink.formats.source import Source


def read(source: Source) -> Iterator[Document]:
    """Read each file whose name suggests a format, in order and at any depth. brat's texts go with their labels."""
    depth, files = len(source.path.parts), files_in(source.path)
    if not any(files.values()):
        raise source.error("the folder has no file of text or documents, such as .txt")
    labelled = {each.with_suffix(".txt") for each in files if each.suffix == ".ann"}
    for file, format in files.items():
        if not format and file.suffix != ".conf":
            source.note("files not read, whose names suggest no format", file.name)
        elif format and file not in labelled:
            with Source.open(file, source) as inner:
                for document in records_of(inner, "documents"):
                    # Two folders may each hold a brat file of one name.
                    if file.suffix == ".ann":
                        document.id = "/".join([*file.parts[depth:-1], file.stem])
                    yield document
