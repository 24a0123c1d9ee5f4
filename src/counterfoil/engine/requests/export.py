"""A transaction's export, in pages. The client signs it."""

from counterfoil.engine import exports
from counterfoil.engine.requests.context import Context, handles
from counterfoil.ledger.unit import Unit
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import ExportPage
from counterfoil.model.values import size


@handles(verbs.Export)
async def export(c: Context, r: verbs.Export) -> ExportPage:
    start = max(r.after or 0, 0)

    def work(unit: Unit) -> ExportPage:
        f = (c.engine.by_id(r.transaction) if r.transaction else c.transaction(r.intent))(unit)
        if c.tenant not in (None, f.tx.tenant):
            raise Refused("not_found", f"There is no transaction {r.transaction!r}.", "Check the tenant.")
        head, items = exports.contents(unit, f, start)
        page, room = ExportPage(head=head, items=[]), limits.PAGE_BYTES
        for section, item in items:
            if (room := room - size(item)) < 0 and page.items:
                return ExportPage(head=head, items=page.items, next=start + len(page.items))
            page.items.append((section, item))
        return page

    return await c.engine.ledger.read(work, slow=True)
