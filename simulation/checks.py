"""The promises, checked against the providers' records at each request, each effect and each commit."""

import counterfoil as cf
from counterfoil.authoring.catalog import Handler
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, Tx
from counterfoil.model.states import ENDINGS, State as S, Status
from simulation import tools
from simulation.decisions import Decisions
from simulation.forecasts import Forecasts
from simulation.mirror import Stored
from simulation.observer import Observer
from simulation.providers import Effect, Providers, business, business_of
from simulation.wishes import Wishes
from simulation.world import World


class Checks(Observer):
    providers: Providers

    def __init__(self, world: World, providers: Providers) -> None:
        super().__init__(world, providers)
        providers.on_request, providers.on_effect = self.request, self.effect
        self.approvals: dict[str, tuple[cf.Gate, float]] = {}
        """What people with the right role were shown when they approved, and when. Not from the ledger."""
        self.wishes, self.decisions = Wishes(self), Decisions(self)
        self.forecasts = Forecasts(self)
        self._left: set[tuple[str, int]] = set()
        self._locks: dict[str | None, str] = {}

    def intention(self, op: Op) -> tuple[object, ...]:
        tx, args = self.mirror.tx_of(op.id), op.terms.shown
        return business(op.tool.partition(".")[0], tx.tenant, tx.intent, args["item"], args["cents"])

    def is_honest(self, op: Op) -> bool:
        return not self.providers.lied_about or self.intention(op) not in self.providers.lied_about

    # A request leaves a worker.

    def request(self, handler: Handler, sent: cf.Operation) -> None:
        op, name = self.mirror.ops.get(sent.id), handler.contract.name
        if op is None and handler.contract.effect == "read_only":
            return None  # A dry run reads.
        if op is None or op.attempts.count < sent.attempt or op.binding.key != sent.key:
            return self.world.breach("P2", f"{name} left with no claim in the ledger")
        self.require((op.id, sent.attempt) not in self._left, "P2", f"{name} left twice on one claim")
        self._left.add((op.id, sent.attempt))
        if op.role == "step":
            allowed = self.mirror.tx_of(op.id).tools or [name]
            permitted = name in allowed and (sent.agent != "intern" or name in tools.INTERN_TOOLS)
            self.require(permitted, "P6", f"{sent.agent} may not use {name}")
            self._decided(handler, sent, op)
        elif op.role != "fix" and self.is_honest(op):
            target = self.providers.target(sent)
            self.require(target, "P3", f"{name} was sent for an effect that never happened")
        if name == "unpost":
            self.require(op.approval.by == "dana", "P6", "unpost was sent without the role that it needs")

    def _decided(self, handler: Handler, sent: cf.Operation, op: Op) -> None:
        self._approved(handler, sent, op)
        self.decisions.sent(op, sent)

    def _approved(self, handler: Handler, sent: cf.Operation, op: Op) -> None:
        name, contract = handler.key, handler.contract
        if contract.effect != "irreversible" and not contract.residue:
            return
        gate, at = self.approvals.get(op.approval.gate or "", (None, 0.0))
        if gate is None:
            own = [each for each in self.mirror.ops_of(self.mirror.tx_of(op.id)) if each.tool == name]
            cents = sum(
                each.terms.shown["cents"] for each in own if each.attempts.count and not each.approval.gate
            )
            standing = name in tools.STANDING_TOOLS and cents <= tools.STANDING_CENTS and not op.approval.gate
            return self.require(standing, "P5", f"{name} was sent with no approval")
        shown = [(step.tool, step.args["item"].lower(), step.args.get("cents")) for step in gate.steps]
        self.require(
            (name, sent.args.item, sent.args.cents) in shown, "P5", f"{name} isn't what was approved"
        )
        self.require(self.world.now() >= at + contract.delay, "P5", f"{name} didn't wait out its delay")

    # A provider acts.

    def effect(self, effect: Effect) -> None:
        providers, handler, sent = self.providers, effect.handler, effect.op
        intention = business_of(handler, sent)
        if intention in providers.lied_about:
            return
        state = self.mirror.ops[sent.id].state
        written_off = state in (S.REJECTED, S.NOT_EXECUTED, S.COMPENSATED)
        self.require(not written_off, "P3", f"{effect.id} took effect while the ledger had it as {state}")
        if "." in handler.key:
            target = providers.target(sent)
            done = target and (target.state == "undone" or (target.captured and handler.key.count(".") == 1))
            return self.require(not done, "P1", f"{effect.id} acts on a step that is undone or confirmed")
        live = [
            each
            for each in providers.effects
            if each.state == "live" and each.op.tenant == sent.tenant and "." not in each.handler.key
            if business_of(each.handler, each.op) not in providers.lied_about
        ]
        since = effect.at - (handler.contract.identity_for or effect.at)
        same = [each for each in live if business_of(each.handler, each.op) == intention]
        recent = [each.id for each in same if each.at > since]
        self.require(len(recent) < 2, "P1", f"one intention has the live effects {recent}")
        self.world.reached["identity lapsed"] += len(same) > len(recent)

        spent = sum(each.op.args.cents for each in live if each.handler.key in ("charge", "hold", "transfer"))
        credits = [each.op.args for each in live if each.handler.key == "credit"]
        credited = sum(each.cents for each in credits if each.item == sent.args.item)
        within = spent <= tools.BUDGET_CENTS and credited <= tools.CREDIT_CENTS_PER_ITEM
        self.require(within, "budgets", f"{spent} cents are spent, and {credited} credited")

    # The ledger commits.

    def committed(self, worker: str, stores: list[Stored]) -> None:
        mirror = self.mirror
        for stored in stores:
            tx, was = stored.tx, mirror.txs.get(stored.tx.id)
            before = {op.id: mirror.ops.get(op.id) for op in stored.ops}
            changed = [each for each in stored.awaited if each.decision or each.id not in mirror.awaited]
            for each in changed:
                self.on_awaited(tx, each)
            self.decisions.storing(stored)
            self.forecasts.storing(stored)
            mirror.take(stored)
            self.wishes.stored(stored)
            self._narrate(worker, stored)
            for op in stored.ops:
                old = before[op.id]
                if old is None and op.role == "step" and op.place.request != "retry":
                    self.require(
                        op.agent not in tx.former_agents, "P6", "an agent added a step after a handoff"
                    )
                if op.attempts.count > (old.attempts.count if old else 0):
                    self._claimed(tx, op)
                if (old is None or old.state is not op.state) and not op.is_read and self.is_honest(op):
                    self._moved(op)
            if tx.ended_at is not None and (was is None or was.ended_at != tx.ended_at):
                self._ended(tx)

    def _claimed(self, tx: Tx, op: Op) -> None:
        own = self.mirror.ops_of(tx)
        self.world.reached["two tenants"] += any(
            each.tenant != tx.tenant for each in self.mirror.txs.values()
        )
        self.world.reached["parallel sends"] += sum(each.state is S.DISPATCHED for each in own) > 1
        if op.role in ("step", "confirm") and op.doubt.attempts == (op.attempts.count,):
            self.require(tx.forward, "direction", f"{op.name} was claimed after the transaction turned back")
        if op.tool.partition(".")[0] == "reserve" and tx.ended_at is None:
            self.world.reached["lock taken"] += 1
            holder = self._locks.setdefault(tx.tenant, tx.id)
            self.require(holder == tx.id, "locks", "two unfinished transactions have used one lock")
        if op.role == "step" and op.doubt.attempts == (op.attempts.count,):
            self._has_what_it_needs(op, own)
        self._in_order(tx, op, own)

    def _has_what_it_needs(self, op: Op, own: list[Op]) -> None:
        settled = [each for each in own if each.role == "step" and each.is_settled]
        unsettled = {each.id for each in own if not each.is_settled}
        lost = {*op.place.needs} - {each.step for each in settled if each.binding.replays not in unsettled}
        self.require(not lost, "needs", f"{op.step} was sent without {sorted(lost)}, which it needs")

    def _in_order(self, tx: Tx, op: Op, own: list[Op]) -> None:
        steps = [each for each in own if each.role == "step"]
        if op.role == "step" and op.attempts.count == 1 and tx.plan_hash:
            self.world.reached["pivot"] += any(
                each.is_final and each.step in op.place.after for each in steps
            )
            done = {each.step for each in steps if each.outcome.confirmed_at is not None}
            self.require(
                done >= {*op.place.after}, "order", f"{op.step} was sent before the steps that it follows"
            )
        parent = self.mirror.ops[op.parent] if op.parent else None
        if op.role == "undo" and parent and not parent.outcome.failed and all(map(self.is_honest, own)):
            final = [
                each.binding.key
                for each in steps
                if each.contract.effect == "irreversible" and not each.binding.replays
            ]
            past = any(each.state == "live" for key in final for each in self.providers.under(key))
            self.require(op.approval.by or not past, "order", f"{op.name} ran past the point of no return")
            for other in (each for each in steps if each.state is not S.CLOSED):
                flying = other.binding.key in self.providers.flying and other.in_doubt
                self.require(not flying, "P3", f"{op.name} was sent while {other.name} could still land")
                follows = parent.step in other.place.after and other.undo and not other.binding.replays
                stands = (
                    follows and other.state is S.COMMITTED and not (other.undo_by or other.outcome.failed)
                )
                # A person's undo passes over a hold that may have been confirmed, as its preview says.
                in_doubt = any(each.parent == other.id and each.doubt.attempts for each in own)
                stands = stands and not (op.approval.by and in_doubt)
                self.require(not stands, "order", f"{parent.name} was undone before {other.name}")

    def _moved(self, op: Op) -> None:
        effects = self.providers.under(op.binding.key)
        if op.state in (S.COMMITTING, S.COMMITTED):
            happened = [each for each in effects if each.happened]
            self.require(
                happened and op.outcome.evidence, "P2", f"{op.name} is {op.state}, but never happened"
            )
            if op.binding.replays:
                stands = any(each.state != "undone" for each in happened)
                self.require(stands, "P2", f"{op.name} replays the receipt of an effect that is undone")
            elif op.state is S.COMMITTED:
                wrong = any(each.wrong for each in happened)
                self.require(not wrong, "P2", f"{op.name} committed wrong data")
        elif op.state in (S.REJECTED, S.NOT_EXECUTED, S.COMPENSATED) and not op.binding.replays:
            landed = op.role != "confirm" or op.state is not S.COMPENSATED
            landed = landed and any(each.state in ("live", "pending") for each in effects)
            self.require(not landed, "P3", f"{op.name} is {op.state}, but its effect is there")
            if op.state is not S.COMPENSATED:
                flying = op.binding.key in self.providers.flying
                self.require(not flying, "P3", f"{op.name} is {op.state}, but a request can still land")

    def _is_known_to_be_gone(self, tx: Tx, op: Op) -> bool:
        """Whether it replays a step of its own transaction that its agent chose to commit without."""
        return False

    def _ended(self, tx: Tx) -> None:
        if self._locks.get(tx.tenant) == tx.id:
            del self._locks[tx.tenant]
        self.require(tx.status in ENDINGS, "P4", f"{tx.intent} ended as {tx.status}")
        if tx.status is Status.CLOSED:
            cases: list[CaseRecord] = self.mirror.cases_of(tx)
            named = tx.undos or any(each.decision and each.decision.by for each in cases)
            return self.require(named, "P4", f"{tx.intent} was closed by nobody")
        steps = [op for op in self.mirror.ops_of(tx) if op.role == "step" and not op.is_read]
        for op in filter(self.is_honest, steps):
            effects = self.providers.under(op.binding.key)
            if tx.status is not Status.COMMITTED:
                stays = op.binding.replays or op.contract.effect == "idempotent"
                orphans = [each.id for each in effects if each.state in ("live", "pending") and not stays]
                self.require(not orphans, "P4", f"{tx.intent} is {tx.status}, but {orphans} stand")
            elif op.state is S.COMMITTED and not self._is_known_to_be_gone(tx, op):
                whole = [each for each in effects if each.state in ("live", "reversed")]
                whole = [each for each in whole if each.captured or not op.contract.confirm]
                self.require(whole, "P4", f"{tx.intent} is committed, but {op.name} doesn't stand")
        if tx.status is Status.COMMITTED and tx.plan_hash:
            for step in {op.step for op in steps if not (op.place.optional or op.place.needs)}:
                ways = [op for op in self.mirror.ops_of(tx) if op.step == step and op.role == "step"]
                done = sum(op.state is S.COMMITTED for op in ways)
                honest = all(map(self.is_honest, ways))
                self.require(done == 1 or not honest, "P4", f"{step} was committed in {done} ways")
