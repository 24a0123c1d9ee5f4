"""Slack's Block Kit, and its limits. Outside text goes only into `plain_text`, one line to a block."""

import html
import json
import re
from collections.abc import Sequence

from counterfoil._spelling import safe
from counterfoil.model.values import Message

SECTION_CHARS = 3000
# Slack allows a message 50 blocks. Its limit on their sum is undocumented, and is met at about 13,000
# characters. Both of these leave room for a link and buttons.
MOST_SECTIONS = 45
MOST_CHARS = 10_000


def plain(text: str) -> Message:
    return {"type": "plain_text", "text": text, "emoji": False}


def escaped(line: str, most: int | None = None) -> str:
    text = html.escape(safe(line), quote=False)
    if most is None or len(text) <= most:
        return text
    return re.sub("&[a-z]*$", "", text[: most - 1]) + "…"


def section(line: str, most: int | None = None) -> Message:
    # Without `expand`, Slack may fold the end of it away.
    return {"type": "section", "text": plain(escaped(line, most)), "expand": True}


def in_full(lines: Sequence[str]) -> list[Message] | None:
    """A section for each line, or None if Slack can't show them all whole."""
    if len(lines) > MOST_SECTIONS:
        return None
    blocks = [*map(section, lines)]
    # An emoji counts as two where text is kept as UTF-16.
    longest = max(len(each["text"]["text"].encode("utf-16-le")) // 2 for each in blocks)
    return blocks if longest <= SECTION_CHARS and len(json.dumps(blocks)) <= MOST_CHARS else None
