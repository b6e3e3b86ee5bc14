"""Turn an article's wikitext into prose, with the place and the target of each link.

Every pattern here takes time in proportion to the page, however its markup is broken. Run as a program, this
answers each line of JSON on its standard input, for `workers`.
"""

import html
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import unquote

import msgspec

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_HIDDEN = "ref|references|math|chem|ce|gallery|imagemap|timeline|score|syntaxhighlight|source|pre|table|graph|hiero"
_HIDDEN += "|mapframe|maplink|templatedata|includeonly|inputbox|categorytree"
_ELEMENT = re.compile(
    rf"<({_HIDDEN})\b[^<>]*+(?:(?<=/)>|>(?:[^<]++|<(?!/?\1\b[^<>]*+(?<!/)>))*+</\1\s*>)", re.IGNORECASE
)
_NOWIKI = re.compile(r"<nowiki>([^<]*+)</nowiki>")
_ARGUMENT = r"((?:[^|{}\[=]++|\[\[[^\[\]{}]*+]])*+)"
# The few templates whose argument is a part of the sentence.
_WRAPPER = re.compile(
    rf"\{{\{{(?:(?:[Ll]ang|[Tt]ransl)\|[\w-]++|[Ll]ang-[\w-]++|[Nn]owrap|[Nn]obr|[Ss]mall|[Nn]ihongo)\|{_ARGUMENT}(?:\|[^{{}}]*+)?}}}}"
)
_MEASURE = re.compile(r"\{\{(?:[Cc]onvert|cvt)\|([\d.,−-]++)(?:\|(to|and|-|–)\|([\d.,]++))?\|([^|{}]++)[^{}]*+}}")
_NESTING = re.compile(r"\{\{|}}|\n[ :]*+\{\||\n *+\|}(?!})")
_BRACKETS = re.compile(r"\[\[|]](?!](?!]))")
_PREFIXED = re.compile(r"\[\[ *+([^\[\]|:\n]{1,40}+):([^\[\]|\n]*+)")
_MEDIA = re.compile(r"\.(jpe?g|png|gif|svg|tiff?|og[gva]|webm|webp|pdf|djvu|midi?|wav|flac|mp3|xcf)\s*$", re.IGNORECASE)
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
_SISTERS = re.compile(
    r"[bcdmnqsvw]|wikt|voy|mw|wp|doi|iarchive|meta|commons|species|wiktionary|wiki(source|quote|books|news|versity|voyage|data"
    r"|species|pedia)|project|help|template|user|special|talk|portal|media"
)
_EXTERNAL = re.compile(r"\[(?:https?:|ftp:|mailto:)?//[^\s\[\]]*+ *+((?:[^\[\]\n]++|\[\[[^\[\]\n]*+]])*+)]")
_BREAK = re.compile(r"</?(?:br|p|div|blockquote|li|dd|dt|hr)\b[^<>]*+>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-zA-Z][a-zA-Z\d]*+(?:\s[^<>\n]*+)?/?>")
_EMPHASIS = re.compile(r"'''''|'''|''")
_SWITCH = re.compile(r"__[^\W_a-z]++(?:_[^\W_a-z]++)?__")
_NO_PROSE = re.compile(r"\n(?:[=|!]|----|\{\|)[^\n]*+")
_MARKER = re.compile(r"\n[*#:; \t]++")
# What a template leaves behind in brackets.
_EMPTIED = re.compile(r"\((?:[ ,;:]*+\)|([ ,;]++))")
_EMPTIED_WIDE = re.compile(r"（[ ，、；]*+）")
_SPACES = re.compile(r" (?: ++|(?=[,.;)](?:\s|\Z)))")
_BLANK = re.compile(r"\n[\s,.;:]*\n")
# Small letters after a link belong to it, in scripts that have spaces.
_TRAIL = "[a-zß-öø-ɏάέήίΰ-ώа-џґա-ևא-תء-يپچژکگی\u0900-\u0963\u0971-\u09e3\u0a00-\u0dff]*+"
_LINK = r"\[\[([^\[\]|\n]*+)(?:\|([^\[\]\n]*+))?]]({})"
_STRAY = re.compile(r"\[\[|]]|\{\{|}}")
_DISAMBIGUATION = re.compile(
    r"\{\{\s*+(?:(?:[\w -]{1,30} )?disambiguation|disambig(?:ua|uasi)?|dis?amb|dab|hndis|geodis|numberdis|homonymie"
    r"|begriffsklärung|desambiguación|desambiguação|desambiguació|dp|ujednoznacznienie|rozcestník|egyért|förgrening"
    r"|täsmennyssivu|flertydig|pekerside|dezambiguizare|anlam ayrımı|nozīmju atdalīšana|zeimeibu škiršona|توضيح"
    r"|неоднозначность|многозначность|неоднозначність|пояснение|вишезначна одредница|αποσαφήνιση|αποσαφ|aimai"
    r"|(?:人名の|地名の)?曖昧さ回避|消歧义|消歧義|동음이의|ابهام‌زدایی|פירושונים|trang định hướng"
    r"|দ্ব্যর্থতা নিরসন|बहुविकल्पी शब्द)\s*+[|}]",
    re.IGNORECASE,
)
_OPENING = re.compile(r"^[^*#:; \n].{20,}", re.MULTILINE)
_LONGEST_CAPTION = 5000


