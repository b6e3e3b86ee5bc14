"""An invented domain that a tiny random model can learn in seconds."""

import random

from helpers import doc, invented_names

ENTITIES = 12


class World:
    """Each entity has a name and a cue word. Each two share a short name, which only the cue tells apart."""

    def __init__(self):
        words = iter(invented_names(400))
        self.names, self.cues, self.short, self.filler, self.odd = (
            [next(words) for _ in range(count)] for count in (ENTITIES, ENTITIES, ENTITIES // 2, 20, 15)
        )
        self.unknown = random.Random(0).sample([f"{a} {b}" for a in self.odd for b in self.odd if a < b], 100)
        self.kb = [
            {"id": f"e{n}", "name": name, "aliases": [f"{name} {self.filler[n]}"], "description": f"{cue} and {cue}"}
            for n, (name, cue) in enumerate(zip(self.names, self.cues, strict=True))
        ]
        self.train, self.dev, self.test = (self.documents(count, seed) for seed, count in enumerate([120, 40, 40]))

    def documents(self, count, seed):
        rng, documents = random.Random(seed), []
        for number in range(count):
            entities, sentences = rng.sample(range(ENTITIES), 3), []
            for n in entities:
                # Each split has odd names of its own, which only the detector can find.
                name = rng.choices(
                    [self.names[n], self.short[n // 2], self.unknown[seed * 30 + rng.randrange(30)]], [2, 5, 1]
                )[0]
                sentences.append(
                    f"The {rng.choice(self.filler)} took [{name}] with {self.cues[n]} {rng.choice(self.filler)}."
                )
            documents.append(doc(" ".join(sentences), *(f"e{n}" for n in entities), id=f"{seed}-{number}"))
        return documents


def tiny_model(folder, family, world, head=False):
    """Save a random model with a tokenizer of its family's kind, and perhaps a mask token and a masked-word head."""
    import transformers
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

    specials = ["<s>", "<pad>", "</s>", "<unk>"] + ["<mask>"] * head
    if family in ("Roberta", "XLMRoberta", "ModernBert"):
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
        split = pre_tokenizers.Metaspace() if family == "XLMRoberta" else pre_tokenizers.ByteLevel(False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Punctuation(), split])
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=specials, show_progress=False)
        tokenizer.train_from_iterator([each["text"] for each in world.train], trainer)
    else:
        words = ["the", "took", "with", "and", ".", *world.names, *world.cues, *world.short, *world.filler, *world.odd]
        pieces = [prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz[]/"]
        ids = {token: number for number, token in enumerate([*specials, *words, *pieces])}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token="<unk>"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    names = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    names |= {"mask_token": "<mask>"} if head else {}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(folder)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    sizes |= {"hidden_dim": 64} if family == "DistilBert" else {}
    sizes |= {"type_vocab_size": 1} if "Roberta" in family else {}
    config = getattr(transformers, f"{family}Config")(vocab_size=tokenizer.get_vocab_size(), pad_token_id=1, **sizes)
    transformers.set_seed(0)
    (transformers.AutoModelForMaskedLM if head else transformers.AutoModel).from_config(config).save_pretrained(folder)
    return folder
