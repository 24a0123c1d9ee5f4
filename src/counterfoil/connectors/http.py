"""REST endpoints as tools, and the sorting of HTTP outcomes for tools written by hand."""

import contextlib
import inspect
import json
import ssl
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import httpx

import counterfoil as cf
from counterfoil.authoring.arguments import is_op
from counterfoil.authoring.results import ResultType
from counterfoil.connectors._paging import next_link, next_page_field
from counterfoil.connectors._resource import FRESH, IfMatch, Resource, SetResource, encoded
from counterfoil.connectors._route import PLACEHOLDER, Route
from counterfoil.connectors._shared import copy_signature, effects, header_value, quoted
from counterfoil.connectors._statuses import UnknownOutcome, body_of, outcome
from counterfoil.model.values import Duration, seconds

__all__ = ["Api", "UnknownOutcome", "outcome"]

MAX_ANSWER_BYTES = 8 * 1024 * 1024
MAX_PAGES = 100


def _next_page(response: httpx.Response) -> str | None:
    try:
        return next_link(response.headers.get("Link", ""))
    except ValueError as error:
        raise UnknownOutcome(
            f"The lookup can't tell the next page from the Link header, since {error}. "
            "Write the lookup with @tool.lookup."
        ) from None


def _partial(items: list[Any], read: Callable[[Any], Any], field: str) -> list[Any]:
    """The effects in a list with unread pages. One that was found counts, but absence and refusal don't."""
    with contextlib.suppress(cf.Rejected):
        if found := effects(items, read):
            return found
    raise UnknownOutcome(
        f"The lookup's answer has {quoted(field)!r}, so there are more pages, but no Link header to them. "
        "Filter it by {op.key}, or write the lookup with @tool.lookup."
    )


@dataclass(frozen=True)
class _Endpoint:
    """The request of a tool or a compensation, and how its answer is read."""

    route: Route
    arguments: frozenset[str]
    read: Callable[[Any], Any]
    rejects: Collection[int]
    timeout: Duration
    returns: ResultType | None
    """If its reference is not the answer's `id`."""
    content_type: str = "application/json"
    is_compensation: bool = False

    @property
    def names(self) -> frozenset[str]:
        return self.arguments | ({"op", "result"} if self.is_compensation else {"op"})

    def values(self, op: cf.Operation) -> dict[str, Any]:
        first = op.undoes if self.is_compensation and op.undoes else op
        return {"result": first.result, **{n: getattr(first.args, n) for n in self.arguments}, "op": op}

    def result(self, answer: httpx.Response | Exception) -> Any:
        try:
            response = outcome(answer, rejects=self.rejects)
        except cf.Pending:
            if self.returns and isinstance(answer, httpx.Response):
                raise cf.Pending(reference=self.returns.reference_in(body_of(answer))) from None
            raise
        return self.read(body_of(response))


def _place_of_op(parameters: list[inspect.Parameter], route: str, contract: Mapping[str, Any]) -> int | None:
    """A first parameter that has no type, and is in neither the route nor the key, is `op` by any name."""
    place = next((at for at, each in enumerate(parameters) if is_op(each, at)), None)
    if place is not None or not parameters or parameters[0].annotation not in (parameters[0].empty, Any):
        return place
    key = contract.get("identity") or contract.get("sets")
    named = [each.partition(".")[0] for each in PLACEHOLDER.findall(route)]
    named += key if isinstance(key, list | tuple | set | frozenset) else ()
    return None if parameters[0].name in named else 0


def _returns(contract: Mapping[str, Any], result: Any = Any) -> ResultType | None:
    return ResultType(result, contract["reference"]) if "reference" in contract else None


@dataclass(frozen=True)
class _Setter:
    resource: SetResource
    current: Callable[[cf.Operation], Awaitable[Any]]

    async def explain_mismatch(self, op: cf.Operation) -> NoReturn:
        """Raise what a 412 means. A gateway that retries a write gets one against our own first request."""
        try:
            may_be_ours = self.resource.may_show(op, await self.current(op))
        except Exception as error:
            raise UnknownOutcome(f"HTTP 412, and reading it again failed: {quoted(error)}") from None
        if may_be_ours:
            raise UnknownOutcome("HTTP 412, yet the value is as asked")
        raise cf.NotExecuted("HTTP 412: it has changed since it was read")


