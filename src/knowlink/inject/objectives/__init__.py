"""The objectives that recipes name."""

from knowlink.inject.objectives.base import Objective
from knowlink.inject.objectives.capitals import Capitals
from knowlink.inject.objectives.dialogue import RealDialogue
from knowlink.inject.objectives.entity_autoencoder import EntityAutoencoder
from knowlink.inject.objectives.labelled_pairs import Discourse, Relevance
from knowlink.inject.objectives.masked_spans import MaskedSpans
from knowlink.inject.objectives.masked_words import MaskedWords
from knowlink.inject.objectives.next_sentence import NextSentence
from knowlink.inject.objectives.replaced_entities import ReplacedEntities
from knowlink.inject.objectives.sentence_distance import SentenceDistance
from knowlink.inject.objectives.sentence_order import SentenceOrder
from knowlink.inject.objectives.span_boundary import SpanBoundary
from knowlink.inject.objectives.token_document import TokenDocument
from knowlink.inject.objectives.units import MaskedEntities, MaskedKnowledge, MaskedPhrases
from knowlink.inject.objectives.word_pairs import WordPairs

_BUILT_IN: list[type[Objective]] = [
    MaskedWords,
    NextSentence,
    MaskedSpans,
    SpanBoundary,
    ReplacedEntities,
    MaskedPhrases,
    MaskedEntities,
    RealDialogue,
    MaskedKnowledge,
    Capitals,
    TokenDocument,
    SentenceOrder,
    SentenceDistance,
    Discourse,
    Relevance,
    WordPairs,
    EntityAutoencoder,
]
OBJECTIVES = {objective.name: objective for objective in _BUILT_IN}
