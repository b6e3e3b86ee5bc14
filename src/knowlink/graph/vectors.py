"""TransE's vectors, and the folder that holds them. Nothing here needs torch."""

from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from knowlink.data import taught
from knowlink.data.arrays import Array
from knowlink.data.errors import KnowlinkError
from knowlink.formats.files import PathLike

FORMAT = 1
IDS, TENSORS = "vectors.json", "vectors.safetensors"


class _Ids(msgspec.Struct):
    format: int
    norm: Literal[1, 2]
    entities: list[str]
    relations: list[str]


class Vectors(NamedTuple):
    """Vectors in which a true triple has `head + relation` near `tail`, and `tail + inverse` near `head`.

    Attributes:
        entities: A row of unit length for each of `entity_ids`.
        relations: A row for each of `relation_ids`, as `inverses` has too.
        norm: Whether distance is L1 or L2.
        facts: The keys of the pairs of entities that were trained on.
    """

    entity_ids: list[str]
    entities: Array
    relation_ids: list[str]
    relations: Array
    inverses: Array
    norm: Literal[1, 2]
    facts: Array

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read the folder that `embed` wrote."""
        folder = Path(path).expanduser()
        if not (folder / IDS).is_file():
            raise KnowlinkError(f"{folder}: this holds no entity vectors; make them with `knowlink embed`")
        try:
            record = msgspec.json.decode((folder / IDS).read_bytes(), type=dict)
            if record.get("format") != FORMAT:
                raise KnowlinkError(f"{folder}: vectors of format {record.get('format')} need a newer knowlink")
            ids, tensors = msgspec.convert(record, _Ids), load_file(folder / TENSORS)
            entities, relations, inverses = (tensors[name] for name in ("entities", "relations", "inverses"))
        except (OSError, KeyError, SafetensorError, msgspec.DecodeError) as error:
            raise KnowlinkError(f"{folder}: the vectors are damaged: {error}") from None
        if entities.ndim != 2 or len(entities) != len(ids.entities) or not np.isfinite(entities).all():
            raise KnowlinkError(f"{folder}: the vectors are damaged: each id needs one row of numbers")
        return cls(ids.entities, entities, ids.relations, relations, inverses, ids.norm, taught.read(folder))

    def write(self, folder: Path) -> None:
        """Write into a folder."""
        folder.mkdir(exist_ok=True)
        save_file({name: getattr(self, name) for name in ("entities", "relations", "inverses")}, folder / TENSORS)
        (folder / IDS).write_bytes(msgspec.json.encode(_Ids(FORMAT, self.norm, self.entity_ids, self.relation_ids)))
        taught.write(folder, self.facts)
