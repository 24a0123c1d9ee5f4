"""The Temporal server and the ledger of a worker of our own: those that are set, or else its folder's."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from temporalio.client import Client

from counterfoil.devserver.embedded import FOLDER, Server, embedded_server, notes_of_users
from counterfoil.devserver.ledger import is_new, ledger_url
from counterfoil.engine.blueprint import Blueprint
from counterfoil.engine.engine import logger
from counterfoil.engine.upgrades import ToolsDontFit
from counterfoil.model.errors import SetupError
from counterfoil.model.values import digest
from counterfoil.temporal import search, settings


@dataclass(frozen=True)
class Servers:
    temporal: Client
    ledger: str | None
    embedded: Server | None = None
    has_other_tools: bool = False
    """Whether a worker of the same folder and queue is running with other tools than ours."""


@asynccontextmanager
async def servers_for(
    runtime: Blueprint, queue: str, folder: Path, *, ui: bool = True
) -> AsyncIterator[Servers]:
    named = settings.ledger_url()
    if options := settings.configured():
        yield Servers(await settings.connect(options), named)
        return
    home = folder.resolve() / FOLDER
    was_new, ledger = not named and is_new(home), named or ledger_url(home)
    contracts = [each.contract for each in runtime._rules.catalog.tools]
    tools = sorted((each.name, each.identity_spec, each.effect, each.gate) for each in contracts)
    place = f"{digest(queue)} "
    note = place + digest(tools)
    async with embedded_server(home, ui=ui, note=note) as server:
        if was_new:
            # From the wrong folder, everything that has been paid would look new.
            logger.warning("Counterfoil has begun a new ledger in %s. It knows of no earlier work.", home)
        temporal = await settings.connect({"target_host": server.address})
        await search.register(temporal)
        differs = any(each.startswith(place) and each != note for each in notes_of_users(home))
        try:
            yield Servers(temporal, ledger, server, differs)
        except ToolsDontFit as error:
            if named:
                raise
            reset = shlex.join(["counterfoil", "reset", str(home.parent)])
            raise SetupError(f"{error} If nothing real has been done, `{reset}` starts afresh.") from None
