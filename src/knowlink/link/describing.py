"""Say what an index holds."""

from typing import Any

import numpy as np

from knowlink.encode.manifest import Manifest
from knowlink.link.rank.model import load_model
from knowlink.link.store.database import DATABASE, FORMAT
from knowlink.link.store.entries import NIL
from knowlink.link.store.generation import Reader

_COUNTED = {
    "entities": "entities WHERE NOT retired",
    "documents": "documents",
    "labels": "(SELECT DISTINCT document, start, end FROM labels)",
    "dev_documents": "dev",
}


def describe(reader: Reader) -> dict[str, Any]:
    """Return the newest generation's settings and sizes."""
    with reader.reading() as (db, (state, snapshot, model)):
        counts = {name: db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0] for name, rows in _COUNTED.items()}
        manifest = Manifest.read(reader.folder / state.encoder)
        # Only now can no writer delete a file.
        size = sum((reader.folder / name).stat().st_size for name in [DATABASE, *state.checksums])
    names = described = contexts = 0
    for layer in snapshot.layers:
        living, listed = layer.visible("contexts"), layer.segment["rows"]["document"] == NIL
        names += int(np.count_nonzero(layer.visible("rows") & listed))
        described += int(np.count_nonzero(living & (layer.segment["contexts"]["document"] == NIL)))
        contexts += int(np.count_nonzero(living))
    return counts | {
        "names": names,
        "descriptions": described,
        "indexed_mentions": 0 if state.two_towers else contexts - described,
        "max_mentions": state.max_mentions,
        "types": sorted(snapshot.types),
        "encoder": manifest.name,
        "layers": state.layers,
        "trained": manifest.method,
        "detector": manifest.detector,
        "lang": "en" if state.english else state.lang,
        "calibrated_on": load_model(model).examples,
        "calibrated_languages": load_model(model).languages,
        "search": "compressed" if any(len(s.columns["names_search"]) for s in snapshot.segments) else "exact",
        "segments": len(state.segments),
        "bytes": size,
        "format": FORMAT,
        "generation": state.generation,
    }
