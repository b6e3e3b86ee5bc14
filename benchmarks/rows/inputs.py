"""Texts of other shapes, made from real documents."""

from collections.abc import Iterator
from itertools import cycle, islice

from msgspec.structs import replace

from knowlink import Document, Mention
from knowlink.link.text.sites import Reading


def sentences(documents: list[Document]) -> Iterator[Document]:
    """Yield the sentence of each document's last mention, with that mention."""
    for each in filter(lambda document: document.mentions, documents):
        (site,) = Reading(each.text).sites([(each.mentions[-1].start, each.mentions[-1].end, None)])
        yield Document(each.id, site.window.text, [Mention(site.window.start, site.window.end)])


def snippets(documents: list[Document], count: int) -> Iterator[Document]:
    """Yield short documents around real mentions. Each has a word of its own, and one in fifty a name of its own."""
    spans = [(each.text, mention) for each in documents for mention in each.mentions]
    for number, (text, mention) in enumerate(islice(cycle(spans), count)):
        before = text[max(0, mention.start - 50) : mention.start]
        name = mention.text + f" {number}" * (number % 50 == 0)
        whole = f"{before}{name}{text[mention.end :][:50]} r{number}"
        yield Document(str(number), whole, [Mention(len(before), len(before) + len(name))])


def book(documents: list[Document], characters: int) -> Document:
    """Join documents into one."""
    texts, mentions, length = [], [], 0
    for document in cycle(documents):
        if length + len(document.text) > characters:
            break
        mentions += [Mention(length + each.start, length + each.end) for each in document.mentions]
        texts.append(document.text)
        length += len(document.text) + 2
    return Document("book", "\n\n".join(texts), mentions)


def copies(documents: list[Document], times: int) -> Iterator[Document]:
    """Repeat documents, each time with another last sentence."""
    return (replace(d, id=f"{d.id}-{n}", text=f"{d.text} Copy {n}.") for n in range(times) for d in documents)


def unmarked(documents: list[Document]) -> list[Document]:
    """Leave the mentions to be found."""
    return [replace(each, mentions=None) for each in documents]
