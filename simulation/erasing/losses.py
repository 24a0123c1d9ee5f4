"""Each write that erases or prunes: who asked for it, whether it was time, and what it must not change."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from counterfoil.core.decide import decide
from counterfoil.core.facts import Facts
from counterfoil.ledger import overview, postings
from counterfoil.ledger.unit import Unit
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import AT_REST, State
from simulation.erasing.customers import ADDRESSES
from simulation.erasing.rows import has

if TYPE_CHECKING:
    from simulation.erasing.checks import Checks


@dataclass(eq=False)
class Asked:
    """An erasure or a prune, as its person remembers it."""

    at: float
    tenant: str | None
    text: str | None = None
    before: float | None = None
    ago: float | None = None
    """In place of a date."""
    shown: list[str] | None = None
    """The transactions of the preview that it named."""
    is_over: bool = False
    is_unanswered: bool = False


class Before(NamedTuple):
    stubs: set[str]
    totals: dict[str, Any]


class Losses:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._world, self._mirror = checks, checks.world, checks.mirror
        self._require, self._rows = checks.require, checks.rows
        self.asked: list[Asked] = []
        self.keep: float | None = None
        """The retention setting, if it has ever been on."""
        self._held: set[tuple[str | None, str]] = set()
        """Each transaction with each text that it has had while that was being erased."""

    def before(self, unit: Unit) -> Before:
        if sought := [each.text for each in self.asked if each.text and not each.is_over]:
            rows = self._rows.by_transaction().items()
            self._held |= {(tx, text) for tx, within in rows for text in sought if has(text, within)}
        return Before(self._rows.stubs(), self._totals(unit))

    def judge(self, unit: Unit, before: Before, lost: list[Facts]) -> None:
        for name, total in self._totals(unit).items():
            was = before.totals[name]
            self._require(total == was, "totals", f"{name} were {was}, and are now {total}")
        texts = self._rows.by_transaction()
        for f in lost:
            tx = self._mirror.txs[f.tx.id]
            self._world.say("ledger", f"{tx.workflow} is {'pruned' if f.is_stub else 'erased'}")
            why = self._unsettled(tx)
            self._require(not why, "unsettled", f"{tx.intent} has lost its content, though {why}")
            (self._pruned if f.is_stub else self._erased)(tx)
            self._require(not has(tx.intent, texts[tx.id]), "gone", f"{tx.intent} still has its intent")
            self.is_blank(tx, texts[tx.id])
            self._is_the_same(f, tx)
            self.is_at_rest(f)

    def is_blank(self, tx: Tx, text: str) -> None:
        left = [each for each in ADDRESSES if has(each, text)]
        self._require(not left, "gone", f"{tx.intent} is erased, and its rows have {left}")

    def is_at_rest(self, f: Facts) -> None:
        agenda = decide(f)
        is_idle = not (f.changes or f.entries or agenda.actions or agenda.to_validate or agenda.wake_at)
        said = [f"{each.kind} {each.text}" for each in f.entries]
        self._require(is_idle, "at rest", f"what is left of {f.tx.id} isn't at rest: {said}")

    def _totals(self, unit: Unit) -> dict[str, Any]:
        tenants = dict.fromkeys([None, *(tx.tenant for tx in self._mirror.txs.values())])
        return {
            "the stats": [overview.counts(unit, each) for each in tenants],
            "the books": [postings.exposure(unit, each) for each in tenants],
            "the postings": self._rows.postings(),
            "the budgets": self._rows.spending(),
        }

    def _erased(self, tx: Tx) -> None:
        holding = [each for each in self._running(tx) if (tx.id, each.text) in self._held]
        self._require(holding, "only those", f"{tx.intent} is erased, and has no text that was asked for")
        # One that is given a receipt meanwhile has a copy of it, and goes with the first.
        sources = {self._mirror.owners.get(op.binding.replays or "") for op in self._mirror.ops_of(tx)}
        is_late = any(each.shown and not sources.isdisjoint(each.shown) for each in holding)
        shown = is_late or any(each.shown is None or tx.id in each.shown for each in holding)
        self._require(shown, "P8", f"{tx.intent} is erased, and its preview didn't show it")
        self._reach("erased", tx)

    def _pruned(self, tx: Tx) -> None:
        now, running = self._world.now(), self._running(tx)
        dates = [each.before for each in running] + [
            now - each.ago for each in running if each.ago is not None
        ]
        is_asked = any(date and (tx.ended_at or now) <= date + 1e-5 for date in dates)
        is_old = self.keep is not None and (tx.ended_at or now) <= now - self.keep
        self._require(is_asked or is_old, "in time", f"{tx.intent} is pruned, and hadn't ended by any date")
        for op in (each for each in self._mirror.ops_of(tx) if each.stands and each.undo_by):
            self._require((op.undo_by or 0) <= now, "in time", f"{op.name} is pruned while it can be undone")
            self._world.reached["pruned once its undo window had closed"] += 1
        self._world.reached["pruned by the retention setting"] += not is_asked
        self._reach("pruned", tx)

    def _running(self, tx: Tx) -> list[Asked]:
        return [each for each in self.asked if not each.is_over and each.tenant in (None, tx.tenant)]

    def _reach(self, how: str, tx: Tx) -> None:
        reached = self._world.reached
        reached[f"{how} in {self._checks.base}"] += 1
        reached[f"{how} again"] += tx.erased is not None
        for op in self._mirror.ops_of(tx):
            reached[f"{how}: {op.contract.shape}"] += op.stands

    def _unsettled(self, tx: Tx) -> str | None:
        mirror, ops = self._mirror, self._mirror.ops_of(tx)
        own = {op.id for op in ops if op.stands}
        relying = (mirror.tx_of(op.id) for op in mirror.ops.values() if op.binding.replays in own and op.live)
        given = (
            op for op in mirror.ops.values() if op.binding.replays in own and op.state is State.COMMITTED
        )
        reasons = {
            f"it is {tx.status}": tx.ended_at is None or tx.active,
            "it has an open case": any(each.decision is None for each in mirror.cases_of(tx)),
            "an outcome is open": any(op.state not in AT_REST or op.review.blocked for op in ops),
            "a hold was never confirmed": any(op.is_hold for op in ops),
            "an effect is still looked for": any(op.doubt.recheck_at for op in ops),
            "a request can still land": any(map(self._can_land, ops)),
            "a recall is undoing it": not self._rows.being_recalled().isdisjoint(op.id for op in ops),
            "another relies on it": any(
                each.ended_at is None for each in (*relying, *(mirror.tx_of(op.id) for op in given))
            ),
        }
        return next((why for why, holds in reasons.items() if holds), None)

    def _can_land(self, op: Op) -> bool:
        """A request that is repeated under a key may still be on its way, and then changes nothing."""
        outside = self._checks.outside
        return outside.can_land(op) and not outside.effects_of(op) and outside.is_honest(op)

    def _is_the_same(self, f: Facts, tx: Tx) -> None:
        def outline(op: Op) -> tuple[object, ...]:
            binding, terms = op.binding, op.terms
            return op.id, op.tool, op.state, terms.amount, binding.key, binding.generation, binding.replays

        was = (tx.status, tx.tenant, tx.agent, [*map(outline, self._mirror.ops_of(tx))])
        now = (f.tx.status, f.tx.tenant, f.tx.agent, [*map(outline, f.ops.values())])
        self._require(
            sorted(was[3]) == sorted(now[3]) and was[:3] == now[:3], "totals", f"{was} is now {now}"
        )
