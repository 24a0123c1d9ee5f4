"""`counterfoil reset`."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from counterfoil.cli.common import REFUSED, WRAPPED, Options, answer, say
from counterfoil.cli.views.screen import shown_and_confirmed
from counterfoil.devserver import embedded
from counterfoil.devserver.ledger import FILE, is_new
from counterfoil.ledger import overview
from counterfoil.ledger.ledger import Location, sqlite_url
from counterfoil.ledger.read_only import ReadOnlyLedger
from counterfoil.model.errors import SetupError, Unavailable
from counterfoil.temporal import settings
from counterfoil.views.phrases import counted

_WARNING = (
    "Resetting forgets it all, and undoes nothing. What is unfinished stays so, and a request that is made "
    "again will be DONE AGAIN. Reset only where nothing real has been done."
)


def reset(options: Options) -> int | None:
    home = Path(options.folder).resolve() / embedded.FOLDER
    if settings.names_own_server():
        raise SetupError(
            "Nothing was reset: TEMPORAL_ADDRESS or COUNTERFOIL_LEDGER names a server of your own, and this "
            f"never touches one. Unset them to reset {home}."
        )
    if is_new(home):
        answer(options, {"folder": str(home), "reset": False}, f"There is nothing to reset in {home.parent}.")
        return None
    return asyncio.run(_reset(options, home))


async def _reset(options: Options, home: Path) -> int | None:
    await embedded.check_unused(home)
    every, unfinished = await _transactions(home)
    found = {"folder": str(home), "transactions": every, "unfinished": unfinished, "reset": False}
    holds = "a ledger that can't be counted"
    if every is not None:
        holds = f"{counted(every, 'transaction')}, {unfinished or 'none'} unfinished"
    if not shown_and_confirmed(options, found, [f"{home} has {holds}.", _WARNING]):
        say("Nothing was reset. To go ahead without a question, add --yes.")
        return REFUSED
    await embedded.reset(home, FILE, f"{FILE}-*", f"{WRAPPED}*")
    answer(options, found | {"reset": True}, "It is reset. The next worker begins a new ledger.")
    return None


async def _transactions(home: Path) -> tuple[int, int] | tuple[None, None]:
    """How many there are, and how many are unfinished. A ledger may be reset because it is damaged."""
    try:
        with closing(ReadOnlyLedger.at(Location.of(sqlite_url(home / FILE)))) as ledger:
            counts = await ledger.read(lambda unit: overview.counts(unit, None))
            return sum(counts["transactions"].values()), await ledger.read(overview.active_count)
    except (Unavailable, sqlite3.Error, DBAPIError):
        return None, None
