"""An invented land, whose text holds something for every objective to learn."""

import random

from helpers import doc, invented_names

FAMILIES = ["Bert", "Roberta", "XLMRoberta", "DistilBert", "MPNet"]
TOWNS = 8


class Land:
    """A document tells of one town. Each town has its river, and each place in a paragraph its own verb."""

    def __init__(self):
        words = iter(invented_names(200, seed=3))
        self.towns, self.rivers, self.verbs, self.adjectives, self.nouns = (
            [next(words) for _ in range(count)] for count in (TOWNS, TOWNS, 3, 6, 6)
        )
        # What the shared tiny tokenizers are made from.
        self.names, self.cues, self.short = self.towns, self.rivers, self.verbs
        self.filler, self.odd = self.adjectives + self.nouns, [",", "however", "thus", "port"]
        self.kb = [
            {
                "id": f"t{n}",
                "name": town.title(),
                "aliases": [f"Port {town.title()}"],
                "types": ["town"],
                "relations": [["lies_on", f"r{n}"]],
            }
            for n, town in enumerate(self.towns)
        ] + [{"id": f"r{n}", "name": river.title(), "types": ["river"]} for n, river in enumerate(self.rivers)]
        self.train = [self.document(number) for number in range(240)]
        rng = random.Random(0)
        self.dialogues = [
            {
                "turns": [
                    f"{self.verbs[turn]} {self.towns[n % TOWNS]} {rng.choice(self.nouns)} {rng.choice(self.adjectives)}"
                    for turn in range(3)
                ]
            }
            for n in range(600)
        ]
        self.relevance = [
            {
                "text": f"{self.towns[n % TOWNS]} {self.nouns[n % 5]} {self.adjectives[n // 40 % 6]}",
                "text_pair": title,
                "label": label,
            }
            for n in range(240)
            for label, title in enumerate([self.nouns[n % 6], self.rivers[n % TOWNS], self.towns[n % TOWNS]])
        ]

    def document(self, number):
        rng, n, sentences = random.Random(number), number % TOWNS, []
        for place in range(9):
            kind, opening = rng.randrange(6), ["", "However, ", "Thus, "][place % 3]
            town, river, thing = self.towns[n].title(), self.rivers[n].title(), self.nouns[kind]
            sentences.append(
                f"{opening}[{town}] {self.verbs[place % 3]} the {self.adjectives[kind]} {thing} with [{river}]."
            )
        return doc(" ".join(sentences), *[f"t{n}", f"r{n}"] * 9, id=str(number))
