"""Tools of another MCP server, under contracts. Its own annotations are only hints, and are never read."""

import asyncio
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client

from counterfoil.authoring.mistakes import NAME
from counterfoil.authoring.tools import Tool, tool
from counterfoil.mcp._arguments import parameters
from counterfoil.mcp._wrapped import Wrapped
from counterfoil.model.errors import InDoubt, NotExecuted, Rejected, SetupError
from counterfoil.model.operation import Operation
from counterfoil.model.plan import ANOTHER
from counterfoil.model.values import Duration, clean, digest

START_SECONDS = 120.0
MOST_PAGES = 100
# Of an attempt's time, the share that may go on reaching the server.
CONNECT_SHARE = 0.75

# The SDK makes up errors with these codes after the request has left, as for a gateway's 504 or a cut reply.
# Nothing tells them from the server's own.
_SDK_CODES = (
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INTERNAL_ERROR,
)
# And these, with the code INVALID_PARAMS, for a tool that raised a ValidationError or asked for input midway.
_SDK_MESSAGES = ("Invalid request parameters", "Elicitation mode ")

Pattern = str | re.Pattern[str] | None


class UpstreamError(InDoubt):
    """The call ended in an error. That doesn't say whether the tool took effect."""


class Upstream:
    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]] | Callable[[], Client],
        *,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """`server` is a command with its arguments, a URL, or a function that makes an `mcp.Client`.

        A command gets `env`, and of the worker's own variables only a few harmless ones, such as PATH.
        """
        if callable(server):
            self._make = server
        elif not server or (isinstance(server, str) and not server.startswith(("http://", "https://"))):
            raise SetupError('Give an MCP server as a URL, or as a list such as ["mcp-server-git", "-v"].')
        else:
            target = server if isinstance(server, str) else _command(server, env)
            # A result that doesn't fit its schema still happened.
            self._make = lambda: Client(_transport(target), cache=None, validate_tool_results=False)
        self._connection: _Connection | None = None
        self._wrapped: dict[Tool, Wrapped] = {}

    def tool(
        self,
        upstream_name: str,
        /,
        *,
        fixed: Mapping[str, Any] | None = None,
        key_arg: str | None = None,
        rejected: Pattern = None,
        not_executed: Pattern = None,
        description: str | None = None,
        sends_null: bool = False,
        **contract: Any,
    ) -> Tool:
        """One of the server's tools, with the contract that the options of `cf.tool` describe.

        `fixed` arguments are yours to set, and hidden from agents. `key_arg` names one that gets `op.key`.
        `rejected` and `not_executed` are as for `call`. With `sends_null`, an optional argument that may be
        null is sent as null if it is given so.
        """
        found = self._find(upstream_name)
        hidden = {*(fixed or ()), *filter(None, [key_arg])}
        if unknown := hidden - found.input_schema.get("properties", {}).keys():
            raise SetupError(f"{upstream_name} has no argument {min(unknown)!r}. Correct fixed= or key_arg=.")
        if sends_null and contract.get("sets") is not None:
            raise SetupError(f"{upstream_name} is a setter, which can't have sends_null=. Remove that.")
        reserved = {ANOTHER} if contract.get("repeatable") else set()
        taken = parameters(found.input_schema, hidden, reserved, sends_null=sends_null)
        wrapped = Wrapped(found.input_schema, taken, fixed or {}, contract)
        rejected, not_executed = _compiled(rejected), _compiled(not_executed)

        async def send(op: Operation, /, **given: Any) -> Any:
            args = wrapped.arguments(op, given) | ({key_arg: op.key} if key_arg else {})
            return await self.call(op, upstream_name, args, rejected=rejected, not_executed=not_executed)

        first = inspect.Parameter("op", inspect.Parameter.POSITIONAL_ONLY)
        vars(send)["__signature__"] = inspect.Signature([first, *taken.values()])
        send.__name__ = usable_name(upstream_name)
        send.__doc__ = found.description if description is None else description
        made = tool(**contract)(send)
        self._wrapped[made] = wrapped
        return made

    def current(
        self,
        tool: Tool,
        upstream_name: str,
        /,
        *,
        visible_within: Duration | None = None,
        args: Callable[[Operation], Mapping[str, Any]] | None = None,
        read: Callable[[Any], Any] | None = None,
        rejected: Pattern = None,
    ) -> None:
        """Give `tool` a `current` hook that calls another of the server's tools, which must only read.

        That one is given the key and the fixed arguments that it has a name for, or else `args(op)`.
        A setter's values are the fields named like its arguments, or what `read` makes of the result.
        """
        if (wrapped := self._wrapped.get(tool)) is None:
            raise SetupError("That tool wasn't made by this Upstream. Use its own @tool.current.")
        arguments = args or wrapped.naming(upstream_name, self._find(upstream_name).input_schema)
        rejected = _compiled(rejected)

        async def current(op: Operation) -> Any:
            result = await self.call(op, upstream_name, arguments(op), rejected=rejected)
            return read(result) if read else wrapped.values_in(upstream_name, result)

        tool.current(visible_within=visible_within)(current)

    async def call(
        self,
        op: Operation,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        rejected: Pattern = None,
        not_executed: Pattern = None,
    ) -> Any:
        """Call a tool once, from a tool or a hook. Returns its structured content, or else its text.

        An error raises `UpstreamError`, which is an unknown outcome; unless its text matches the regular
        expression `rejected` (refused for good) or `not_executed` (did nothing, and may be tried again).
        An error that the SDK may have made up, in place of a lost answer, is never matched.
        """
        verdicts = [(_compiled(rejected), Rejected), (_compiled(not_executed), NotExecuted)]
        try:
            async with asyncio.timeout(CONNECT_SHARE * (op.deadline - datetime.now(UTC)).total_seconds()):
                client = await self._connected()
        except Exception as error:
            raise NotExecuted(f"The MCP server can't be reached ({_cause(error)})") from error
        meta: Any = {"counterfoil/key": op.key}
        try:
            result = await client.call_tool(name, dict(args or {}), meta=meta)
        except MCPError as error:
            if error.code in _SDK_CODES or error.message.startswith(_SDK_MESSAGES):
                raise UpstreamError(error.message) from None
            text = error.message
        else:
            text = "\n".join(
                each.text if each.type == "text" else f"[{each.type}]" for each in result.content
            )
            if not result.is_error:
                return text if result.structured_content is None else result.structured_content
        for pattern, verdict in verdicts:
            if pattern and pattern.search(text):
                raise verdict(text)
        raise UpstreamError(text)

    async def close(self) -> None:
        """End the connection, and the server if it is a command. A later call starts it again."""
        if connection := self._connection:
            self._connection = None
            await connection.close()

    def _find(self, name: str) -> types.Tool:
        if name not in self._offered:
            names = clean(", ".join(self._offered), 1000)
            raise SetupError(f"The MCP server has no tool {name!r}. It has: {names}.")
        return self._offered[name]

    async def _connected(self) -> Client:
        last = self._connection
        if last and last.task.get_loop() is asyncio.get_running_loop() and not last.task.done():
            # A server that has died since the last call would make this one unknown for nothing.
            with suppress(Exception):
                client = await last.client()
                await client.list_tools(cache_mode="bypass")
                return client
            last.task.cancel()
        if self._connection is last or self._connection is None:
            self._connection = _Connection(self._make)
        return await self._connection.client()

    @cached_property
    def _offered(self) -> dict[str, types.Tool]:
        async def listed() -> dict[str, types.Tool]:
            found: dict[str, types.Tool] = {}
            async with asyncio.timeout(START_SECONDS), self._make() as client:
                cursor = None
                for _ in range(MOST_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    found |= {each.name: _without_nulls(each) for each in page.tools}
                    if not (cursor := page.next_cursor):
                        break
            return found

        # In a thread, since the module that declares the tools may be imported under a running loop.
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(asyncio.run, listed()).result()
            except Exception as error:
                raise SetupError(
                    f"The MCP server didn't list its tools ({_cause(error)}). Check its command or URL."
                ) from None


def _without_nulls(tool: types.Tool) -> types.Tool:
    """Some languages write an empty `required` or `properties` as null."""
    schema = {word: part for word, part in tool.input_schema.items() if part is not None}
    return tool.model_copy(update={"input_schema": schema})


class _Connection:
    """A connection in a task of its own: the SDK's must be closed by the task that opened it."""

    def __init__(self, make: Callable[[], Client]) -> None:
        self._opened: asyncio.Future[Client | Exception] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(make))

    async def client(self) -> Client:
        if isinstance(opened := await asyncio.shield(self._opened), Exception):
            raise opened
        return opened

    async def close(self) -> None:
        if self.task.get_loop() is asyncio.get_running_loop():
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _hold(self, make: Callable[[], Client]) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        try:
            async with asyncio.timeout(START_SECONDS) as starting, make() as client:
                starting.reschedule(None)
                self._opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            failure = error
        finally:
            if not self._opened.done():
                self._opened.set_result(failure)


def usable_name(upstream_name: str) -> str:
    """MCP allows longer names than a contract does, and more characters."""
    name = re.sub(r"[^\w-]", "_", upstream_name, flags=re.ASCII)
    name = name if re.match(r"[A-Za-z_]", name) else f"tool_{name}"
    return name if NAME.fullmatch(name) else f"{name[:55]}_{digest(upstream_name, length=8)}"


def _transport(target: str | StdioServerParameters) -> Any:
    # The SDK's default is whatever `sys.stderr` was when it was imported, which may be no file at all.
    return target if isinstance(target, str) else stdio_client(target, errlog=sys.__stderr__ or sys.stderr)


def _command(words: Sequence[str | os.PathLike[str]], env: Mapping[str, str] | None) -> StdioServerParameters:
    program, *args = (os.fspath(each) for each in words)
    return StdioServerParameters(command=program, args=args, env=dict(env) if env else None)


def _compiled(pattern: Pattern) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern)
    except (re.error, TypeError) as error:
        raise SetupError(f"{pattern!r} is no regular expression: {error}. Correct it.") from None


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return clean(f"{type(error).__name__}: {error}".removesuffix(": "), 300)
