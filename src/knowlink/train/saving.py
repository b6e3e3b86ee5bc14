"""Save a trained encoder as a Hugging Face model, with the int8 export that the base install runs."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from knowlink.encode.export import export
from knowlink.encode.manifest import ENTITY_GRAPH, FORMAT, GRAPH, HEADS, SEEN, STATIC, TOKENIZER, Manifest
from knowlink.train.encoder_lesson import EncoderLesson

ENTITY_MODEL = "entities"


def save_encoder(
    lesson: EncoderLesson, tokenizer: Any, start: Manifest, seen: set[int], detects: bool, folder: Path
) -> None:
    """Write the lesson's towers and heads. `seen` holds the fingerprints of the texts that they were trained on."""
    heads = {name: weight.detach().float().cpu().numpy() for name, weight in lesson.heads().items()}
    lesson.tower.finished().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    graph, static, references, _ = export(folder, start.name, folder / TOKENIZER, heads.get("types"))
    (folder / GRAPH).write_bytes(graph)
    if lesson.entity_tower:
        second = folder / ENTITY_MODEL
        lesson.entity_tower.finished().save_pretrained(second)
        tokenizer.save_pretrained(second)
        (folder / ENTITY_GRAPH).write_bytes(export(second, start.name, second / TOKENIZER, heads["entity_types"]).graph)
    # The published methods have no cheap context.
    static_size = static.shape[1] if "window" in lesson.views else 0
    if static_size:
        np.save(folder / STATIC, static)
    np.save(folder / SEEN, np.array(sorted(seen), np.int64))
    save_file(heads, folder / HEADS)
    method, detector = lesson.settings.method, detects and "detector" in heads
    Manifest(FORMAT, start.name, start.english_only, lesson.views, static_size, references, method, detector).write(
        folder
    )
