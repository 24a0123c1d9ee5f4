"""The GET behind a tool's `current` hook: what its answer says, and what that adds to the write."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Literal, get_args

import httpx
from pydantic_core import to_json

import counterfoil as cf
from counterfoil.authoring.arguments import Signature
from counterfoil.authoring.mistakes import written_by
from counterfoil.connectors._paging import next_link, next_page_field
from counterfoil.connectors._route import Route
from counterfoil.connectors._shared import quoted
from counterfoil.model.values import secrets_in, to_json as revealed

IfMatch = Literal["strong", "any", "never"]
Reader = Callable[[Any], Any]

# A cache's copy may be older than the write, and compressing an answer weakens or changes its ETag.
FRESH = {"Cache-Control": "no-cache", "Accept-Encoding": "identity"}


def encoded(body: Any) -> bytes:
    # Pydantic would send asterisks in place of a secret.
    return to_json(revealed(body) if [*secrets_in(body)] else body)


class Resource:
    """What a tool that is no setter reads: any JSON, as long as it is whole and fresh."""

    def __init__(self, route: Route, read: Reader | None, most_age: float) -> None:
        self.route, self._read = route, read
        # Age counts whole seconds, so a copy that has just been checked may say 1.
        self._most_age = max(most_age, 1)

    def reading(self, response: httpx.Response) -> Any:
        body = self._json(response)
        has_more = next_link(response.headers.get("Link", "")) or response.headers.get("X-Next-Page")
        if has_more or next_page_field(body):
            # A lookup would take an old effect on another page for a new one.
            raise ValueError(f"{self.route.line} has more pages. Read them all in a @tool.current hook.")
        return self._read(body) if self._read else body

    def _json(self, response: httpx.Response) -> Any:
        status, age = response.status_code, response.headers.get("Age", "")
        said = f"{self.route.line} got HTTP {status} {quoted(response.content)}".rstrip()
        if status in (404, 410):
            raise cf.Rejected(f"Nothing is there to change: {said}")
        if status != 200:
            raise ValueError(said)
        if age.isdecimal() and int(age) > self._most_age:
            raise ValueError(f"{self.route.line} came from a cache, {age} s old. Read past that cache.")
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            raise ValueError(f"The answer to {self.route.line} is no JSON. Check its route.") from None


class SetResource(Resource):
    """What a setter reads: its values, and under `_etag` and `_kept`, what its write needs."""

    def __init__(
        self,
        route: Route,
        read: Reader | None,
        most_age: float,
        *,
        tool: cf.Tool,
        write: Route,
        keep: Reader | None,
        if_match: IfMatch,
    ) -> None:
        super().__init__(route, read, most_age)
        if if_match not in get_args(IfMatch):
            raise ValueError(f"if_match= must be one of: {', '.join(get_args(IfMatch))}.")
        if keep and write.method != "PUT":
            raise ValueError(f"keep= is for a PUT, and {tool.name} is a {write.method}. Remove it.")
        if write.method == "PUT" and write.path != route.path and not keep:
            raise ValueError(
                f"{write.line!r} replaces something other than what {route.line!r} reads. "
                "Say with keep= which fields it must send back, or `lambda body: {}` for none."
            )
        self._write, self._if_match = write, if_match
        self._keep = keep or ((lambda body: body) if write.method == "PUT" else None)
        self._signature = Signature(tool.name, tool.function)
        self._fields = written_by(tool._options, self._signature)

    def reading(self, response: httpx.Response) -> Any:
        body = self._json(response)
        values = self._read(body) if self._read else self._values_in(body)
        if not isinstance(values, Mapping):
            raise cf.Rejected(f"read= of {self.route.line} must return a dict of {', '.join(self._fields)}.")
        etag = response.headers.get("ETag", "")
        # If-Match compares strongly (RFC 9110, 13.1.1), so a weak tag would fail every time.
        is_usable = self._if_match == "any" or (self._if_match == "strong" and not etag.startswith("W/"))
        own = {"_etag": etag} if etag and is_usable else {}
        if self._keep:
            own["_kept"] = self._keep(body)
            self._check_digits(response, own["_kept"])
        return own | dict(values)

    def _check_digits(self, response: httpx.Response, kept: Any) -> None:
        numbers: list[str] = []
        json.loads(response.content, parse_float=numbers.append)
        sent = json.dumps(kept, default=str)
        if rounded := [
            n for n in numbers if Decimal(n) != Decimal(repr(float(n))) and repr(float(n)) in sent
        ]:
            why = f"The PUT would round {rounded[0][:40]}, in a field that it only sends back."
            raise cf.Rejected(f"{why} Use a PATCH, or leave that field out with keep=.")

    def condition(self, op: cf.Operation, route: Route) -> dict[str, str]:
        """An ETag says nothing of another path."""
        etag = (op.before or {}).get("_etag")
        return {"If-Match": etag} if etag and route.path == self.route.path else {}

    def whole(self, op: cf.Operation, route: Route, body: Any) -> Any:
        """A PUT replaces the resource, so what the tool doesn't set is sent back as it was read."""
        if route.method != "PUT" or route.path != self._write.path or not self._keep:
            return body
        if op.before is None:
            raise ValueError("a PUT needs op.before, or it would wipe the other fields")
        both = (op.args, op.undoes.before) if op.undoes else (op.args,)
        values = [_plain(getattr(each, name, None)) for each in both for name in self._fields]
        return _laid_over(op.before.get("_kept"), _plain(body), values)

    def may_show(self, op: cf.Operation, reading: Mapping[str, Any]) -> bool:
        """Whether a reading may be of this operation's own write. The core has the last word."""
        for name in self._fields:
            asked, typed = getattr(op.args, name, None), self._signature.read_one(name, reading.get(name))
            if asked is not None and asked != (getattr(typed, name) if typed else reading.get(name)):
                return False
        return True

    def _values_in(self, body: Any) -> dict[str, Any]:
        for name in self._fields:
            # Many APIs leave out what is null.
            if not isinstance(body, dict) or not (name in body or self._signature.read_one(name, None)):
                raise cf.Rejected(
                    f"The answer to {self.route.line} has no {name!r}. Pass read= to take the values out."
                )
        return {name: body.get(name) for name in self._fields}


def _plain(value: Any) -> Any:
    return json.loads(encoded(value))


def _laid_over(kept: Any, body: Any, values: list[Any]) -> Any:
    """An object that is an argument's value replaces the old one, or no key could ever be removed."""
    if not (isinstance(kept, dict) and isinstance(body, dict)) or body in values:
        return body
    return kept | {name: _laid_over(kept.get(name), each, values) for name, each in body.items()}
