"""Small dumps in MediaWiki's XML."""

from xml.sax.saxutils import escape, quoteattr


def dump(pages, lang="en", namespaces=None):
    """Each page is its title and its wikitext, or a tuple that holds the title that it redirects to."""
    names = "".join(f'<namespace key="{key}">{name}</namespace>' for key, name in (namespaces or {1: "Talk"}).items())
    site = (
        f"<dbname>{lang}wiki</dbname><base>https://{lang}.wikipedia.org/wiki/X</base><namespaces>{names}</namespaces>"
    )
    body = "".join(
        f"<page><title>{escape(title)}</title><ns>{int(title.startswith('Talk:'))}</ns><id>{number}</id>"
        + (f"<redirect title={quoteattr(text[0])}/>" if isinstance(text, tuple) else "")
        + f"<revision><text>{escape(text if isinstance(text, str) else '#GO [[x]]')}</text></revision></page>\n"
        for number, (title, text) in enumerate(pages.items(), 1)
    )
    return f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">\n<siteinfo>{site}</siteinfo>\n{body}</mediawiki>\n'


def page_props(*ids):
    rows = ",".join(
        f"({n},'page_image','\\'x,(',NULL),({n},'wikibase_item','{id}',NULL)" for n, id in enumerate(ids, 1)
    )
    return f"-- MySQL dump\nINSERT INTO `page_props` VALUES {rows};\n".encode().replace(b"x", b"\xff")
