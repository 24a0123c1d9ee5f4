"""Whether a page of an HTTP list is the last. Only then can a lookup say that nothing is there."""

import re
from typing import Any

# RFC 8288. httpx's `links` misses a `rel` with several values, in capitals, or after some parameters.
_PARAMETER = re.compile(r';\s*([^\s;,="]+)\s*(?:=\s*(?:"((?:[^"\\]|\\.)*)"\s*|([^\s;,"][^;,"]*))?)?')
_LINK = re.compile(rf"<([^>]*)>\s*((?:{_PARAMETER.pattern})*+)[;\s]*(?:,[,\s]*|$)")
_NEXT = {"next", "http://www.iana.org/assignments/relation/next"}

# How APIs announce another page in the body, with letter case and punctuation left out.
_MORE = re.compile(r"has(more|next|nextpage)|(odata)?next(page)?(cursor|token|link|url|uri)?")


def next_link(header: str) -> str | None:
    """The next page's address, from a Link header. Raises ValueError if that can't be told."""
    rest, targets = header.lstrip(", \t"), set()
    while rest:
        if not (link := _LINK.match(rest)):
            raise ValueError("it isn't written as RFC 8288 says")
        for name, in_quotes, bare in _PARAMETER.findall(link[2]):
            if name.lower() == "rel" and _NEXT & set((in_quotes or bare).lower().replace("'", "").split()):
                targets.add(link[1].strip())
        rest = rest[link.end() :]
    if len(targets) > 1:
        raise ValueError("it names several next pages")
    return targets.pop() if targets else None


def next_page_field(body: Any) -> str | None:
    """The name of a field which says that another page follows. Lists aren't searched."""
    if not isinstance(body, dict):
        return None
    for name, value in body.items():
        if value and _MORE.fullmatch(re.sub(r"[^a-z]", "", name.lower())):
            return str(name)
        if found := next_page_field(value):
            return found
    return None
