"""One seed's schedule, from an empty ledger to the audit."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.testing._loop import close
from simulation import tools
from simulation.agents import Agents
from simulation.approvals import schedule as approvals
from simulation.audit import Schedule, audit
from simulation.checks import Checks
from simulation.erasing import schedule as erasing
from simulation.incidents import schedule as incidents
from simulation.people import People
from simulation.providers import Providers
from simulation.reach import schedule as reach
from simulation.shapes import schedule as shapes
from simulation.workers import Temporal
from simulation.world import Breach, World

HORIZON = 14 * 86400.0


class Result(NamedTuple):
    seed: int
    breach: Breach | None
    timeline: list[tuple[float, str, str]]
    reached: Counter[str]


class _Errors(logging.Handler):
    """The engine logs an error that it turns into a refusal."""

    world: World

    def emit(self, record: logging.LogRecord) -> None:
        self.world.raised((record.exc_info and record.exc_info[1]) or RuntimeError(record.getMessage()))


@contextmanager
def simulator(kind: str = "once") -> Iterator[Callable[[int], Result]]:
    """Gives a function that runs a seed, in one of `WORLDS`."""
    errors, logger = _Errors(), logging.getLogger("counterfoil")

    def run(seed: int) -> Result:
        errors.world = world = World(seed)
        ledger = Ledger.in_memory(world.now)
        try:
            world.loop.run_until_complete(_run(world, ledger, kind))
        finally:
            world.over.cancel()
            close(world.loop)
            ledger.close()
        return Result(seed, world.over.result(), world.timeline, +world.reached)

    level, propagates = logger.level, logger.propagate
    logger.setLevel(logging.ERROR)
    logger.addHandler(errors)
    logger.propagate = False
    try:
        yield run
    finally:
        logger.setLevel(level)
        logger.removeHandler(errors)
        logger.propagate = propagates


def _once(world: World, ledger: Ledger) -> Schedule:
    local = world.chance(0.3)
    world.reached["local tools"] += local
    runtime = tools.runtime(local, world.chance(0.1))
    checks = Checks(world, Providers(world))
    temporal = Temporal(world, runtime, ledger, checks)
    client = cf.Client(temporal, "operator", None)
    People(temporal, checks, client)
    Agents(checks, client).start()
    return Schedule(temporal, partial(audit, checks, ledger.twin(), runtime._rules))


WORLDS: dict[str, Callable[[World, Ledger], Schedule]] = {
    "once": _once,
    "shapes": shapes.start,
    "approvals": approvals.start,
    "reach": reach.start,
    "incidents": incidents.start,
}
WORLDS["erasing"] = partial(erasing.start, WORLDS)


async def _run(world: World, ledger: Ledger, kind: str) -> None:
    world.loop.set_exception_handler(lambda _, about: _unhandled(world, about.get("exception")))
    schedule = WORLDS[kind](world, ledger)
    await asyncio.wait([world.over], timeout=HORIZON)
    if not world.over.done():
        await ledger.read(schedule.audit)
    if not world.over.done():
        world.over.set_result(None)


def _unhandled(world: World, error: BaseException | None) -> None:
    # When a future is collected depends on more than the seed, and this one only says "try again".
    if error and not isinstance(error, cf.Unavailable):
        world.raised(error)
