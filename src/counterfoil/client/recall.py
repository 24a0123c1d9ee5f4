"""A handle on one recall, and putting its preview and its report together from their pages."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from decimal import Decimal

from counterfoil.client.sender import Sender, decision
from counterfoil.client.transaction import Deadline
from counterfoil.model.errors import Unavailable
from counterfoil.model.incident_reports import RecallPreview, RecallReport, RecallSummary
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import RecallPreviewPage
from counterfoil.model.values import Duration

QUICKEST_LOOK = 0.1
SLOWEST_LOOK = 2.0
# While nothing changes, as when it waits for a person.
SLOWEST_IDLE_LOOK = 30.0


class Recall:
    """It holds nothing that a crash could lose. The recall goes on without it."""

    def __init__(self, sender: Sender, id: str) -> None:
        self._sender = sender
        self.id = id

    def __repr__(self) -> str:
        return f"<recall {self.id!r}>"

    async def progress(self) -> RecallSummary:
        """Its counts now. This is cheap, however large it is."""
        return await self._sender.ask(verbs.GetRecall(recall=self.id))

    async def watch(self) -> AsyncIterator[RecallSummary]:
        """Its progress at each change, up to the ending. It waits through restarts."""
        async for each in self._changes(Deadline(None)):
            yield each

    async def report(self) -> RecallReport:
        """Where each of its operations stands now."""
        page = await self._sender.ask(verbs.GetRecallReport(recall=self.id))
        whole = RecallReport(**dict(page))
        while page.next:
            page = await self._sender.ask(verbs.GetRecallReport(recall=self.id, after=page.next))
            for name in whole.counts:
                getattr(whole, name).extend(getattr(page, name))
            whole.residue.extend(each for each in page.residue if each not in whole.residue)
            for currency, amount in page.totals.items():
                whole.totals[currency] = whole.totals.get(currency, Decimal(0)) + amount
        # It may have moved on between two pages.
        whole.counts.update({name: len(getattr(whole, name)) for name in whole.counts})
        return whole

    async def result(self, wait: Duration | None = None) -> RecallReport:
        """Its report once it has ended, or the report so far if `wait` runs out."""
        async for _ in self._changes(Deadline(wait)):
            pass
        return await self.report()

    async def cancel(self, *, by: str, signing_key: str | None = None) -> RecallSummary:
        """Begin to undo nothing more. A compensation that has begun is seen through."""
        signed = decision(verbs.CancelRecall.verb, {"recall": self.id, "by": by}, signing_key)
        return await self._sender.ask(verbs.CancelRecall(input=signed))

    async def _changes(self, deadline: Deadline) -> AsyncIterator[RecallSummary]:
        loop, last = asyncio.get_running_loop(), None
        began = changed = loop.time()
        while deadline.left > 0:
            with suppress(Unavailable):
                if (now := await self.progress()) != last:
                    last, changed = now, loop.time()
                    yield now
                if now.ended:
                    return
            busy = min(max((loop.time() - began) / 5, QUICKEST_LOOK), SLOWEST_LOOK)
            pause = max(busy, min((loop.time() - changed) / 10, SLOWEST_IDLE_LOOK))
            await asyncio.sleep(max(min(pause, deadline.left), 0))


async def whole_preview(sender: Sender, page: RecallPreviewPage) -> RecallPreview:
    whole = RecallPreview(**dict(page))
    while page.next:
        page = await sender.ask(verbs.GetRecallPreview(recall=page.id, after=page.next))
        whole.undo.extend(page.undo)
        whole.unsent.extend(page.unsent)
        whole.cannot.extend(page.cannot)
    return whole
