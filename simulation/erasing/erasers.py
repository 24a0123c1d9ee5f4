"""People who erase and prune, at any moment, and most often just as a transaction ends."""

import asyncio
from collections.abc import Awaitable
from datetime import UTC, datetime

import counterfoil as cf
from counterfoil.model.erasure_reports import Erasure
from simulation.agents import heard
from simulation.erasing.checks import Checks
from simulation.erasing.customers import ADDRESSES
from simulation.erasing.losses import Asked
from simulation.erasing.repeaters import Repeaters
from simulation.erasing.rows import has

# Longer than any run of trouble here.
AWAY = 900.0

_WHY_LEFT = {
    "open case": "a case",
    "let it end": "unfinished",
    "unsettled": "closed unsettled",
    "never confirmed": "a hold",
    "may yet turn up": "looked for",
    "still in the tool": "in the tool",
    "recall": "being recalled",
    "given its receipt": "relied on",
    "can be undone": "an undo window",
}


class Erasers:
    def __init__(self, checks: Checks, repeaters: Repeaters, client: cf.Client) -> None:
        self._repeaters = repeaters
        self._checks, self._client, self._mirror = checks, client, checks.mirror
        self._world, self._dice = checks.world, checks.world.dice

    def start(self) -> None:
        for _ in range(self._dice.choice((1, 1, 2))):
            self._world.spawn(self._work())

    async def _work(self) -> None:
        world, prunes = self._world, self._dice.choice((0, 0.5, 0.5, 1))
        for _ in range(self._dice.randint(1, 3)):
            await self._until_something_ends()
            await asyncio.sleep(world.pause(0, 0, 1, 10, 100))
            tenants = [tx.tenant for tx in self._mirror.txs.values()]
            tenant = self._dice.choice(tenants) if tenants and world.chance(0.3) else None
            await (self._prune if world.chance(prunes) else self._erase)(
                self._client.acting_as("dana", tenant)
            )

    async def _until_something_ends(self) -> None:
        for _ in range(self._dice.choice((4, 400, 400))):
            if any(tx.ended_at and not tx.erased for tx in self._mirror.txs.values()):
                return
            await asyncio.sleep(0.25)

    def _text(self) -> tuple[str, str]:
        """With its kind."""
        mirror, stored = self._mirror, " ".join(self._checks.rows.by_transaction().values())
        kinds = {
            "an address": [each for each in ADDRESSES if has(each, stored)] or [*ADDRESSES],
            "an intent": [tx.intent.partition("/")[0] for tx in mirror.txs.values()],
            "a reference": [each for op in mirror.ops.values() for each in op.outcome.seen if "_" in each],
        }
        kind = self._dice.choice([each for each in ("an address", *kinds) if kinds[each]])
        return self._dice.choice(kinds[kind]), kind

    async def _erase(self, client: cf.Client) -> None:
        world, (text, kind), preview = self._world, self._text(), None
        if world.chance(0.4):
            preview = await heard(world, "dana", f"previews erasing {text}", client.preview_erase(text))
            await asyncio.sleep(world.pause(0, 1, 20))
        shown = [each.id for each in preview.transactions] if preview else None
        asked = Asked(world.now(), client.tenant, text=text, shown=shown)
        spelled, note = self._dice.choice((text, text.upper())), self._dice.choice(("", f"asked by {text}"))
        erasing = client.erase(spelled, by="dana", note=note, preview=preview, wait=0)
        if report := await self._follow(client, asked, f"erases {text}", erasing):
            world.reached[f"erased by {kind}"] += report.transactions
            world.reached["erased as previewed"] += bool(preview and report.transactions)
            if report.status != "refused":
                self._checks.leftovers.erased(asked, report)

    async def _prune(self, client: cf.Client) -> None:
        world = self._world
        ago = round(world.pause(0, 0, 5, 60), 3)
        date = datetime.fromtimestamp(world.now() - ago, UTC) if world.chance(0.5) else None
        if world.chance(0.2):
            await heard(world, "dana", "previews a prune", client.preview_prune(before=date or ago))
        asked = Asked(
            world.now(), client.tenant, before=date.timestamp() if date else None, ago=None if date else ago
        )
        pruning = client.prune(before=date or ago, by="dana", wait=0)
        if report := await self._follow(client, asked, f"prunes what ended {ago} s ago", pruning):
            self._checks.leftovers.pruned(asked, report)

    async def _follow(
        self, client: cf.Client, asked: Asked, what: str, asking: Awaitable[Erasure]
    ) -> Erasure | None:
        """Some leave for a while, and then only the sweeper carries on after a crash."""
        world, losses = self._world, self._checks.losses
        losses.asked.append(asked)
        self._repeaters.race()
        report = await heard(world, "dana", f"{what} in {client.tenant}", asking)
        if report is None:
            # It may have been stored all the same, and be carried out.
            asked.is_unanswered = True
            return None
        if world.chance(0.3):
            await asyncio.sleep(AWAY)
            is_over = report.id not in self._checks.rows.running()
            self._checks.require(is_over, "ends", f"{report.id} hasn't ended, with nobody asking about it")
        patience = 0.1
        while not report.ended:
            await asyncio.sleep(patience := 2 * patience)
            report = (
                await heard(world, "dana", f"asks about {report.id}", client.erasure(report.id)) or report
            )
        asked.is_over = True
        said = f"{report.id} is {report.status}, with {report.transactions} gone and {report.left_count} left"
        world.say("dana", f"reads that {said}", f"{report.kind} {report.status}")
        world.reached["of one tenant"] += bool(client.tenant and report.transactions)
        world.reached["unmatched evidence removed"] += report.evidence
        for each in report.left:
            why = next((name for words, name in _WHY_LEFT.items() if words in each.reason), "other")
            world.say("dana", f"reads that {each.intent} is left: {each.reason}", f"left: {why}")
        return report
