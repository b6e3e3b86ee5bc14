"""Test MOLEMAN's claims: train variants for the same minutes each, and score them by the nearest row alone.

Every variant searches the same entities and mentions, which are sampled to keep the marked layout affordable.
Results go to INDEXES/claims.jsonl, and what is there already is not run again.
"""

import json
import random
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sets import parser, sources

from knowlink import read_documents, read_entities, train_encoder
from knowlink.encode.encoder import Encoder
from knowlink.encode.vectors import widen
from knowlink.link.views import Views
from knowlink.train.material import Example, Material

VARIANTS = {
    "MOLEMAN": {"method": "moleman"},
    "Model F": {"method": "model-f"},
    "fast": {"method": "fast"},
    "MOLEMAN, no hard negatives": {"method": "moleman", "rounds": 1},
    "MOLEMAN, no descriptions": {"method": "moleman", "descriptions": False},
}
QUERIES, ENTITIES, MENTIONS = 1200, 2500, 4000
CAPS = [1, 2, 5, 10, MENTIONS]
RARE = 2


def sample(material: Material) -> tuple[list[Example], list[int], list[Example]]:
    """Draw the queries, the entities and, in random order, the mentions to index: at least one of each that has any."""
    rng = random.Random(0)
    queries = rng.sample(material.dev_examples, min(QUERIES, len(material.dev_examples)))
    others = rng.sample(range(len(material.entities)), len(material.entities))
    entities = list(dict.fromkeys([*(each.entity for each in queries), *others]))[:ENTITIES]
    wanted = set(entities)
    mentions = [each for each in rng.sample(material.examples, len(material.examples)) if each.entity in wanted]
    firsts = {each.entity: place for place, each in reversed(list(enumerate(mentions)))}
    return queries, entities, [each for n, each in enumerate(mentions) if n < MENTIONS or firsts[each.entity] == n]


def score(folder: Path, material: Material, descriptions: bool) -> dict:
    """Return an encoder's accuracy overall, on rare entities, by language and at each cap; and its speed."""
    queries, entities, mentions = sample(material)
    with closing(Encoder(folder)) as encoder:
        towers, started = encoder.manifest.two_towers, time.perf_counter()
        # All of some documents' mentions are timed, since in the fast layout they share their passes.
        Views(encoder).full([each.site for each in material.dev_examples[:300]])
        rate = 300 / (time.perf_counter() - started)
        mentions = [] if towers else mentions
        described = [n for n in entities if towers or (descriptions and n < material.listed)]
        asked, labelled = (Views(encoder).full([each.site for each in part]) for part in (queries, mentions))
        rows = np.concatenate([labelled, encoder.descriptions([material.described(n) for n in described])])
    wide, scale = widen(rows[:, 0])
    cosines, owners = asked[:, 0] @ (wide * scale[:, None]).T, np.array([each.entity for each in mentions] + described)
    taken: Counter[int] = Counter()
    places = [taken.update([each.entity]) or taken[each.entity] for each in mentions] + [0] * len(described)
    gold = np.array([each.entity for each in queries])
    right = {cap: owners[np.where(np.array(places) <= cap, cosines, -np.inf).argmax(axis=1)] == gold for cap in CAPS}
    times, languages = Counter(material.example_entities.tolist()), defaultdict(list)
    for each, won in zip(queries, right[MENTIONS], strict=True):
        languages[material.dev[each.text].document.lang].append(won)
    rare = np.array([times[entity] <= RARE for entity in gold])
    return {
        "queries": len(queries),
        "accuracy": percent(right[MENTIONS]),
        "rare queries": int(rare.sum()),
        "rare": percent(right[MENTIONS][rare]),
        "languages": {lang: percent(flags) for lang, flags in sorted(languages.items())},
        "caps": [percent(flags) for flags in right.values()],
        "mentions a second": round(rate),
    }


def percent(flags: list[bool] | np.ndarray) -> float:
    """Return the share of true flags."""
    return round(100 * float(np.mean(flags)), 1)


def plot(results: list[dict], path: Path) -> None:
    """Plot accuracy against the cap on mentions, for each set."""
    names = list(dict.fromkeys(each["set"] for each in results))
    figure = Figure((4.5 * len(names), 3.6), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        for each in (each for each in results if each["set"] == name):
            colour = f"C{list(VARIANTS).index(each['variant'])}"
            axes.plot([*map(str, CAPS[:-1]), "all"], each["caps"], marker="o", color=colour, label=each["variant"])
        axes.set(title=name, xlabel="Mentions indexed for an entity", ylabel="Accuracy (%)")
        axes.legend(fontsize="small")
    figure.savefig(path)


if __name__ == "__main__":
    options = parser(__doc__, ["uberon", "xlbel"])
    options.add_argument("--minutes", type=float, default=30)
    options.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options.add_argument("--plot", type=Path)
    args = options.parse_args()
    (log := args.indexes / "claims.jsonl").touch()
    for name in args.sets:
        kb, corpus, dev = sources(args.data / name)
        test = read_documents(args.data / name / "test.jsonl.gz")
        material = Material(read_entities(kb) if kb else [], read_documents(corpus), test)
        done = {each["variant"] for each in map(json.loads, log.read_text().splitlines()) if each["set"] == name}
        for variant in (each for each in args.variants if each not in done):
            settings, folder = VARIANTS[variant], args.indexes / f"{name}-variant-{list(VARIANTS).index(variant)}"
            batch = {} if variant == "fast" else {"batch_tokens": 2048}
            run = train_encoder(folder, kb, corpus, dev=dev, minutes=args.minutes, overwrite=True, **settings, **batch)
            result = {"set": name, "variant": variant} | {key: run[key] for key in ("steps", "minutes", "improved")}
            with log.open("a") as file:
                print(json.dumps(result | score(folder, material, settings.get("descriptions", True))), file=file)
    print(log.read_text(), end="")
    if args.plot:
        plot(list(map(json.loads, log.read_text().splitlines())), args.plot)
