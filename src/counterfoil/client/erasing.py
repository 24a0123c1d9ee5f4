"""The client's methods for erasing and pruning."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from counterfoil import _archive
from counterfoil.client import audit
from counterfoil.client.sender import Sender, control
from counterfoil.client.transaction import Deadline
from counterfoil.model import limits
from counterfoil.model.erasure_reports import (
    ErasePreview,
    Erasure,
    ErasurePage,
    Holding,
    PrunePreview,
    preview_id,
)
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.mentions import Sought
from counterfoil.model.moments import Moment, as_sent
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import PrunePreviewPage
from counterfoil.model.values import Duration, Message

QUICKEST_LOOK = 0.1
SLOWEST_LOOK = 5.0
# One that has had the same problem for this long is given back, still running.
STUCK_SECONDS = 30.0
EXPORTS_AT_ONCE = 10


class Erasing:
    _sender: Sender

    async def preview_erase(self, text: str | int) -> ErasePreview:
        """What holds a text, in any letter case: in arguments, results, evidence, notes, goals or intents."""
        request = verbs.PreviewErase(text=_checked(text))
        pages = [await self._sender.ask(request)]
        while (last := pages[-1]).next:
            pages.append(await self._sender.ask(replace(request, after=last.next, mentions=last.mentions)))
        found = {each.id: each for page in pages for each in page.transactions}
        return ErasePreview(
            id=preview_id({name: each.undoable for name, each in found.items()}),
            transactions=_oldest_first(found.values()),
            left=_oldest_first(each for page in pages for each in page.left),
            similar=_oldest_first(each for page in pages for each in page.similar)[: limits.LEFT_LISTED],
            evidence=sum(page.evidence for page in pages),
            stays=[*dict.fromkeys(kind for page in pages for kind in page.stays)],
        )

    async def erase(
        self,
        text: str | int,
        *,
        by: str,
        note: str = "",
        signing_key: str | None = None,
        preview: ErasePreview | str | None = None,
        wait: Duration | None = None,
    ) -> Erasure:
        """Remove the content of the settled transactions that hold a text, here and in Temporal, for good.

        Given a `preview` or its id, it erases what that showed, and any replay that is given one of those
        receipts meanwhile; or it raises `conflict`. If `wait` runs out, or it is stuck, this returns its
        report so far, and workers carry on.
        """
        given, salt, deadline = _checked(text), uuid.uuid4().hex, Deadline(wait)
        about = {"text": verbs.Erase.stand_in(given, salt), "preview": getattr(preview, "id", preview)}
        signed = control(verbs.Erase.verb, self._decision(by, note) | about, signing_key)
        request = verbs.Erase(input=signed, text=given, salt=salt, roles=self._sender.roles)
        return await self._awaited(await self._sender.ask(request), deadline)

    async def preview_prune(self, *, before: Moment) -> PrunePreview:
        """What `prune` would remove, in figures."""
        pages = [page async for page in self._prunable(before, to_export=False)]
        names = ("transactions", "operations", "undoable", "left_count")
        sums: Message = {name: sum(getattr(page, name) for page in pages) for name in names}
        left = [each for page in pages for each in page.left][: limits.LEFT_LISTED]
        return PrunePreview(before=pages[0].before, left=left, **sums)

    async def prune(
        self,
        *,
        before: Moment,
        by: str,
        note: str = "",
        signing_key: str | None = None,
        export_to: str | os.PathLike[str] | None = None,
        wait: Duration | None = None,
    ) -> Erasure:
        """Reduce to stubs the transactions that ended before a date, or longer ago than a period, for good.

        With `export_to`, each is first written to that folder as an export, signed with `signing_key`.
        """
        about: Message = {"before": as_sent("before", before)}
        if export_to is not None:
            trial = control(verbs.MayPrune.verb, self._decision(by, note), signing_key)
            await self._sender.ask(verbs.MayPrune(input=trial, roles=self._sender.roles))
            about = await self._export_all(before, Path(export_to), signing_key)
        signed = control(verbs.Prune.verb, self._decision(by, note) | about, signing_key)
        request = verbs.Prune(input=signed, roles=self._sender.roles)
        return await self._awaited(await self._sender.ask(request), Deadline(wait))

    async def erasure(self, id: str, *, wait: Duration | None = 0) -> Erasure:
        """Where an erasure or a prune stands. With `wait=None`, once it has ended or is stuck."""
        return await self._followed(await self._sender.ask(verbs.GetErasure(erasure=id)), Deadline(wait))

    async def erasures(self, *, limit: int = 100, after: str | None = None) -> ErasurePage:
        """Erasures and prunes, the newest first."""
        return await self._sender.ask(verbs.ListErasures(limit=limit, after=after))

    def _decision(self, by: str, note: str) -> Message:
        return {"tenant": self._sender.tenant, "by": by, "note": note or None}

    async def _awaited(self, begun: Erasure, deadline: Deadline) -> Erasure:
        if (last := await self._followed(begun, deadline)).refusal:
            raise Refused(**dict(last.refusal))
        return last

    async def _followed(self, last: Erasure, deadline: Deadline) -> Erasure:
        """It waits through restarts."""
        loop = asyncio.get_running_loop()
        began = unstuck_at = loop.time()
        while not last.ended and deadline.left > 0 and loop.time() < unstuck_at + STUCK_SECONDS:
            pause = min(max((loop.time() - began) / 5, QUICKEST_LOOK), SLOWEST_LOOK)
            await asyncio.sleep(max(min(pause, deadline.left), 0))
            with suppress(Unavailable):
                last = await self._sender.ask(verbs.GetErasure(erasure=last.id))
            unstuck_at = unstuck_at if last.problem else loop.time()
        return last

    async def _prunable(self, before: Moment, *, to_export: bool) -> AsyncIterator[PrunePreviewPage]:
        request = verbs.PreviewPrune(before=as_sent("before", before), to_export=to_export)
        yield (page := await self._sender.ask(request))
        # "A year ago" must mean on every page what it meant on the first.
        request = replace(request, before=page.before.isoformat())
        while page.next:
            yield (page := await self._sender.ask(replace(request, after=page.next)))

    async def _export_all(self, before: Moment, folder: Path, key: str | None) -> Message:
        """Even those that have to stay for now, which may not have to once the prune gets to them."""
        if key is None:
            remedy = "Give signing_key, or --signing-key. Make one with `counterfoil keygen`."
            raise Refused("invalid_args", "Exports have to be signed.", remedy, field="signing_key")
        about: Message = {}
        async for page in self._prunable(before, to_export=True):
            about = about or {"before": page.before.isoformat(), "exported_at": page.read_at}
            for start in range(0, len(page.ended), EXPORTS_AT_ONCE):
                some = page.ended[start : start + EXPORTS_AT_ONCE]
                made = await asyncio.gather(*(audit.export(self._sender, each, key, each) for each in some))
                try:
                    _archive.keep(folder, made)
                except OSError as error:
                    message = f"Nothing was pruned, since {folder} can't be written to: {error.strerror}."
                    raise Refused(
                        "invalid_args", message, "Name another folder.", field="export_to"
                    ) from None
        return about


def _oldest_first(found: Iterable[Holding]) -> list[Holding]:
    return sorted(found, key=lambda each: each.created_at)


def _checked(text: str | int) -> str:
    """Before it is sent, since each request leaves a copy in Temporal."""
    given = str(text) if type(text) is int else text
    Sought.checked(given)
    return str(given)
