"""Putting an audit or an export together from its pages."""

from collections.abc import Sequence
from dataclasses import replace

from counterfoil.client.sender import Sender, plain
from counterfoil.client.transport import TemporalTransport
from counterfoil.model import limits
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import AuditedHandler, AuditPage, AuditScope
from counterfoil.model.reports import Audit, Coverage, Discrepancy
from counterfoil.model.values import Message, moment

EXPORT_TRIES = 5


async def audit(sender: Sender, period: float, tools: Sequence[str] | None) -> Audit:
    names = plain([tools] if isinstance(tools, str) else tools, "list of tools", limits.PLAN_BYTES)
    scope = await sender.ask(verbs.ScopeAudit(period=period, tools=names))
    found: list[Discrepancy] = []
    silent: dict[str | None, str] = {}
    coverage = [await _audit_tool(sender, scope, tool, found, silent) for tool in scope.tools]
    # A lookup and a listing can find the same thing.
    once = {each.operation_id or place: each for place, each in enumerate(found)}
    return Audit(since=moment(scope.since), coverage=coverage, discrepancies=[*once.values()])


async def _audit_tool(
    sender: Sender,
    scope: AuditScope,
    tool: AuditedHandler,
    found: list[Discrepancy],
    silent: dict[str | None, str],
) -> Coverage:
    """`silent` has the queues on which no worker answered, so that each is waited for only once."""
    if tool.queue and isinstance(sender.transport, TemporalTransport):
        sender = replace(sender, transport=TemporalTransport(sender.transport.temporal, tool.queue))

    async def ask(request: verbs.AuditListing) -> AuditPage:
        try:
            if tool.queue not in silent:
                return await sender.ask(request)
        except Refused as refused:
            return AuditPage(problem=f"{refused.message} {refused.remedy}")
        except Unavailable as error:
            silent[tool.queue] = str(error)
        return AuditPage(problem=silent[tool.queue])

    listing, pages = verbs.AuditListing(tool=tool.key, since=scope.since, of_ledger=scope.ledger), []
    after = "" if tool.lookup and tool.operations else None
    while after is not None:
        pages.append(await ask(verbs.AuditLookups(**vars(listing), after=after)))
        after = pages[-1].next
    if tool.listing:
        pages.append(await ask(listing))
    found += [each for page in pages for each in page.discrepancies]
    return Coverage(
        tool=tool.name,
        operations=tool.operations,
        compared=sum(page.compared for page in pages),
        listed=pages[-1].listed if pages else None,
        problem=next((page.problem for page in pages if page.problem), None),
    )


async def export(sender: Sender, intent: str, key: str, transaction: str | None = None) -> Message:
    from counterfoil.model.signing import public_key
    from counterfoil.views.export import assembled, signed

    public_key(key)  # A bad key is refused before any work is done.
    request = verbs.Export(intent=intent, transaction=transaction)
    for _ in range(EXPORT_TRIES):
        pages = [await sender.ask(request)]
        while pages[-1].next is not None:
            pages.append(await sender.ask(replace(request, after=pages[-1].next)))
        if len({(each.head["transaction"]["id"], each.head["version"]) for each in pages}) == 1:
            return signed(assembled(pages[0].head, (each for page in pages for each in page.items)), key)
    raise Refused("busy", f"{intent!r} keeps changing while it is read.", "Export it once it waits or ends.")
