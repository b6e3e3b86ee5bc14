"""The forms under which names are compared."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

import msgspec
import regex

from knowlink.data.documents import fingerprint

# Scripts that do not put spaces around names. Each of their characters is matched as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
# A trailing + or # belongs to the word (C++, C#, CD4+); soft hyphens and joiners do not break one.
_WORD = regex.compile(
    rf"{_LETTER}[{_LETTER}\p{{M}}\xad\u200c\u200d]*(?:[+#]+(?!{_LETTER}))?|[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]][\p{{M}}ﾞﾟ]*",
    regex.VERSION1,
)
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+(?:[+#]+(?![A-Za-z0-9]))?")
_IS_UNSPACED = regex.compile(rf"[{_UNSPACED}]")
_GAP_IN_UNSPACED = regex.compile(rf"(?<=[{_UNSPACED}]\p{{M}}*) (?=[{_UNSPACED}])")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}]\p{M}*)\p{M}|\p{Cf}")
_DIGITS = regex.compile(r"\d+")
_NUMBERED = re.compile(r"([^\W\d]{2,})(\d+)")
_ROMAN = {
    tens + units: str(10 * len(tens) + value)
    for tens in ("", "x", "xx", "xxx")
    for value, units in enumerate(["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"])
    if tens or units
}
MAX_NAME_CHARACTERS = 500


class Word(NamedTuple):
    """A word in lower case, its key, what it puts in a bag, and its bits in a name's `words` and `numbers`."""

    plain: str
    key: str
    pieces: tuple[str, ...]
    bits: int
    number_bits: int
    unspaced: bool


class Name(msgspec.Struct, gc=False):
    """A name at several degrees of looseness.

    Attributes:
        text: As written.
        plain: In lower case, without punctuation.
        key: Also without accents or plural endings, and with Arabic numerals. This is what detection matches.
        bag: The key's words, sorted. Names with one bag share a vector.
        words: A 64-bit signature of the set of words.
        numbers: The same for the numbers among them.
    """

    text: str
    plain: str
    key: str
    bag: str
    words: int
    numbers: int

    @property
    def hash(self) -> int:
        """The bag's fingerprint."""
        return fingerprint(self.bag)


def find_words(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word."""
    # Letting go of the GIL at each word costs more than the match, above all beside another thread.
    matches = _ASCII_WORD.finditer(text) if text.isascii() else _WORD.finditer(text, concurrent=False)
    return [match.span() for match in matches]


def _singular(word: str) -> str:
    if len(word) < 4 or word[-1] != "s" or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("sses", "xes", "shes", "tches")) else word[:-1]


def _bit(text: str) -> int:
    return 1 << crc32(text.encode()) % 63


@lru_cache(maxsize=2**17)
def read_word(text: str) -> Word:
    """Normalise one word."""
    plain = unicodedata.normalize("NFKC", text).lower()
    key = plain if plain.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFD", plain.casefold()))
    key = _ROMAN.get(key) or _singular(key)
    number_bits = 0 if key.isalpha() else sum({_bit(digits) for digits in _DIGITS.findall(key)})
    # IL2 and IL-2 are one name.
    pieces = numbered.groups() if number_bits and (numbered := _NUMBERED.fullmatch(key)) else (key,)
    unspaced = not text.isascii() and bool(_IS_UNSPACED.match(text))
    return Word(plain, key, pieces, sum(set(map(_bit, pieces))), number_bits, unspaced)


def read_name(text: str) -> Name:
    """Normalise a name or a mention's text."""
    head = text[:MAX_NAME_CHARACTERS]
    pattern = _ASCII_WORD if head.isascii() else _WORD
    # A name with no words in it, such as a symbol, stands for itself.
    words = [read_word(word) for word in pattern.findall(head) or [" ".join(head.split())]]
    word_bits = number_bits = 0
    for word in words:
        word_bits |= word.bits
        number_bits |= word.number_bits
    key = " ".join([word.key for word in words])
    if pattern is _WORD and any(word.unspaced for word in words):
        # Here a word is one character, and characters in another order are another name.
        plain = " ".join(unicodedata.normalize("NFKC", head).lower().split())
        return Name(text, plain, key, _GAP_IN_UNSPACED.sub("", key), word_bits, number_bits)
    bag = " ".join(sorted([piece for word in words for piece in word.pieces]))
    return Name(text, " ".join([word.plain for word in words]), key, bag, word_bits, number_bits)


def spoken(name: Name, cased: bool) -> str:
    """Return what an encoder reads: the plain form, with capitals for a cased model, though not in shouting."""
    if not cased or _IS_UNSPACED.search(name.plain):
        return name.plain
    words = _WORD.findall(unicodedata.normalize("NFKC", name.text[:MAX_NAME_CHARACTERS]))
    return " ".join(word.title() if len(word) > 4 and word.isupper() else word for word in words) or name.plain


def is_acronym(text: str) -> bool:
    """Say whether a text is short and mostly capitals, like WHO, A-T, mRNA or NSAIDs."""
    if len(text) > 8 or text.islower():
        return False
    capitals = sum(map(str.isupper, text))
    return capitals > sum(map(str.islower, text)) or (capitals > 1 and len(text) <= 5 and " " not in text)
