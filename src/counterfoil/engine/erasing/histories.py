"""Which of Temporal's histories an erasure or a prune deletes."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, starmap
from typing import Any

from counterfoil.engine.engine import Engine
from counterfoil.ledger import evidence, holders, transactions
from counterfoil.ledger.unit import Unit
from counterfoil.model.erasure_records import ErasureRecord
from counterfoil.model.histories import Fate, History
from counterfoil.model.identifiers import OUR_KEY, tenant_of, workflow_id
from counterfoil.model.mentions import Sought, texts_of
from counterfoil.model.records import Tx
from counterfoil.model.values import clean

_ID = re.compile(f"(?:tx|ev)_[0-9a-f]{{24}}|{OUR_KEY.pattern}")


async def judge(engine: Engine, erasure: ErasureRecord, histories: Sequence[History]) -> list[Fate]:
    """Those that have the text, and those about a transaction that has lost its content."""
    sought = Sought(erasure.text) if erasure.text else None

    def work(unit: Unit) -> list[Fate]:
        find = cache(partial(_transaction, unit))
        return [_fate(erasure, sought, find, each) for each in histories]

    return await engine.ledger.read(work, slow=True)


def _fate(
    erasure: ErasureRecord, sought: Sought | None, find: Callable[[str, str], Tx | None], history: History
) -> Fate:
    tenant = tenant_of(history.workflow or "") or history.request.get("tenant")
    own = find("workflow", history.workflow) if history.workflow else None
    # A request that has no tenant may show every tenant's transactions.
    is_shared = tenant is None and history.workflow is None
    if not (erasure.tenant in (None, tenant) or is_shared) or (own and own.id in erasure.selected.left):
        return "keep"
    texts = [*{*texts_of(history.contents)}]
    has_text = sought is not None and sought.is_in(texts)
    if own and own.active:
        return "delete unless running" if has_text else "keep"
    is_old = (history.closed_at or math.inf) <= (erasure.before or 0) and erasure.tenant in (None, tenant)
    if has_text or (is_old and own is None):
        return "delete"
    names = [(each[:2], each) for each in texts if _ID.fullmatch(each)]
    if history.workflow is None:
        names += [("workflow", each) for each in _workflows_in(history.contents, tenant)]
    elif sought is None:
        # Another's key is in a receipt that it replayed. That is no reason to prune its own history.
        names = [each for each in names if each[0] == "tx"]
    return "delete" if any(tx and tx.erased for tx in chain([own], starmap(find, names))) else "keep"


def _transaction(unit: Unit, kind: str, name: str) -> Tx | None:
    """The one that a workflow's name, or an id or a key with this prefix, belongs to."""
    if kind == "cf":
        return next((each.tx for each in holders.carrying(unit, name, None, None, 1)), None)
    if kind == "ev":
        piece = evidence.get(unit, name)
        return found.tx if piece and piece.op and (found := holders.one(unit, piece.op)) else None
    return transactions.record(unit, "id" if kind == "tx" else kind, name)


def _workflows_in(value: Any, tenant: str | None) -> Iterator[str]:
    """Whatever shows a part of a transaction, such as a receipt or a gate, has its intent."""
    if isinstance(value, dict) and isinstance(intent := value.get("intent"), str):
        yield clean(workflow_id(value.get("tenant") or tenant, intent))
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _workflows_in(each, tenant)
