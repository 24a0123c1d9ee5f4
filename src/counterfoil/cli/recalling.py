"""`preview-recall`, `recall` and `recalls`."""

import asyncio
from functools import partial

from counterfoil.cli.common import FAILED, REFUSED, Options, say, with_client
from counterfoil.cli.finding import filters
from counterfoil.cli.keys import signing_key
from counterfoil.cli.views import recalls as views
from counterfoil.cli.views.progress import follow_recall
from counterfoil.cli.views.screen import output, show, shown_and_confirmed
from counterfoil.client.client import Client
from counterfoil.client.recall import Recall
from counterfoil.model.errors import Refused
from counterfoil.model.incident_reports import RecallPreview


def preview(options: Options) -> None:
    output(
        options,
        _preview(options),
        lambda found: [*views.preview(found, whole=options.all), *views.how_to_decide(found)],
    )


def recall(options: Options) -> int:
    person = {"by": options.by, "note": options.note, "signing_key": signing_key(options)}
    found = _preview(options)
    # With nothing in it there is nothing to confirm, and the worker's refusal says why.
    has_any = bool(found.undo or found.unsent or found.cannot)
    if not shown_and_confirmed(options, found, views.preview(found, whole=options.all), asks=has_any):
        say(f"Nothing was recalled. To go ahead unasked, use --preview {found.id} --yes, and no filter.")
        return REFUSED

    async def start(client: Client) -> int:
        try:
            started = await client.recall(found, **person)
        except asyncio.CancelledError:
            show(
                ["Interrupted. The recall may have started.", *views.ways_on(found.id, client.tenant)],
                stderr=True,
            )
            raise
        return await _report(started, options, wait=not options.detach)

    return with_client(options, start)


def recalls(options: Options) -> int:
    if options.id is None and (options.wait or options.cancel):
        raise Refused("invalid_args", "No recall is named.", "Give its ID, from `counterfoil recalls`.")
    if options.cancel and options.by is None:
        raise Refused("invalid_args", "Nobody is named as cancelling it.", "Add --by NAME.", field="by")
    if not options.cancel and (options.by or options.signing_key):
        message = "--by and --signing-key are for cancelling."
        raise Refused("invalid_args", message, "Add --cancel, or start a recall with `counterfoil recall`.")
    if options.id is None:
        page = with_client(options, lambda client: client.recalls(limit=options.limit, after=options.after))
        output(options, page, views.listing)
        return 0
    key = signing_key(options)

    async def read(client: Client) -> int:
        found = await client.get_recall(options.id)
        if options.cancel:
            await found.cancel(by=options.by, signing_key=key)
        return await _report(found, options, wait=options.wait)

    return with_client(options, read)


def _preview(options: Options) -> RecallPreview:
    if options.preview is None:
        return with_client(options, lambda client: client.preview_recall(**filters(options)))
    if any(each is not None for each in filters(options).values()):
        message = "A preview has its filters already, and can't be narrowed."
        raise Refused("invalid_args", message, "Give --preview or filters, not both.", field="preview")
    return with_client(options, lambda client: client._stored_preview(options.preview))


async def _report(found: Recall, options: Options, *, wait: bool) -> int:
    if wait:
        await follow_recall(found, options.tenant)
    report = await found.report()
    output(options, report, partial(views.report, whole=options.all))
    return FAILED if wait and report.status != "completed" else 0
