"""Going through the ledger for what an erasure or a prune would remove. Previews use this too."""

from collections.abc import Collection
from typing import NamedTuple

from counterfoil.core.erasing import removal
from counterfoil.core.facts import Facts
from counterfoil.engine.engine import Engine
from counterfoil.engine.paging import position
from counterfoil.ledger import content, recalls, totals
from counterfoil.ledger.unit import Unit
from counterfoil.model.mentions import Sought
from counterfoil.model.records import Tx
from counterfoil.views.queue import cursor_of


class Match(NamedTuple):
    f: Facts
    found: removal.Found
    obstacle: str | None

    @property
    def counts(self) -> bool:
        """Towards the share of the ledger that has the text."""
        return self.found.is_whole or bool(self.found.stays)


def matches(
    engine: Engine, unit: Unit, sought: Sought, tenant: str | None, by: str | None, after: str
) -> tuple[list[Match], str | None]:
    """Those of one page, and the cursor of the next."""
    names, following = content.candidates(unit, tenant, after, sought.may_be_in)
    being_recalled, found = recalls.being_recalled(unit) if names else (), []
    for f in (engine.by_id(each)(unit) for each in names):
        its = removal.find(f, sought, content.beside_its_records(unit, f.tx.id))
        found.append(Match(f, its, removal.obstacle(f, by, being_recalled) if its.is_whole else None))
    return found, following


def total(unit: Unit, tenant: str | None) -> int:
    return int(sum(totals.read(unit, tenant, "status")["status"].values()))


def ended_before(
    unit: Unit, tenant: str | None, before: float, after: str, most: int
) -> list[tuple[str, Tx | None]]:
    """Each with the cursor that leads past it. None stands for one that began in time, but didn't end."""
    page = content.oldest(unit, tenant, before, position(after, -1.0), most)
    return [(cursor_of(tx.created_at, tx.id), tx if has_ended_by(tx, before) else None) for tx in page]


def has_ended_by(tx: Tx, before: float) -> bool:
    return tx.ended_at is not None and tx.ended_at <= before


def obstacle_to_pruning(f: Facts, by: str | None, being_recalled: Collection[str]) -> str | None:
    return removal.obstacle(f, by, being_recalled) or removal.open_undo_window(f)
