"""`runtime.local()`: a worker and its client in the caller's own process."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from os import PathLike
from pathlib import Path
from typing import Any, cast

from counterfoil.client.blocking import SyncClient, wait_for
from counterfoil.client.client import Client, connect
from counterfoil.client.transport import TemporalTransport
from counterfoil.engine.blueprint import Blueprint
from counterfoil.engine.engine import logger
from counterfoil.engine.upgrades import Migration
from counterfoil.ledger import overview
from counterfoil.ledger.ledger import Location
from counterfoil.ledger.read_only import ReadOnlyLedger
from counterfoil.model.errors import SetupError, Unavailable, spare_traceback
from counterfoil.temporal import settings
from counterfoil.temporal.servers import Servers, servers_for
from counterfoil.temporal.worker import running
from counterfoil.views.phrases import counted


class Local:
    def __init__(
        self,
        runtime: Blueprint,
        agent: str,
        tenant: str | None,
        labels: Mapping[str, str] | None,
        folder: str | PathLike[str],
    ) -> None:
        self._runtime = runtime
        self._agent, self._tenant, self._labels = agent, tenant, labels
        self._folder = Path(folder).expanduser().resolve()
        self._stack: AsyncExitStack | None = None
        self._changing = asyncio.Lock()

    async def __aenter__(self) -> Client:
        async with self._changing, AsyncExitStack() as stack:
            if self._stack:
                raise SetupError("This runtime.local() is in use already. Call it again for another.")
            try:
                servers = await stack.enter_async_context(in_this_process(self._runtime, self._folder))
            except SetupError:
                spare_traceback()
                raise
            client = await connect(self._agent, self._tenant, temporal=servers.temporal, labels=self._labels)
            self._stack, self._transport = stack.pop_all(), cast(TemporalTransport, client._sender.transport)
            return client

    async def __aexit__(self, *ending: Any) -> None:
        async with self._changing:
            stack, self._stack = self._stack, None
            if stack:
                # Another folder's server may get the same port next.
                self._transport.closed = (
                    "Its `with runtime.local()` block has ended. Use the client inside one."
                )
                await stack.__aexit__(*ending)

    def __enter__(self) -> SyncClient:
        try:
            return SyncClient(wait_for(self.__aenter__()))
        except KeyboardInterrupt:
            # The start is unwinding in another thread, and has a server to stop before the process ends.
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        wait_for(self.__aexit__(None, None, None))


@asynccontextmanager
async def in_this_process(
    runtime: Blueprint, folder: Path, migration: Migration | None = None
) -> AsyncIterator[Servers]:
    """A worker, for as long as the block lasts."""
    queue = settings.task_queue()
    async with servers_for(runtime, queue, folder) as servers:
        if servers.has_other_tools:
            raise SetupError(
                f"A worker with other tools is running in {folder}, and each would be given the other's "
                "work. Stop it, or run this in a folder of its own."
            )
        async with (
            AsyncExitStack() as afterwards,
            running(runtime, servers.temporal, queue, servers.ledger, migration) as engine,
        ):
            if servers.embedded and servers.ledger:
                afterwards.push_async_callback(_say_what_is_left, servers.ledger, folder)
            try:
                yield servers
            finally:
                if engine.sends:
                    calls = counted(len(engine.sends), "call")
                    logger.warning("Counterfoil is waiting for %s to return. To stop now is safe.", calls)


async def _say_what_is_left(url: str, folder: Path) -> None:
    with suppress(Unavailable), closing(ReadOnlyLedger.at(Location.of(url))) as ledger:
        if left := await ledger.read(overview.active_count):
            logger.warning(
                "Counterfoil leaves %s unfinished. Work goes on only while a worker runs in %s.",
                counted(left, "transaction"),
                folder,
            )
