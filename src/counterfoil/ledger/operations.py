"""Operations across transactions: the columns that find them, and the searches that use those."""

from collections.abc import Collection

from sqlalchemy import bindparam, func, or_, select

from counterfoil.ledger import holders, tables
from counterfoil.ledger.sealing import opened
from counterfoil.ledger.unit import Row, Statement, Unit, for_tenant
from counterfoil.model.identifiers import hashed_reference
from counterfoil.model.op_record import Op
from counterfoil.model.states import AT_REST, UNSENT, State
from counterfoil.model.values import Message

_o, _t = tables.operations, tables.transactions

_is_due = _o.c.recheck_at <= bindparam("now")
_TOOLS_DUE = Statement(select(_o.c.tool).where(_is_due).distinct())
_DUE = Statement(
    select(_o.c.tx, _o.c.body)
    .where(_is_due, _o.c.tool == bindparam("tool"))
    .order_by(_o.c.recheck_at)
    .limit(bindparam("most"))
)
_DOUBTED_SINCE = for_tenant(
    select(func.min(_o.c.open_since)).where(
        _o.c.open_since.is_not(None), _o.c.state != State.COMMITTED.value
    ),
    _o,
)
_IN_USE = Statement(
    select(_o.c.tool)
    .where(_o.c.tx.in_(select(_t.c.id).where(_t.c.active_at.is_not(None))))
    .where(*(_o.c.state != each.value for each in (State.REJECTED, State.COMPENSATED)))
    .union(select(_o.c.tool).where(_o.c.open_since.is_not(None)))
)
_OF_TOOL = Statement(
    select(_o.c.tx, _o.c.body)
    .where(_o.c.tool == bindparam("tool"), _o.c.id > bindparam("after"))
    .where(or_(_o.c.identity.is_not(None), _o.c.key.is_not(None)))
    .order_by(_o.c.id)
    .limit(bindparam("most"))
)


def columns(op: Op) -> Message:
    own, sent = op.binding.replays is None, op.attempts.count > 0
    unresolved = op.state not in AT_REST | UNSENT or op.account == "in_transit"
    reference = op.outcome.reference if own and not op.is_read else None
    # The totals have counted one that was pruned, and would again as it came back.
    is_counted = not op.erasure.is_pruned
    return {
        "id": op.id,
        "seq": op.seq,
        "tool": op.tool,
        "state": op.state.value,
        "identity": op.terms.identity,
        "generation": op.binding.generation,
        "key": op.binding.key if own else None,
        "reference": hashed_reference(reference) if reference and op.has_secret_reference else reference,
        "replays": op.binding.replays,
        "sent_at": op.attempts.first_sent if own else None,
        "open_since": op.requested_at if unresolved else None,
        "recheck_at": op.doubt.recheck_at,
        "recovery": _recovery(op) if is_counted else None,
        "complete": int(op.contract.is_complete) if is_counted and sent and op.role == "step" else None,
    }


def _recovery(op: Op) -> str | None:
    """The furthest down the order of recovery that it had to go."""
    if op.review.case:
        return "review"
    if op.role == "step" and op.state is State.COMPENSATED:
        return "compensation"
    if op.place.alternate and op.attempts.count:
        return "alternate"
    if op.attempts.count > 1:
        return "retry"
    return "reconciliation" if op.attempts.count and op.outcome.method not in (None, "response") else None


def carrying(unit: Unit, key: str | None, reference: str | None, tenant: str | None) -> list[Row]:
    """The (transaction, operation, tool) with this key or, if there is none, this reference."""
    # Enough to tell one from several: a hold, its confirm, and one more.
    return [(tx.id, op.id, op.tool) for op, tx in holders.carrying(unit, key, reference, tenant, 3)]


def due_for_recheck(unit: Unit, tools: Collection[str], most: int) -> list[tuple[str, Op]]:
    """An equal share for each of these tools, so that one whose looks can't be made holds up no other."""
    now = unit.now()
    due = sorted(tool for (tool,) in unit.rows(_TOOLS_DUE, now=now) if tool in tools)
    rows = (row for tool in due for row in unit.rows(_DUE, now=now, tool=tool, most=-(-most // len(due))))
    return [(tx, Op.from_row(opened(unit, body))) for tx, body in rows]


def doubted_since(unit: Unit, tenant: str | None) -> float | None:
    """When the oldest operation whose outcome may be unknown was sent."""
    return unit.value(_DOUBTED_SINCE[tenant is not None], tenant=tenant)  # type: ignore[no-any-return]


def tools_in_use(unit: Unit) -> list[str]:
    """The handlers that unfinished transactions and unresolved operations may still need."""
    return sorted(tool for (tool,) in unit.rows(_IN_USE))


def of_tool(unit: Unit, tool: str, after: str, most: int) -> list[tuple[str, Op]]:
    """A page, in order of id, each with its transaction."""
    rows = unit.rows(_OF_TOOL, tool=tool, after=after, most=most)
    return [(tx, Op.from_row(opened(unit, body))) for tx, body in rows]
