"""Answer a task's examples with transformers alone, as fast as it goes: in batches that are sorted by length.

python pipelines.py TASK MODEL EXAMPLES > ANSWERS
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

BATCH = 16


def texts(task: str, example: dict) -> tuple[str, str | None]:
    """Give what the model reads of an example: one text or two, with any marked mentions between markers."""
    text = example["text"]
    if task == "qa":
        return example["question"], text
    marked = example["mentions"] if task in ("typing", "relation") else ()
    for place in sorted((each[side] for each in marked for side in ("start", "end")), reverse=True):
        text = f"{text[:place]} # {text[place:]}"
    return text, example.get("text_pair")


def by_length(tokenizer: Any, pairs: list[tuple[str, str | None]]) -> list[int]:
    """Order some inputs by their tokens."""
    encodings = tokenizer.backend_tokenizer.encode_batch_fast([f"{a} {b or ''}" for a, b in pairs])
    return sorted(range(len(pairs)), key=lambda n: sum(encodings[n].attention_mask))


def answerer(task: str, model: Path) -> Callable[[list[dict]], list]:
    """Load a model, and return what answers a list of examples."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    answer = _reader(model, tokenizer) if task == "qa" else _pipeline(task, model, tokenizer)

    def in_order(examples: list[dict]) -> list:
        pairs = [texts(task, each) for each in examples]
        return answer([pairs[n] for n in by_length(tokenizer, pairs)] if len(pairs) > BATCH else pairs)

    return in_order


def _pipeline(task: str, folder: Path, tokenizer: Any) -> Callable[[list[tuple]], list]:
    given = {"model": str(folder), "tokenizer": tokenizer, "device": "cpu", "batch_size": BATCH}
    if task in ("ner", "srl"):
        tagger = transformers.pipeline("token-classification", aggregation_strategy="first", **given)
        return lambda pairs: tagger([text for text, _ in pairs])
    most = None if task == "typing" else 1
    classifier = transformers.pipeline("text-classification", truncation=True, top_k=most, **given)
    return lambda pairs: classifier([{"text": a, "text_pair": b} if b else a for a, b in pairs])


def _reader(folder: Path, tokenizer: Any) -> Callable[[list[tuple]], list]:
    """Take the likeliest start and end, since transformers has no pipeline for this. Long texts are cut."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)

    @torch.inference_mode()
    def answer(pairs: list[tuple]) -> list:
        answers: list[Any] = []
        for first in range(0, len(pairs), BATCH):
            batch = tokenizer(pairs[first : first + BATCH], padding=True, truncation=True, return_tensors="pt")
            starts, ends = (each.argmax(1) for each in model(**batch)[:2])
            answers += tokenizer.decode(
                [ids[a : b + 1] for ids, a, b in zip(batch.input_ids, starts, ends, strict=True)]
            )
        return answers

    return answer


if __name__ == "__main__":
    examples = list(map(json.loads, Path(sys.argv[3]).read_text("utf-8").splitlines()))
    for each in answerer(sys.argv[1], Path(sys.argv[2]))(examples):
        print(json.dumps(each, default=float))
