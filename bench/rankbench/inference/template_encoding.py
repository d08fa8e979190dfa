"""Encoding a query and a text inside a prompt template."""

import re
from typing import Any

from rankbench.errors import RankbenchError
from rankbench.inference.control_tokens import ControlTokenEscaper, unescape_spans
from rankbench.inference.encoding import EncodedPair, copy_plain_tokenizer, encode_start, select_spans, truncate_pair

_QUERY, _DOCUMENT = "{query}", "{document}"


class TemplateEncoder:
    """Truncates the longer of the query and the text first, and never the template's own tokens."""

    def __init__(self, tokenizer: Any, max_length: int, template: str) -> None:
        """`template` contains each of {query} and {document} once."""
        self.tokenizer = copy_plain_tokenizer(tokenizer)
        self._prompt_tokenizer = copy_plain_tokenizer(tokenizer)
        self._prompt_tokenizer.encode_special_tokens = False
        self._escaper = ControlTokenEscaper(self._prompt_tokenizer, tokenizer.unk_token_id)
        self._max_length = max_length
        self._parts = re.split(r"(\{query\}|\{document\})", template)
        template_length = len(self._prompt_tokenizer.encode("".join(self._parts[::2])))
        if template_length + 2 > max_length:
            raise RankbenchError(
                f"The template has {template_length} tokens, and the model reads at most {max_length}, "
                "including the query and the document. Shorten --template."
            )

    def encode(self, query: str, text: str) -> EncodedPair:
        fields = {_QUERY: self._prepare_field(query), _DOCUMENT: self._prepare_field(text)}
        prompt, ranges = "", {}
        for part in self._parts:
            if part in fields:
                ranges[part] = len(prompt), len(prompt) + len(fields[part])
            prompt += fields.get(part, part)
        encoding = self._prompt_tokenizer.encode(prompt)
        ids, offsets = self._escaper.get_ids(encoding, [prompt]), encoding.offsets
        spans = select_spans(offsets, *ranges[_DOCUMENT]) if text else {}
        text_rows = list(spans)
        query_rows = [row for row in select_spans(offsets, *ranges[_QUERY]) if row not in spans]
        capacity = max(0, self._max_length - (len(ids) - len(query_rows) - len(text_rows)))
        query_length, text_length = truncate_pair(len(query_rows), len(text_rows), capacity)
        dropped = {*query_rows[query_length:], *text_rows[text_length:]}
        rows = [row for row in range(len(ids)) if row not in dropped]
        start = rows.index(text_rows[0]) if text_length else 0
        return EncodedPair(
            ids=[ids[row] for row in rows],
            type_ids=[0] * len(rows),
            text_slice=slice(start, start + text_length),
            spans=unescape_spans(fields[_DOCUMENT], list(spans.values())[:text_length]),
            is_truncated=text_length < len(text_rows),
        )

    def _prepare_field(self, text: str) -> str:
        """Escape `text`, after dropping the part of it that cannot fit `max_length`."""
        encoding = encode_start(self.tokenizer, text, self._max_length)
        if len(encoding) > self._max_length:
            text = text[: encoding.offsets[-1][1]]
        return self._escaper.escape_text(text)
