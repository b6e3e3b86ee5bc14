"""Run each pre-training recipe on real data, and print its held-out scores.

    python benchmarks/recipes.py DATA OUT [RUN...]

DATA holds pretraining/, linking/ and probes/. Each run's model is saved under OUT.
"""

import sys
from pathlib import Path

import knowlink
from knowlink.encode.export import ENGLISH
from knowlink.inject import Recipe

TINY = "google/bert_uncased_L-2_H-128_A-2"


def runs(data: Path, out: Path) -> dict[str, dict[str, object]]:
    """Give each run's arguments."""
    texts = data / "pretraining"
    wikipedia = {"corpus": texts / "wikipedia-en.jsonl.gz"}
    biomedical = {
        name: {"corpus": data / f"linking/{name}/train.jsonl.gz", "kb": data / f"linking/{name}/kb.jsonl.gz"}
        for name in ("bc5cdr", "uberon")
    }
    staged = wikipedia | {"recipe": "ernie", "dialogues": texts / "dialogue.jsonl.gz"}
    continual = wikipedia | {"recipe": "ernie-2", "relevance": texts / "relevance.jsonl.gz"}
    lexical = wikipedia | {"recipe": "libert", "steps": 480, "batch_tokens": 1024}
    return {
        "bert": wikipedia | {"recipe": "bert", "steps": 150},
        "spanbert": wikipedia | {"recipe": "spanbert", "steps": 250},
        "wklm-tiny": biomedical["bc5cdr"] | {"recipe": "wklm", "encoder": TINY, "steps": 1000},
        "wklm": biomedical["bc5cdr"] | {"recipe": "wklm", "steps": 250},
        "ernie": staged | {"steps": 210},
        "ernie-tiny": staged | {"encoder": TINY, "steps": 1200},
        "ernie-2-tiny": continual | {"encoder": TINY, "steps": 4200},
        "ernie-2": continual | {"steps": 560},
        "order": wikipedia | {"recipe": Recipe([["sentence_order"]], sentence_order={"segments": 2}), "steps": 200},
        "libert": lexical | {"pairs": sorted((texts / "lexical").glob("*.tsv.gz"))},
        "libert-control": lexical | {"without": ["word_pairs", "next_sentence"]},
        "ernie-thu": biomedical["uberon"] | {"recipe": "ernie-thu", "vectors": out / "vectors", "steps": 200},
    }


def main(data: Path, out: Path, chosen: list[str]) -> None:
    """Print a row for each objective and part: targets, majority, before, after, losses, and the stages."""
    for name, arguments in runs(data, out).items():
        if chosen and name not in chosen:
            continue
        if "vectors" in arguments:
            knowlink.embed(arguments["vectors"], kb=arguments["kb"], overwrite=True)
        report = knowlink.pretrain(out / name, dev_batches=16, overwrite=True, **{"encoder": ENGLISH} | arguments)
        print(f"{name}: {report['steps']} steps, {report['tokens']:,} tokens, {report['minutes']} minutes")
        for objective, details in report["details"].items():
            for part, each in {"": details, **details["parts"]}.items():
                keys = "targets", "majority", "before", "after", "loss_before", "loss_after"
                print(" ", objective, part, *(each[key] for key in keys), each.get("by_stage", ""), flush=True)
        if name.startswith("libert"):
            lists = runs(data, out)["libert"]["pairs"]
            for encoder in (ENGLISH, out / name):
                print(
                    " ", encoder, knowlink.probe(encoder, similarity=data / "probes/simlex.tsv.gz", trained_pairs=lists)
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
