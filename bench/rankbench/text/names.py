"""Names that are safe in a path."""

import re

NAME_PATTERN = r"^\w[\w.-]*$"


def slugify(text: str, extra_characters: str = "") -> str:
    """Replace each run of characters that are in neither `NAME_PATTERN` nor `extra_characters` with a hyphen."""
    return re.sub(rf"[^\w.{re.escape(extra_characters)}-]+", "-", text)