class Site(msgspec.Struct, frozen=True):
    """What a wiki's text depends on. Its namespaces are in lower case; a link to an `unseen` one shows no text."""

    lang: str
    namespaces: frozenset[str]
    unseen: frozenset[str]
    capitalised: bool


class Article(msgspec.Struct, array_like=True):
    """Prose, each link as (start, end, title), and the opening paragraph."""

    text: str
    links: list[tuple[int, int, str]]
    opening: str
    is_disambiguation: bool


def parse(wikitext: str, site: Site) -> Article:
    """Keep paragraphs and list items; leave out templates, tables, notes, headings, pictures and categories."""
    text = _COMMENT.sub("", "\n" + wikitext)
    if "__DISAMBIG__" in text or _DISAMBIGUATION.search(text):
        return Article("", [], "", True)
    text = _ELEMENT.sub(
        "", _NOWIKI.sub(lambda match: re.sub(r"[^\w\s&;]", lambda c: f"&#{ord(c[0])};", match[1]), text)
    )
    text = _MEASURE.sub(lambda match: " ".join(filter(None, match.groups())), _WRAPPER.sub(r"\1", text))
    text = _without(text, _nested(text))
    text = _without(text, _unseen_links(text, site))
    # A tag that stops a link's trail must outlast the others.
    text = _TAG.sub("", _BREAK.sub(" ", _EXTERNAL.sub(r"\1", text).replace("]]<nowiki/>", "]]&#8203;")))
    text = _NO_PROSE.sub("\n", _SWITCH.sub("", text)).replace("&nbsp;", " ")
    text = _EMPHASIS.sub("", text.replace("]]''", "]]&#8203;''"))
    opening = _OPENING.search(text)
    return Article(*_linked(text, site), _linked("\n" + opening[0], site)[0] if opening else "", False)


def title_of(target: str, site: Site) -> str:
    """Write a link's target as its page's title."""
    if "&" in target or "%" in target:
        target = unquote(html.unescape(target))
    title = " ".join(target.partition("#")[0].replace("_", " ").strip("\u200e\u200f").split())
    first = title[:1].upper()
    return first + title[1:] if site.capitalised and len(first) == 1 and site.lang != "ka" else title


def _nested(text: str) -> list[tuple[int, int]]:
    """Find the outermost templates and tables. What is never closed is not one."""
    opened: list[tuple[bool, int]] = []
    spans: list[tuple[int, int]] = []
    templates = 0
    for match in _NESTING.finditer(text):
        is_template = (token := match[0]) in ("{{", "}}")
        if token[-1] != "}":
            opened.append((is_template, match.start() + (not is_template)))
            templates += is_template
        elif templates if is_template else opened and not opened[-1][0]:
            while (last := opened.pop())[0] != is_template:
                pass
            templates -= is_template
            while spans and spans[-1][0] > last[1]:
                spans.pop()
            spans.append((last[1], match.end()))
    return spans


