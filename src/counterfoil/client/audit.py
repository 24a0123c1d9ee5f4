"""Putting an audit or an export together from its pages."""

from collections.abc import Sequence
from dataclasses import replace

from counterfoil.client.sender import Line
from counterfoil.client.transport import TemporalTransport
from counterfoil.core.audit import Audit, Coverage, Discrepancy
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.values import Message, moment

EXPORT_TRIES = 5


async def audit(line: Line, period: float, tools: Sequence[str] | None) -> Audit:
    scope = await line.ask("audit_scope", period=period, tools=[tools] if isinstance(tools, str) else tools)
    found: list[Discrepancy] = []
    silent: dict[str | None, str] = {}
    coverage = [await _audit_tool(line, scope, tool, found, silent) for tool in scope["tools"]]
    # A lookup and a listing can find the same thing.
    once = {each.operation_id or place: each for place, each in enumerate(found)}
    return Audit(since=moment(scope["since"]), coverage=coverage, discrepancies=[*once.values()])


async def _audit_tool(
    line: Line, scope: Message, tool: Message, found: list[Discrepancy], silent: dict[str | None, str]
) -> Coverage:
    queue, covered = tool["queue"], Coverage(tool=tool["name"], operations=tool["operations"])
    if queue and isinstance(line.transport, TemporalTransport):
        line = replace(line, transport=TemporalTransport(line.transport.temporal, queue))

    async def ask(verb: str, after: str | None = None) -> Message:
        nonlocal covered
        page: Message = {"problem": silent.get(queue)}
        try:
            if queue not in silent:
                about = {"tool": tool["key"], "since": scope["since"], "of_ledger": scope["ledger"]}
                page = await line.ask(verb, after=after, **about)
        except Refused as refused:
            page["problem"] = f"{refused.message} {refused.remedy}"
        except Unavailable as error:
            page["problem"] = silent[queue] = str(error)
        found.extend(map(Discrepancy.model_validate, page.get("discrepancies", ())))
        covered = covered.model_copy(
            update={
                "compared": covered.compared + page.get("compared", 0),
                "listed": page.get("listed"),
                "problem": covered.problem or page["problem"],
            }
        )
        return page

    after = "" if tool["lookup"] and tool["operations"] else None
    while after is not None:
        after = (await ask("audit_lookups", after)).get("next")
    if tool["listing"]:
        await ask("audit_listing")
    return covered


async def export(line: Line, intent: str, key: str) -> Message:
    from counterfoil.model.signing import public_key
    from counterfoil.views.export import SECTIONS, signed

    public_key(key)  # A bad key is refused before any work is done.
    for _ in range(EXPORT_TRIES):
        pages = [await line.ask("export", intent=intent)]
        while "next" in pages[-1]:
            pages.append(await line.ask("export", intent=intent, after=pages[-1]["next"]))
        if len({(each["head"]["transaction"]["id"], each["head"]["version"]) for each in pages}) == 1:
            record: Message = pages[0]["head"] | {section: [] for section in SECTIONS}
            for section, item in (each for page in pages for each in page["items"]):
                record.setdefault(section, []).append(item)
            return signed(record, key)
    raise Refused("busy", f"{intent!r} keeps changing while it is read.", "Export it once it waits or ends.")
