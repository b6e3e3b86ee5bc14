"""Read XML and RDF. Nothing that a file names is ever loaded."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

from lxml import etree

from knowlink.data.errors import InputError
from knowlink.formats.files import DAMAGE, bare_suffix
from knowlink.formats.source import Source

_SAFELY: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}
_SYNTAXES = {".nq": "N_QUADS", ".trig": "TRIG"}
_XML = re.compile(r"\s*<(\?xml|!--|!DOCTYPE|(\w+:)?RDF\b)")


def elements(source: Source, *names: str, stream: IO[bytes] | None = None) -> Iterator[Any]:
    """Stream the elements that have these names, in any namespace. Each is emptied when the next is asked for."""
    stream, line = stream or source.stream, 1
    # Blank lines before the declaration are not XML, but editors leave them.
    if stream is source.stream and (blank := re.match(rb"(\xef\xbb\xbf)?\s+", source.stream.peek(64))):
        stream.read(blank.end())
    try:
        tags = [f"{{*}}{name}" for name in names] or None
        for _, element in etree.iterparse(stream, tag=tags, remove_comments=True, remove_pis=True, **_SAFELY):
            line = element.sourceline
            yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        cause = re.sub(r", line \d+, column.*", "", error.msg)
        raise InputError(f"the XML is cut off or malformed: {cause}", f"{source.name}:{error.lineno or line}") from None
    except DAMAGE as error:
        raise InputError(f"cannot read on from here: {error}", f"{source.name}:{line}") from None


def triples(source: Source) -> Iterator[tuple[str, str, Any]]:
    """Stream RDF's subjects, predicates and objects. A blank node starts with `_:`, and only a literal is no string."""
    import pyoxigraph

    stream: IO[bytes] = source.stream
    syntax = "RDF_XML" if _XML.match(source.head) else _SYNTAXES.get(bare_suffix(source.path), "TURTLE")
    if syntax == "RDF_XML":
        # This parser names the line of a fault, reads any encoding, and bounds the growth of entities.
        stream = io.BytesIO(_as_plain_xml(source))
    elif source.stream.peek(3).startswith(b"\xef\xbb\xbf"):
        stream.read(3)

    def plain(term: Any) -> Any:
        return term.value if (kind := type(term)) is named else term if kind is literal else str(term)

    named, literal = pyoxigraph.NamedNode, pyoxigraph.Literal
    try:
        for quad in pyoxigraph.parse(stream, getattr(pyoxigraph.RdfFormat, syntax), base_iri="file:///", lenient=True):
            yield plain(quad.subject), quad.predicate.value, plain(quad.object)
    except SyntaxError as error:
        where = f"{source.name}:{error.lineno}" if error.lineno and syntax != "RDF_XML" else source.name
        raise InputError(f"the RDF is cut off or malformed: {error.msg}", where) from None


@lru_cache(1024)
def local_name(iri: str) -> str:
    """Return what follows an IRI's namespace."""
    return iri[max(iri.rfind("#"), iri.rfind("/")) + 1 :]


def _as_plain_xml(source: Source) -> bytes:
    return b"".join(etree.tostring(each, encoding="utf-8") for each in elements(source, "RDF"))
