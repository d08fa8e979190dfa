"""Extracts the visible text of a web page. ir_datasets' extraction joins adjacent elements into one word."""

import regex
from ir_datasets.util.html_parsing import decode_html
from lxml import etree, html

from rankbench.text.tokens import normalise

_HIDDEN_TAGS = ("script", "style", "noscript", "template", "select", "iframe")
_INLINE_TAGS = {"b", "i", "u", "em", "strong", "font", "big", "small", "sub", "sup"}


def extract_page_text(body: bytes, headers: bytes) -> str:
    source = regex.sub(r"\p{Cc}", " ", decode_html(body, headers))
    # Browsers also render the content after these closing tags.
    source = regex.sub(r"(?i)</(?:html|body)\s*>", " ", source)
    page = etree.fromstring(f"{source} ".encode(), html.HTMLParser(encoding="utf-8"))
    if page is None:
        return ""
    etree.strip_elements(page, *_HIDDEN_TAGS, etree.Comment, etree.ProcessingInstruction, with_tail=False)
    parts = []
    for event, element in etree.iterwalk(page, ("start", "end")):
        separator = "" if element.tag in _INLINE_TAGS else " "
        parts += [separator, (element.text if event == "start" else element.tail) or ""]
    return normalise("".join(parts))
