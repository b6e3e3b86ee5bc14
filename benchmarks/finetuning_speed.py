"""Time plain fine-tuning and prediction beside transformers' own, and the building of K-BERT's input.

python benchmarks/finetuning_speed.py DATA trainer [MODEL [EXAMPLES]]
python benchmarks/finetuning_speed.py DATA predicting [MODEL [EXAMPLES]]
python benchmarks/finetuning_speed.py DATA building
"""

import gc
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import transformers

import knowlink
from knowlink import Document
from knowlink.encode.export import ENGLISH, model_folder
from knowlink.formats.tasks import examples_in
from knowlink.inject.models import kbert
from knowlink.inject.tasks.ner import Ner
from knowlink.inject.tuning.run import set_up
from knowlink.inject.tuning.settings import Settings
from knowlink.inject.tuning.sources import Given, Sources

SETS = {"rte": "classify", "wnut17": "ner"}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def trainer_seconds(name: str, task: str, documents: list[Document], batch: int | None) -> float:
    """Time one epoch on examples that are tokenised beforehand: with the defaults, or tuned for speed."""
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(model_folder(name)), []
    for each in documents:
        row = tokenizer(each.text, each.extra.get("text_pair"), truncation=True, max_length=256)
        inside = [any(m.start <= a < m.end for m in each.mentions) for a, _ in row.encodings[0].offsets]
        rows.append({**row, "labels": list(map(int, inside)) if task == "ner" else int(each.extra["label"][0] == "e")})
    kind = "Token" if task == "ner" else "Sequence"
    model = getattr(transformers, f"AutoModelFor{kind}Classification")
    collator = (
        transformers.DataCollatorForTokenClassification if task == "ner" else transformers.DataCollatorWithPadding
    )
    tuned = {"per_device_train_batch_size": batch, "train_sampling_strategy": "group_by_length"} if batch else {}
    quiet = {"num_train_epochs": 1, "save_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}
    with tempfile.TemporaryDirectory() as scratch:
        trainer = transformers.Trainer(
            model.from_pretrained(model_folder(name), **NO_DROPOUT if batch else {}),
            transformers.TrainingArguments(scratch, **quiet, **tuned),
            collator(tokenizer),
            rows,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        started = time.perf_counter()
        trainer.train()
        return time.perf_counter() - started


def trainer(data: Path, name: str = ENGLISH, examples: str = "480") -> None:
    """Print each side's examples a second."""
    transformers.logging.set_verbosity_error()
    for folder, task in SETS.items():
        documents, seconds = list(islice(examples_in(data / folder / "train.jsonl.gz"), int(examples))), {}
        for label, dropout in {"knowlink": True, "without dropout": False}.items():
            with tempfile.TemporaryDirectory() as scratch:
                report = knowlink.finetune(scratch, task, name, documents, epochs=1, precision="fp32", dropout=dropout)
            seconds[label] = report["training_seconds"]
        for label, batch in {"Trainer's defaults": None, "tuned, 16": 16, "tuned, 32": 32}.items():
            seconds[label] = trainer_seconds(name, task, documents, batch)
        print(folder, {label: round(len(documents) / each, 1) for label, each in seconds.items()}, flush=True)


def predicting(data: Path, name: str = ENGLISH, examples: str = "1000") -> None:
    """Print the texts a second that are tagged, beside transformers' pipeline with a model of the same shape."""
    documents = list(islice(examples_in(data / "wnut17/test.jsonl.gz"), int(examples)))
    with tempfile.TemporaryDirectory() as scratch:
        knowlink.finetune(scratch, "ner", name, documents, steps=20)
        model, texts = knowlink.TaskModel.open(scratch), [each.text for each in documents]
    peer = transformers.pipeline("token-classification", str(model_folder(name)), aggregation_strategy="first")
    ways = {
        "knowlink": lambda: list(model.predict_many(texts)),
        "knowlink, one at a time": lambda: list(map(model.predict, texts)),
        "pipeline": lambda: peer(texts),
        "pipeline, sorted into batches of 32": lambda: peer(sorted(texts, key=len), batch_size=32),
    }
    for label, way in ways.items():
        started = time.perf_counter()
        way()
        print(f"{label}: {len(texts) / (time.perf_counter() - started):.0f} texts a second", flush=True)


def building(data: Path) -> None:
    """Print how many raw sentences a second become trees with their visible matrices: the median of five passes."""
    folder, rates = data / "medical-ner-zh", []
    documents, sources = list(examples_in(folder / "train.jsonl.gz")), Sources(Given(folder / "Medical.spo.gz"))
    for _ in range(5):
        preparer = set_up(Ner, model_folder("google-bert/bert-base-chinese"), sources, Settings(inject="kbert"), [])[1]
        # Loading the model leaves a full collection due.
        gc.collect()
        started = time.perf_counter()
        matrices = [kbert.visible(w) for items in preparer.batches(documents) for item in items for w in item.windows]
        rates.append(len(documents) / (time.perf_counter() - started))
    print(
        f"{np.median(rates):,.0f} sentences a second ({min(rates):,.0f} to {max(rates):,.0f}), {len(matrices):,} trees"
    )


if __name__ == "__main__":
    commands = {"trainer": trainer, "predicting": predicting, "building": building}
    commands[sys.argv[2]](Path(sys.argv[1]) / "tasks", *sys.argv[3:])
