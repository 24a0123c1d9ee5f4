"""`find`."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from counterfoil.core.facts import Facts
from counterfoil.core.search import Search, search_for
from counterfoil.engine import indexing
from counterfoil.engine.paging import NEVER, fitting, position
from counterfoil.engine.requests.context import Context, handles
from counterfoil.ledger.search import candidates
from counterfoil.ledger.unit import Unit
from counterfoil.model.identifiers import same_name
from counterfoil.model.incident_reports import OperationPage
from counterfoil.model.op_record import Op
from counterfoil.model.plan import unknown_tool
from counterfoil.model.protocol import verbs
from counterfoil.views.receipts import receipt


@handles(verbs.Find)
async def find(c: Context, r: verbs.Find) -> OperationPage:
    before, _, pinned = (r.after or "").partition("@")
    search = await searching(c, r)
    # "An hour ago" must mean on every page what it meant on the first.
    search = search._replace(since=position(pinned, search.since)[0])

    def work(unit: Unit) -> OperationPage:
        found = [*islice(_matches(c, unit, search, position(before, NEVER), r.limit + 1), r.limit + 1)]
        page = fitting(receipt(f, op) for _, f, op in found[: r.limit])
        cursor = f"{found[len(page) - 1][0]}@{search.since!r}" if len(page) < len(found) else None
        return OperationPage(operations=page, next=cursor)

    return await c.engine.ledger.read(work, slow=True)


async def searching(c: Context, r: verbs.Filtered[Any], *, to_recall: bool = False) -> Search:
    """What a request asks for, once the index can answer it."""
    search = search_for(r, c.tenant, await c.engine.ledger.read(Unit.now), to_recall=to_recall)
    await indexing.catch_up(c.engine)
    tools = sorted({each.contract.name for each in c.engine.rules.catalog.values()})
    is_gone = r.tool and not any(same_name(r.tool, each) for each in tools)
    # It may be one that the workers had once.
    if is_gone and not await c.engine.ledger.read(
        lambda unit: has_any(unit, verbs.Find(tool=r.tool), c.tenant)
    ):
        raise unknown_tool(str(r.tool), tools, "tool")
    return search


def has_any(unit: Unit, r: verbs.Find, tenant: str | None) -> bool:
    """As far as the index knows. The request has no time in it."""
    return bool(candidates(unit, search_for(r, tenant, 0.0), (NEVER, ""), 1))


def _matches(
    c: Context, unit: Unit, search: Search, before: tuple[float, str], at_once: int
) -> Iterator[tuple[str, Facts, Op]]:
    """Each with the cursor that leads past it."""
    load = cache(lambda tx: c.engine.by_id(tx)(unit))
    while rows := candidates(unit, search, before, at_once):
        for at, op, tx in rows:
            if search.matches(f := load(tx), f.ops[op]):
                yield f"{at!r}~{op}", f, f.ops[op]
        if len(rows) < at_once:
            return
        before = rows[-1][:2]
