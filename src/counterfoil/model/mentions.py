"""Finding a person's text in other text, however a program has spelled it."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import name_key
from counterfoil.model.protocol.request import checked_text

CONTEXT_CHARS = 30

# The scripts that part words with spaces: digits, Latin, Greek and Cyrillic.
_LETTER = "[0-9a-z\u00df-\u052f\u1e00-\u1fff]"
_UNACCENTED = {each: unicodedata.normalize("NFD", chr(each))[0] for each in range(0xC0, 0x2000)}
_APOSTROPHE = "['\u2019\u02bc]"
_GAP = re.compile("(?<![_.+-])[_.+-]* [ _.+-]*")
_PIECES = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt]))?")
_ENTITY = re.compile(r"&#?\w{1,32};")
_HASH = re.compile(r"[0-9a-f]{16,}")
# Anything later is taken for one of our own timestamps, whose digits are nobody's.
_LEAST_TIME = 1e9


class Mention(NamedTuple):
    within: str
    """The whole of the text that has it."""
    is_whole: bool
    """False if it is only similar: part of a longer word, or with other accents, spaces or punctuation."""


class Sought:
    """A text in any letter case. A space in it also stands for `-`, `_`, `.` and `+`."""

    def __init__(self, text: str) -> None:
        key = name_key(text)
        self._pieces = _PIECES.findall(re.sub(_APOSTROPHE, " ", key))
        # Each gap takes all the punctuation beside its space, or there would be many ways to match it.
        gap = f"[ _.+-]{{1,{max(3, *map(len, _GAP.findall(key)), 0)}}}"
        pattern = re.sub(_APOSTROPHE, _APOSTROPHE, gap.join(map(re.escape, _GAP.split(key))))
        before = f"(?<!{_LETTER})" * bool(re.match(_LETTER, key))
        after = f"(?!{_LETTER})" * bool(re.match(_LETTER, key[-1:]))
        if "@" in key:
            # In an address, a dot joins words: lee@x.com is neither ann.lee@x.com nor lee@x.com.au.
            before, after = before and rf"{before}(?<!{_LETTER}\.)", after and rf"{after}(?!\.{_LETTER})"
        self._whole = re.compile(before + pattern + after)
        self._loosely = re.compile(r"[\W_]{0,3}".join("".join(self._pieces).translate(_UNACCENTED)))

    @classmethod
    def checked(cls, text: object) -> "Sought":
        letters = "".join(_PIECES.findall(name_key(given := checked_text("text", text))))
        # One Chinese or Korean character says as much as two letters.
        if sum(1 + (unicodedata.east_asian_width(each) == "W") for each in letters) < limits.ERASE_LETTERS:
            message = f"The text has under {limits.ERASE_LETTERS} letters or digits, so it could be anyone's."
            remedy = "Give something that only this person has, such as an e-mail address or a customer's id."
            raise Refused("invalid_args", message, remedy, field="text")
        return cls(given)

    def may_be_in(self, row: str) -> bool:
        """A quick look at JSON that hasn't been parsed. It never misses a mention."""
        folded = " ".join(map(name_key, _spellings(row)))
        return all(each in folded for each in self._pieces) or bool(self._similar(folded))

    def mentions(self, texts: Iterable[str]) -> Iterator[Mention]:
        for text in texts:
            spellings = [*map(name_key, _spellings(text))]
            if any(map(self._whole.search, spellings)):
                yield Mention(text, is_whole=True)
            elif any(self._similar(_HASH.sub("", each)) for each in spellings):
                yield Mention(text, is_whole=False)

    def is_in(self, value: Any) -> bool:
        """Whether any part of a JSON value has it, and not just within a longer word."""
        return any(each.is_whole for each in self.mentions(texts_of(value)))

    def excerpt(self, text: str) -> str | None:
        for spelling in map(name_key, _spellings(text)):
            if found := self._whole.search(spelling) or self._similar(spelling):
                start, end = max(found.start() - CONTEXT_CHARS, 0), found.end() + CONTEXT_CHARS
                return "…" * bool(start) + spelling[start:end] + "…" * (end < len(spelling))
        return None

    def _similar(self, text: str) -> re.Match[str] | None:
        return self._loosely.search(text if text.isascii() else text.translate(_UNACCENTED))


def texts_of(value: Any) -> Iterator[str]:
    """Keys too, since a result may be a mapping by e-mail address."""
    if isinstance(value, dict | list | tuple):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from texts_of(each)
    elif isinstance(value, str):
        yield value
    elif type(value) is int or (type(value) is float and (value < _LEAST_TIME or value.is_integer())):
        yield str(value)


def _spellings(text: str) -> list[str]:
    """As it stands, and with the escapes of JSON, Python, HTML and URLs undone."""
    decoded = text
    if "\\" in text:
        # JSON writes a character past the first 65,536 as two escapes.
        decoded = _ESCAPE.sub(_unescaped, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    decoded = unquote(_ENTITY.sub(lambda found: html.unescape(found[0]), decoded))
    return [text] if decoded == text else [text, decoded]


def _unescaped(found: re.Match[str]) -> str:
    code = found[1] or found[2]
    return chr(int(code, 16)) if code else " " * bool(found[3])