class Api:
    """One REST API. Its host and headers are fixed here, where no argument of a tool can reach them.

    The key goes in `key_header`, in quotes as the IETF draft has it, unless `quote_key` is false.
    """

    def __init__(
        self,
        base_url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: httpx.Auth | tuple[str, str] | None = None,
        key_header: str = "Idempotency-Key",
        quote_key: bool = True,
        verify: ssl.SSLContext | None = None,
    ) -> None:
        self._base = httpx.URL(base_url)
        if self._base.scheme not in ("http", "https") or not self._base.host or set(base_url) & set("?#"):
            raise ValueError("base_url must look like https://api.example.com/v1, with no query.")
        self._headers = {
            name: header_value(f"The header {name!r}", value) for name, value in (headers or {}).items()
        }
        self._auth = auth
        self._key_header = key_header
        self._quote_key = quote_key
        self._verify = verify or httpx.create_ssl_context()
        self._endpoints: dict[cf.Tool, _Endpoint] = {}
        self._setters: dict[cf.Tool, _Setter] = {}

    def tool(
        self,
        route: str,
        *,
        result: Any = Any,
        read: Callable[[Any], Any] = lambda body: body,
        rejects: Collection[int] = (),
        timeout: Duration = 30,
        content_type: str = "application/json",
        **contract: Any,
    ) -> Callable[[Callable[..., Any]], cf.Tool]:
        """Make a tool of a function that takes the arguments, and `op` if it likes, and returns the body.

        `read` turns the JSON of an effect, whether answered or looked up, into the result. It may raise
        `Rejected` or `Pending`. `result` is the result's type, and the rest goes to `cf.tool`.
        """
        parsed, content_type = Route(route), header_value("content_type", content_type)

        def decorate(function: Callable[..., Any]) -> cf.Tool:
            parameters = [*inspect.signature(function, eval_str=True).parameters.values()]
            place = _place_of_op(parameters, route, contract)
            names = frozenset(each.name for at, each in enumerate(parameters) if at != place)
            endpoint = _Endpoint(
                parsed, names, read, rejects, timeout, _returns(contract, result), content_type
            )
            parsed.require(endpoint.names)

            async def send(op: cf.Operation, *args: Any, **kwargs: Any) -> Any:
                kwargs |= {parameters[place].name: op} if place else {}
                body = function(op, *args, **kwargs) if place == 0 else function(*args, **kwargs)
                body = await body if inspect.isawaitable(body) else body
                return endpoint.result(await self._send(op, endpoint, body, self._setters.get(tool)))

            copy_signature(send, function, hide=[place], returns=result)
            tool = cf.tool(timeout=timeout, **contract)(send)
            self._endpoints[tool] = endpoint
            return tool

        return decorate

    def compensation(
        self,
        tool: cf.Tool,
        route: str,
        *,
        body: Callable[[cf.Operation], Any] = lambda op: None,
        read: Callable[[Any], Any] = lambda body: body,
        already_done: Collection[int] = (),
        rejects: Collection[int] = (),
        timeout: Duration = 30,
        **contract: Any,
    ) -> cf.Tool:
        """Undo `tool` with a request whose route may use its arguments and `{result.field}`.

        `already_done` lists the statuses that mean there is nothing left to undo, such as 404 for a DELETE.
        """
        parsed, names = Route(route), self._endpoint(tool).arguments
        endpoint = _Endpoint(parsed, names, read, rejects, timeout, _returns(contract), is_compensation=True)
        parsed.require(endpoint.names)

        async def undo(op: cf.Operation) -> Any:
            answer = await self._send(op, endpoint, body(op), self._setters.get(tool))
            if isinstance(answer, httpx.Response) and answer.status_code in already_done:
                return None
            return endpoint.result(answer)

        undo.__name__ = f"undo_{tool.name}"
        compensation = tool.compensation(timeout=timeout, **contract)(undo)
        self._endpoints[compensation] = endpoint
        return compensation

    def current(
        self,
        tool: cf.Tool,
        route: str,
        *,
        visible_within: Duration | None = None,
        read: Callable[[Any], Any] | None = None,
        keep: Callable[[Any], Any] | None = None,
        if_match: IfMatch = "strong",
        timeout: Duration = 30,
    ) -> None:
        """Read what stands with a GET, just before the send. It gives `op.before`.

        A setter's values are the fields named like its arguments, or what `read` makes of the JSON. Its write
        is conditional on the ETag, and a PUT sends back the rest of the JSON, or what `keep` makes of it.
        """
        parsed, endpoint = Route(route), self._endpoint(tool)
        parsed.require(endpoint.names)
        if parsed.method != "GET":
            raise ValueError(f"The current value is read freely, so {route!r} must be a GET.")

        async def current(op: cf.Operation) -> Any:
            try:
                url = self._url(parsed, endpoint.values(op))
            except ValueError as error:
                raise cf.Rejected(f"Nothing was sent: {quoted(error)}.") from None
            return resource.reading(await self._request("GET", url, FRESH, None, timeout))

        most_age = seconds(visible_within or 0)
        if tool._options.get("sets") is not None:
            resource: Resource = SetResource(
                parsed, read, most_age, tool=tool, write=endpoint.route, keep=keep, if_match=if_match
            )
            assert isinstance(resource, SetResource)
            self._setters[tool] = _Setter(resource, current)
        elif keep or if_match != "strong":
            raise ValueError(f"keep= and if_match= are for a setter. Give {tool.name} sets=, or remove them.")
        else:
            resource = Resource(parsed, read, most_age)
        tool.current(visible_within=visible_within)(current)

    def lookup(
        self,
        tool: cf.Tool,
        route: str,
        *,
        visible_within: Duration,
        items: Callable[[cf.Operation, Any], list[Any]] | None = None,
        timeout: Duration = 30,
    ) -> None:
        """Find the effects of a tool or a compensation with a GET.

        With `{op.key}` in the path, the answer is one effect, or 404 for none. Otherwise it is a JSON list,
        or `items(op, json)` picks the effects out of it. Pages are followed by the `Link` header.
        """
        parsed = Route(route)
        endpoint = self._endpoint(tool)
        parsed.require(endpoint.names)
        if parsed.method != "GET":
            raise ValueError(f"The lookup {route!r} must be a GET, since it is repeated freely.")

        async def find(op: cf.Operation) -> list[Any]:
            url = self._url(parsed, endpoint.values(op))
            found: list[Any] = []
            for page in range(MAX_PAGES):
                # A cache's copy may be older than the effect.
                response = await self._request("GET", url, {"Cache-Control": "no-cache"}, None, timeout)
                if response.status_code == 404 and parsed.has_key_in_path and page == 0:
                    return []
                # Never through outcome(): a refusal of the lookup is no refusal of the effect.
                if response.status_code != 200:
                    raise UnknownOutcome(
                        f"The lookup got HTTP {response.status_code} {quoted(response.content)}"
                    )
                body = json.loads(response.content)
                if parsed.has_key_in_path and not items:
                    body = [body]
                listed = items(op, body) if items else body
                if not isinstance(listed, list):
                    raise UnknownOutcome(
                        f"The answer to {route!r} is no list. Pass items= to take the list out."
                    )
                found += listed
                if (following := _next_page(response)) is None:
                    more = "X-Next-Page" if response.headers.get("X-Next-Page") else next_page_field(body)
                    return _partial(found, endpoint.read, more) if more else effects(found, endpoint.read)
                url = url.join(following)
                if (url.scheme, url.netloc) != (self._base.scheme, self._base.netloc):
                    raise UnknownOutcome("The lookup's next page is on another host.")
            raise UnknownOutcome(f"The lookup has more than {MAX_PAGES} pages. Filter it by {{op.key}}.")

        async def find_by_key(op: cf.Operation) -> list[Any]:
            # Beside a `current` hook, only a lookup whose own code reads the key gets a second look.
            assert op.key
            return await find(op)

        tool.lookup(visible_within=visible_within)(find_by_key if "{op.key}" in route else find)

    def _endpoint(self, tool: cf.Tool) -> _Endpoint:
        if tool not in self._endpoints:
            raise ValueError("That tool wasn't made by this Api. Give it hooks with its own decorators.")
        return self._endpoints[tool]

    def _url(self, route: Route, values: Mapping[str, Any]) -> httpx.URL:
        return httpx.URL(str(self._base).rstrip("/") + route.fill(values))

    async def _send(
        self, op: cf.Operation, endpoint: _Endpoint, body: Any, setter: _Setter | None
    ) -> httpx.Response | Exception:
        route = endpoint.route
        try:
            url = self._url(route, endpoint.values(op))
            body = setter.resource.whole(op, route, body) if setter else body
            content = None if body is None else encoded(body)
        except ValueError as error:
            raise cf.Rejected(f"Nothing was sent: {quoted(error)}.") from None
        headers = {self._key_header: f'"{op.key}"' if self._quote_key else op.key}
        if content is not None:
            headers["Content-Type"] = endpoint.content_type
        headers |= setter.resource.condition(op, route) if setter else {}
        try:
            response = await self._request(route.method, url, headers, content, endpoint.timeout)
        except httpx.RequestError as error:
            return error
        if setter and "If-Match" in headers and response.status_code == 412:
            await setter.explain_mismatch(op)
        return response

    async def _request(
        self, method: str, url: httpx.URL, headers: dict[str, str], content: bytes | None, timeout: Duration
    ) -> httpx.Response:
        # Connecting must give up before the runtime does, or a connection never made would count as unknown.
        limits = httpx.Timeout(seconds(timeout), connect=seconds(timeout) / 3)
        # A connection per request: a pooled one that the server has closed would also fail as unknown.
        client = httpx.AsyncClient(
            headers=self._headers, auth=self._auth, verify=self._verify, timeout=limits
        )
        async with client, client.stream(method, url, headers=headers, content=content) as response:
            data = bytearray()
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MAX_ANSWER_BYTES:
                    raise UnknownOutcome(f"The answer is longer than {MAX_ANSWER_BYTES} bytes.")
        response.headers.pop("Content-Encoding", None)
        return httpx.Response(
            response.status_code, headers=response.headers, content=bytes(data), request=response.request
        )
