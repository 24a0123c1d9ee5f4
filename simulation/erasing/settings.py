"""An operator who turns the retention setting on, encrypts the ledger, and rotates its key."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import counterfoil as cf
from counterfoil.ledger import rotation
from counterfoil.ledger.ledger import Ledger
from counterfoil.model.keyring import Keyring
from simulation.erasing.checks import Checks
from simulation.erasing.rows import KEYS
from simulation.workers import Temporal

Command = Callable[[Ledger], Awaitable[object]]

# With a transaction that can never be pruned, the sweeper would otherwise be busy for all 14 days.
RETENTION_LASTS = 200.0


class Settings:
    def __init__(self, temporal: Temporal, checks: Checks) -> None:
        self._temporal, self._checks, self._world = temporal, checks, checks.world

    def start(self) -> None:
        if self._world.chance(0.2):
            self._world.spawn(self._retain(self._world.dice.choice((1, 10, 60))))
        if self._world.chance(0.25):
            self._world.spawn(self._encrypt())

    async def _retain(self, keep: float) -> None:
        temporal, usual = self._temporal, self._temporal.runtime
        runtime, self._checks.losses.keep = copy(usual), keep
        policy = usual._rules.policy.model_copy(update={"retention": cf.Retention(keep=f"{keep}s")})
        runtime._rules = replace(usual._rules, policy=policy)
        self._world.say("operator", f"keeps transactions for {keep} s")
        temporal.deploy(runtime, temporal.ledger.keyring)
        await asyncio.sleep(RETENTION_LASTS)
        temporal.deploy(usual, temporal.ledger.keyring)

    async def _encrypt(self) -> None:
        """In the steps that docs/encryption.md gives, on workers that have their usual trouble."""
        world, temporal, older = self._world, self._temporal, list[str]()
        for key in KEYS[: world.dice.choice((1, 2, 2))]:
            await asyncio.sleep(world.pause(0, 10, 60))
            world.say("operator", "takes on a key")
            temporal.deploy(temporal.runtime, Keyring([key, *older]))
            await self._run(rotation.check_keys)
            await asyncio.sleep(world.pause(0, 10, 60))
            # It rests for as long as it has worked, by the real clock.
            with patch.object(rotation, "time", SimpleNamespace(monotonic=world.loop.time)):
                await self._run(rotation.encrypt)
            keyring, older = Keyring([key]), [key]
            stale = self._checks.rows.keys_in_use() - {*keyring.names}
            self._checks.require(not stale, "keys", f"the ledger is encrypted, and has rows under {stale}")
            world.say("operator", "drops the older keys", "encrypted" if key == KEYS[0] else "key rotated")
            temporal.deploy(temporal.runtime, keyring)

    async def _run(self, command: Command) -> None:
        """Again, until it ends. Unlike an activity, it is over by then."""
        while True:
            worker = self._world.dice.choice(self._temporal.workers)
            task = worker.process.spawn(_completed(command, worker.process.ledger))
            await asyncio.wait([task])
            if not task.cancelled() and task.result():
                return


async def _completed(command: Command, ledger: Ledger) -> bool:
    try:
        await command(ledger)
    except cf.Unavailable:
        return False
    return True
