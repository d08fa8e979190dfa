"""Reads TREC topics and documents in SGML or XML, with the parsers of ir_datasets."""

import html
import io
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from rankbench.data.columns import Row
from rankbench.data.lines import MAX_CHARACTERS, InputFileError, read_numbered_lines, read_text
from rankbench.errors import RankbenchError

_SGML_FIELDS = {r"<num>\s*(Number:)?": "query_id", r"<(title|query)>\s*(Topic:)?": "text", "<": "other"}
_XML_FIELDS = {"number": "query_id", "num": "query_id", "id": "query_id", "query": "text", "title": "other"}
_MARKUP_START = re.compile(r"(?i)\s*(?:<\?xml|<!|<(?:doc|top|topics?)[\s>]|(?:<\w[^<>]*>\s*)+(?:$|<topic\b))")


class _Topic(NamedTuple):
    query_id: str | None
    text: str | None
    other: str | None


def is_markup(first_line: str) -> bool:
    """Return whether a file starts with a declaration, a TREC record, or a line that has only tags."""
    return _MARKUP_START.match(first_line) is not None


def read_topics(path: Path, encoding: str | None) -> Iterator[Row]:
    """Yield each topic's number and its title or query."""
    text = read_text(path, encoding, "Save the topics as TSV")
    return _read_sgml_topics(path, encoding) if re.search(r"(?i)<top[\s>]", text) else _read_xml_topics(path, text)


def read_sgml_documents(path: Path, encoding: str | None) -> Iterator[Row]:
    """Yield each document's DOCNO and the text of its content tags or, if it has none, all of its text."""
    from ir_datasets.formats.trec import CONTENT_TAGS
    from ir_datasets.util.html_parsing import sax_html_parser

    content_tags = {*map(str.lower, CONTENT_TAGS), "abstract", "content", "contents", "description"}
    fields = [{"docno"}, {"dochdr"}, content_tags, None]
    for line_number, markup in _split_elements(path, encoding, "DOC"):
        # An HTML parser discards HEAD and BODY tags, and joins the words of adjacent elements.
        markup = re.sub(r"(?i)<(/?)(?:head|body)\b", r"<\1text", markup).replace("</", " </")
        markup = re.sub(r"(?s)<!\[CDATA\[(.*?)\]\]>", lambda match: html.escape(match[1]), markup)
        markup = re.sub(r"<(?!!|[^<>]*>)", "&lt;", markup)  # in "a<b", the parser would discard the rest as a tag
        doc_id, _, content, other_text = sax_html_parser(markup, fields=fields)
        if not doc_id or len(re.findall(r"(?i)<docno[\s>]", markup)) > 1:
            raise InputFileError(path, line_number, "this TREC document must have exactly one <DOCNO>, with its id")
        yield line_number, {"id": doc_id, "text": content or other_text}


def _read_sgml_topics(path: Path, encoding: str | None) -> Iterator[Row]:
    from ir_datasets.formats import TrecQueries

    for line_number, markup in _split_elements(path, encoding, "top"):
        # TrecQueries expects each tag at the start of a line, in lower case and without attributes.
        markup = re.sub(r"<(/?[A-Za-z][\w-]*)[^<>]*>", lambda tag: f"\n<{tag[1].lower()}>", markup)
        if markup.count("<num>") != 1 or not re.search("<title>|<query>", markup):
            raise InputFileError(path, line_number, "this TREC topic must have one <num> and a <title>")
        markup = re.sub(r"\n(?!</?[a-z][\w-]*>)", " ", markup)
        topic = next(TrecQueries(_wrap_as_download(markup), qtype=_Topic, qtype_map=_SGML_FIELDS).queries_iter())
        yield line_number, {"id": topic.query_id, "text": html.unescape(topic.text)}


def _read_xml_topics(path: Path, text: str) -> Iterator[Row]:
    from ir_datasets.formats import TrecXmlQueries

    # TrecXmlQueries fails on a subtopic without a type.
    source = _wrap_as_download(re.sub(r"(</?)subtopic\b", r"\1unused", text.lstrip()))
    topic_count = 0
    try:
        topics = TrecXmlQueries(source, qtype=_Topic, qtype_map=_XML_FIELDS).queries_iter()
        for topic_count, topic in enumerate(topics, 1):
            location = f"topic {topic_count}"
            if topic.text is None and topic.other is None:
                raise InputFileError(path, location, "this TREC XML topic must have a <query> or a <title>")
            yield location, {"id": topic.query_id, "text": topic.text or topic.other or ""}
    except ParseError as error:
        raise RankbenchError(f"{path} is neither TREC topics in <top> tags nor valid XML: {error}.") from error
    except AttributeError as error:  # the topic's id is None
        problem = 'expected a TREC XML topic, such as <topic number="1"><query>text</query></topic>'
        raise InputFileError(path, f"topic {topic_count + 1}", problem) from error


def _wrap_as_download(text: str) -> SimpleNamespace:
    """Wrap `text` in the interface through which ir_datasets reads a download."""
    return SimpleNamespace(stream=lambda: io.BytesIO(text.encode()))


def _split_elements(path: Path, encoding: str | None, tag: str) -> Iterator[tuple[int, str]]:
    """Yield each `tag` element with its first line's number. ir_datasets would drop an unclosed one silently."""
    boundary = re.compile(rf"(?i)(<{tag}(?:\s[^<>]*)?>|</{tag}>)")
    parts: list[str] = []
    start_line = character_count = element_count = 0
    for line_number, line in read_numbered_lines(path, encoding):
        for index, part in enumerate(boundary.split(line + "\n")):
            is_closing = index % 2 == 1 and part[1] == "/"
            if index % 2 and not is_closing:
                if start_line:
                    raise InputFileError(path, start_line, f"this TREC <{tag}> has no </{tag}>")
                start_line, character_count, parts = line_number, 0, []
            if not start_line:
                if is_closing:
                    raise InputFileError(path, line_number, f"this TREC </{tag}> has no <{tag}>")
                continue
            parts.append(part)
            if (character_count := character_count + len(part)) > MAX_CHARACTERS:
                raise InputFileError(path, start_line, f"<{tag}> exceeds the limit of {MAX_CHARACTERS:,} characters")
            if is_closing:
                yield start_line, "".join(parts)
                start_line, element_count = 0, element_count + 1
    if start_line:
        raise InputFileError(path, start_line, f"this TREC <{tag}> has no </{tag}>")
    if not element_count:
        raise RankbenchError(f"{path} is markup without any of TREC's <{tag}> elements. Save it as TSV or JSON Lines.")
