"""The JSON that the service takes and gives, and how OpenAPI describes it."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from fastapi import Request, Response
from msgspec import UNSET, Meta, Struct, UnsetType

from knowlink.data.documents import Document, Evidence
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.link.doubts import Doubt
from knowlink.link.store.records import Changes

_REFERENCE = "#/components/schemas/{name}"
_JSON = "application/json"

# These stay plain objects until the library checks them, so that unknown keys pass through.
DocumentJson = Annotated[dict[str, Any], Meta(extra_json_schema={"$ref": _REFERENCE.format(name="Document")})]
EntityJson = Annotated[dict[str, Any], Meta(extra_json_schema={"$ref": _REFERENCE.format(name="Entity")})]
Documents = DocumentJson | list[DocumentJson]


class Span(Struct, forbid_unknown_fields=True):
    """A span of a document, in code points, end exclusive."""

    document: DocumentJson
    start: int
    end: int


class Label(Span):
    """A span and its entity: an id, several of which any is right, or null for none."""

    entity: str | list[str] | None


class Retraction(Span):
    """A span whose label is to go. With `entity`, it goes only if that is still what it says."""

    entity: str | list[str] | UnsetType | None = UNSET


class Addition(Struct, forbid_unknown_fields=True):
    """Entities and labelled documents to add, with the options of `knowlink add`."""

    entities: list[EntityJson] = []
    documents: list[DocumentJson] = []
    replace: bool = False
    new_ids: bool = False


class Removal(Struct, forbid_unknown_fields=True):
    """The ids of entities and documents to remove."""

    entities: list[str] = []
    documents: list[str] = []


class Shown(Struct):
    """An entity with some of its labelled mentions."""

    entity: EntityJson
    mentions: list[Evidence]


class Problem(Struct):
    """Why a request was refused."""

    error: str


async def parsed(request: Request, kind: Any) -> Any:
    """Read a request's JSON as a type."""
    try:
        return msgspec.json.decode((await request.body()).removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"the request is not the JSON that was expected: {cause}") from None


def document_of(record: Mapping[str, Any], origin: str = "") -> Document:
    """Check a document. Without an id, it gets one that follows from its text."""
    if not isinstance(record.get("text"), str):
        raise InputError('a document needs "text", a string; send several as an array', origin)
    if record.get("id") is None:
        record = {**record, "id": Document.from_text(record["text"]).id}
    return Document.from_dict(record, origin)


def documents_of(records: list[dict[str, Any]]) -> list[Document]:
    """Check several documents. An error gives the place of the bad one."""
    return [document_of(record, f"[{place}]") for place, record in enumerate(records)]


def reply(value: object, status: int = 200) -> Response:
    """Answer with JSON."""
    return Response(msgspec.json.encode(value), status, media_type=_JSON)


def described(takes: Any = None, gives: Any = None) -> dict[str, Any]:
    """Return the arguments of a route that describe its body and its answers."""

    def content(kind: Any) -> dict[str, Any]:
        return {"content": {_JSON: {"schema": msgspec.json.schema_components([kind], ref_template=_REFERENCE)[0][0]}}}

    refused = {"description": "Refused"} | content(Problem)
    responses = {"4XX": refused, 503: refused} | ({200: content(gives)} if gives else {})
    return {"responses": responses, "openapi_extra": takes and {"requestBody": {"required": True} | content(takes)}}


def components() -> dict[str, Any]:
    """Return the schemas that `described` refers to."""
    kinds = [Document, Entity, Retraction, Label, Addition, Removal, Shown, Problem, Changes, Doubt]
    schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)[1]
    # The records have these fields, but their JSON does not.
    for name, fields in {"Document": "extra origin", "Entity": "extra origin", "Mention": "extra text"}.items():
        for field in fields.split():
            del schemas[name]["properties"][field]
        schemas[name]["description"] = "Keys that knowlink does not know pass through."
    schemas["Document"] |= {"required": ["text"], "examples": [{"id": "note-1", "text": "Her MS has relapsed."}]}
    return schemas
