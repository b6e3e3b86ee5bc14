"""What a pre-training run can be told."""

from typing import Annotated

from msgspec import Meta

from knowlink.train.settings import Positive, Schedule

MOST_STEPS = 10**7

Share = Annotated[float, Meta(gt=0, le=1)]
Chance = Annotated[float, Meta(ge=0, le=1)]


class Settings(Schedule, kw_only=True):
    """How an encoder is pre-trained. The minutes start once the corpus has been read.

    Attributes:
        from_scratch: Take only the encoder's shape and tokenizer, and start from random weights.
        epochs: The most passes over the data; on little data, training ends before its minutes are up.
        length: The most tokens in an example. By default 128, or what the model can read.
        batch_tokens: About how many tokens a step reads. By default it suits the device.
        dev_batches: On how many held-out batches each objective is scored. By default it suits the run's length.
        dropout: Whether the encoder's own dropout is on.
        min_probability: From which probability one of the linker's answers is a mention.
        match_aliases: Whether a linked entity's other names in its document are mentions too.
        shuffled: The control: mentions move to random words of their text, and word pairs are paired anew.
        task_embeddings: Whether each kind of batch adds a vector of its own to the words.
        continual: Bring in one batch a stage, and give it this share of its steps in each later stage.
    """

    steps: Annotated[int, Meta(ge=1, le=MOST_STEPS)] | None = None
    from_scratch: bool = False
    epochs: Positive = 10
    length: Annotated[int, Meta(ge=16)] | None = None
    batch_tokens: Annotated[int, Meta(ge=64, le=2**22)] | None = None
    dev_batches: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    dropout: bool = False
    min_probability: Chance = 0.8
    match_aliases: bool = False
    shuffled: bool = False
    task_embeddings: bool = False
    continual: Share | None = None