def _unseen_links(text: str, site: Site) -> Iterator[tuple[int, int]]:
    """Find pictures with their captions, categories, and links to other languages."""
    reached = 0
    for link in _PREFIXED.finditer(text):
        prefix, rest, after = link[1].strip(), link[2], text[link.end() : link.end() + 3]
        # A wiki takes other words for its categories too, which its dump does not list. They stand alone in a line.
        is_alone = text[link.start() - 1] == "\n" and after in ("]]\n", "]]") and rest[:1] != " "
        is_foreign = _LANGUAGE.fullmatch(prefix) and after.startswith("]]")
        if link.start() >= reached and (prefix.lower() in site.unseen or _MEDIA.search(rest) or is_alone or is_foreign):
            reached = _link_end(text, link.start())
            yield link.start(), reached


def _link_end(text: str, start: int) -> int:
    """Find the end of a link that may hold others. One that is never closed ends with its paragraph."""
    limit, depth = min(len(text), start + _LONGEST_CAPTION), 0
    stop = paragraph if (paragraph := text.find("\n\n", start, limit)) >= 0 else limit
    for bracket in _BRACKETS.finditer(text, start, stop):
        if not (depth := depth + (1 if bracket[0] == "[[" else -1)):
            return bracket.end()
    return stop


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    kept, reached = [], 0
    for start, end in spans:
        kept.append(text[reached:start])
        reached = end
    return "".join([*kept, text[reached:]])


@lru_cache
def _link_pattern(lang: str) -> re.Pattern[str]:
    return re.compile(_LINK.format("" if lang.partition("-")[0] in ("ja", "zh", "ko", "th", "wuu", "yue") else _TRAIL))


def _linked(text: str, site: Site) -> tuple[str, list[tuple[int, int, str]]]:
    """Tidy the spaces, and put each link's words in its place."""
    text = _EMPTIED.sub(lambda match: "(" * bool(match[1]), _EMPTIED_WIDE.sub("", _MARKER.sub("\n", text)))
    text = _SPACES.sub(lambda match: " " * (len(match[0]) > 1), text)
    text = text.replace(" ,", ",").replace(", )", ")").replace(",)", ")").replace(";)", ")")
    parts = _link_pattern(site.lang).split(_BLANK.sub("\n\n", text.replace(" \n", "\n")).strip())
    texts, links = [_plain(parts[0])], []
    length = len(texts[0])
    for target, label, trail, after in zip(parts[1::4], parts[2::4], parts[3::4], parts[4::4], strict=True):
        shown = _plain((label or target.lstrip(": ")) + trail)
        if (
            (words := shown.strip())
            and (":" not in target or is_article(target := target.lstrip(": "), site))
            and (title := title_of(target, site))
        ):
            start = length + shown.index(words[0])
            links.append((start, start + len(words), title))
        texts.append(shown := shown + _plain(after))
        length += len(shown)
    return "".join(texts), links


def is_article(target: str, site: Site) -> bool:
    """Say whether a title is of the main namespace of this very wiki."""
    prefix, colon, rest = target.partition(":")
    key = prefix.strip().replace("_", " ").lower()
    return not colon or not (
        key in site.namespaces or _SISTERS.fullmatch(key) or (_LANGUAGE.fullmatch(key) and rest[:1] != " ")
    )


def _plain(text: str) -> str:
    if "[" in text or "]" in text or "{" in text or "}" in text:
        text = _STRAY.sub("", text)
    return html.unescape(text).replace("\u200b", "") if "&" in text else text


def _serve() -> None:
    for line in sys.stdin.buffer:
        site, pages = msgspec.json.decode(line, type=tuple[Site, list[str]])
        sys.stdout.buffer.write(msgspec.json.encode([parse(each, site) for each in pages]) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
