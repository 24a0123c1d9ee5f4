"""The addresses that a notifier is given, and its links to the review page."""

from urllib.parse import quote

import httpx

from counterfoil.model.errors import SetupError
from counterfoil.model.reports import Case, Gate


def address(what: str, given: str) -> httpx.URL:
    try:
        url = httpx.URL(given.strip())
        if url.scheme in ("http", "https") and url.host:
            return url
    except (AttributeError, httpx.InvalidURL):
        pass
    raise SetupError(f"{what} must be a whole address, starting with https:// or http://.")


def link(page: httpx.URL, item: Gate | Case) -> str:
    """For a gate that was replaced, it leads to the new one."""
    kind, name = ("gates", item.replaced_by or item.id) if isinstance(item, Gate) else ("cases", item.id)
    return f"{str(page).rstrip('/')}/{kind}/{quote(name)}"
