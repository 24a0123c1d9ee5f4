"""A runtime as a process of its own."""

import argparse
import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from temporalio.client import Client

from counterfoil import telemetry
from counterfoil.devserver.processes import first_signal
from counterfoil.engine.blueprint import Blueprint
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.upgrades import Migration, hold_after_restore
from counterfoil.ledger import registry
from counterfoil.model.errors import SetupError, Unavailable
from counterfoil.telemetry.logs import format_logs
from counterfoil.temporal import settings
from counterfoil.temporal.capacity import new_worker
from counterfoil.temporal.core_logs import forward_core_logs
from counterfoil.temporal.flags import add_flags
from counterfoil.temporal.health_port import health_port
from counterfoil.temporal.plugin import RuntimePlugin
from counterfoil.temporal.readiness import Readiness, check_temporal
from counterfoil.temporal.servers import servers_for


def main(runtime: Blueprint, argv: Sequence[str] | None) -> None:
    parser = argparse.ArgumentParser(
        description="Run a Counterfoil worker until SIGINT or SIGTERM.", allow_abbrev=False
    )
    add_flags(parser)
    serve(runtime, parser.parse_args(argv))


def serve(runtime: Blueprint, options: argparse.Namespace) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(options.log_level.upper())
    format_logs()
    forward_core_logs(options.log_level.upper())
    telemetry.share()
    try:
        asyncio.run(_serve(runtime, options))
    except (SetupError, Unavailable) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


@asynccontextmanager
async def running(
    runtime: Blueprint,
    client: Client,
    queue: str,
    ledger: str | None,
    migration: Migration | None = None,
    restored: bool = False,
) -> AsyncIterator[Engine]:
    """A worker, for as long as the block lasts. Leaving it waits for the sends that are in flight."""
    plugin = RuntimePlugin(runtime, ledger, migration)
    # First, since a Worker that is made and never run keeps its queue from the rest of this process.
    engine = await plugin.start(client, queue)
    if restored:
        await hold_after_restore(engine)
    worker = new_worker(client, queue, plugin, engine, runtime._drain_seconds)
    async with worker:
        try:
            yield engine
        finally:
            engine.draining = True


async def _serve(runtime: Blueprint, flags: argparse.Namespace) -> None:
    tool_queue, readiness = flags.queue, Readiness()
    queues = sorted({each.queue for each in runtime._rules.catalog.values() if each.queue})
    if tool_queue and tool_queue not in queues:
        raise SetupError(
            f"No tool has queue={tool_queue!r}. Use one that does ({', '.join(queues) or 'there is none'}), "
            "or set COUNTERFOIL_TASK_QUEUE to move the whole worker."
        )
    stop = first_signal()
    stop.add_done_callback(lambda _: setattr(readiness, "draining", True))

    async with AsyncExitStack() as stack:
        if flags.health_port:
            await stack.enter_async_context(health_port(readiness, *flags.health_port))
        queue = tool_queue or settings.task_queue()
        servers = await stack.enter_async_context(servers_for(runtime, queue, Path()))
        client, ledger = servers.temporal, servers.ledger
        if server := servers.embedded:
            logger.info("Temporal's dev server is at %s, and its Web UI at %s", server.address, server.ui_url)
        if servers.has_other_tools:
            logger.warning("A worker with other tools is running in this folder, and takes the same work")
        migration = Migration(flags.migrate_identity, flags.without_erased)
        worker = running(runtime, client, queue, ledger, migration, flags.restored)
        engine = await stack.enter_async_context(worker)
        readiness.checks = {
            "temporal": partial(check_temporal, client, queue),
            "ledger": partial(engine.ledger.read, partial(registry.setting, name=registry.QUEUE)),
        }
        # What has been loaded by now stays for good, and each full collection would walk it.
        gc.freeze()
        logger.info("The worker is ready on the task queue %r", queue)
        for other in [] if tool_queue else [each for each in queues if each != queue]:
            logger.info("The tools of the queue %r need a worker started with --queue %s", other, other)
        await stop
        logger.info("Stopping, once the sends in flight have their answers")
