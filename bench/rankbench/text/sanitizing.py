"""Sanitizing untrusted text for display in a terminal."""

import regex

_CONTROL = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]")
_COLOR_CODE = regex.compile(r"\x1b\[[0-9;]*m")


def make_printable(text: str) -> str:
    """Replace control characters, surrogates, line separators and bidirectional controls with U+FFFD."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def sanitize_output(text: str) -> str:
    """Make a program's output printable, preserving its lines and indentation and removing its color codes."""
    return "\n".join(map(make_printable, _COLOR_CODE.sub("", text).expandtabs().split("\n")))
