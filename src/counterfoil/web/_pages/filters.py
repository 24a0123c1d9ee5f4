"""The filters of a page's address, as the client takes them."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from counterfoil.model.errors import Refused
from counterfoil.model.values import clean

SHARED = ("text", "agent", "tool", "min_amount", "max_amount", "since", "until")
OF_SEARCH = (*SHARED, "state", "label")
OF_INBOX = (*SHARED, "whose", "kind", "after")


class Filters(dict[str, str]):
    """A field that was left blank is no filter."""

    @classmethod
    def among(cls, given: Mapping[str, str], names: tuple[str, ...]) -> "Filters":
        found = cls({name: value for name in names if (value := given.get(name, "").strip())})
        if "tool" in found:
            # Pages show a tool's name with spaces, and no real one has any.
            found["tool"] = found["tool"].replace(" ", "_")
        return found

    @classmethod
    def of_inbox(cls, query: str) -> "Filters":
        """A gate's or a case's address has its inbox's query as `list`, to lead on to the next one there."""
        return cls.among(dict(parse_qsl(query)), OF_INBOX)

    @property
    def query(self) -> str:
        return urlencode(self)

    @property
    def narrowing(self) -> "Filters":
        return self.among(self, OF_SEARCH)

    def but(self, **changes: str | None) -> "Filters":
        """From the first page, unless `after` is among the changes."""
        merged = {**self, "after": None, **changes}
        return Filters({name: value for name, value in merged.items() if value})

    def for_queue(self) -> dict[str, Any]:
        alike = {name: self.get(name) for name in (*SHARED, "kind", "after") if name != "agent"}
        return alike | {"of_agent": self.get("agent"), "everyones": self.get("whose") == "all"}

    def for_find(self) -> dict[str, Any]:
        name, equals, value = self.get("label", "=").partition("=")
        if not equals:
            message = f"The label {clean(name, 64)!r} has no value."
            raise Refused("invalid_args", message, "Give it as NAME=VALUE, as in prompt=v42.", field="label")
        labels = {name.strip(): value.strip()} if "label" in self else None
        return {each: self.get(each) for each in (*SHARED, "state")} | {"labels": labels}
