"""Agents that ask again for what has been erased: under its intent or a new one, in other words or values."""

import asyncio
from copy import deepcopy

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.model.identifiers import scope_of, workflow_id
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.states import GONE, State, Status
from counterfoil.model.values import Message
from simulation import checks as once
from simulation.agents import heard
from simulation.approvals import checks as approvals
from simulation.erasing.checks import Checks
from simulation.erasing.customers import ADDRESSES
from simulation.observer import Observer
from simulation.shapes.records import VALUES

WORDINGS = ("the same words", "other words", "other values")


class Repeaters:
    def __init__(self, checks: Checks, base: Observer, client: cf.Client) -> None:
        self._checks, self._base, self._client, self._mirror = checks, base, client, checks.mirror
        self._world, self._dice = checks.world, checks.world.dice
        self._left = self._dice.choice((1, 3, 5))
        self._numbers = iter(range(1, 10**9))
        checks.on_loss.append(self._lost)

    def _lost(self, tx: str) -> None:
        for _ in range(min(self._dice.choice((1, 1, 2)), self._left)):
            self._left -= 1
            self._world.spawn(self._repeat(tx, self._world.pause(0, 1, 30, 100)))

    def race(self) -> None:
        """An erasure or a prune is about to begin. With no trouble, its stages are milliseconds apart."""
        ended = [tx.id for tx in self._mirror.txs.values() if tx.ended_at and not tx.erased]
        if ended and self._world.chance(0.4):
            self._world.reached["a repeat races an erasure"] += 1
            self._world.spawn(self._repeat(self._dice.choice(ended), self._world.pause(0.01, 0.01, 0.2)))

    async def _repeat(self, name: str, after: float) -> None:
        world = self._world
        await asyncio.sleep(after)
        tx, wording = self._mirror.txs[name], self._dice.choice(WORDINGS)
        own = [
            each
            for each in self._checks.requests
            if (each["tenant"], each["intent"]) == (tx.tenant, tx.intent)
        ]
        plans = [each["plan"] for each in own if "plan" in each]
        calls = [each for each in own if "tool" in each] or [step for plan in plans for step in plan["steps"]]
        calls = [each for each in calls if not isinstance(each["args"].get("memo"), dict)]
        client, way = self._client.acting_as(tx.agent, tx.tenant), world.draw({"whole": 0.5})
        if way and plans:
            await self._plan(client, tx, deepcopy(self._dice.choice(plans)), wording, len(own) == 1)
        elif calls:
            call = self._dice.choice(calls)
            call = {"tool": call["tool"], "args": self._reworded(call["args"], wording)}
            await self._call(client, tx, call, wording)

    def _reworded(self, args: Message, wording: str) -> Message:
        if wording == "other words" and not isinstance(args.get("memo"), dict):
            return args | {"memo": f"once more, for {self._dice.choice(ADDRESSES)}"}
        if wording != "other values":
            return args
        name = next(each for each in ("inCents", "cents", "value") if each in args)
        value = args[name]
        others = [value + 100] if name != "value" else VALUES if value in VALUES else ("10", "20")
        return args | {name: self._dice.choice([each for each in others if each != value])}

    def _new_intent(self) -> str:
        return f"repeat-{next(self._numbers)} for {self._dice.choice(ADDRESSES)}"

    async def _plan(self, client: cf.Client, tx: Tx, plan: Message, wording: str, is_its_own: bool) -> None:
        """`is_its_own` if no other request has had its intent."""
        world, base = self._world, self._base
        step = self._dice.choice(plan["steps"])
        step["args"] = self._reworded(step["args"], wording)
        intent = tx.intent if world.chance(0.6) else self._new_intent()
        # The checks of `shapes` count the effects of each intent against what its own agent wanted.
        again = world.chance(0.3) and (wording != "other values" or self._checks.base != "shapes")
        world.reached[f"plan again: {'its' if intent == tx.intent else 'a new'} intent, {wording}"] += 1
        if isinstance(base, approvals.Checks):
            base.undoing.optional[intent] = {each["id"] for each in plan["steps"] if each.get("optional")}
        world.say(client.agent, f"submits {intent} {plan}, again={again}")
        try:
            started = await client._submit(plan, intent, again)
        except cf.Refused as refused:
            world.say(client.agent, f"is refused: {refused.message}", f"refused: {refused.code}")
            is_same = is_its_own and wording != "other values" and self._is_unchanged(tx)
            is_false = is_same and (refused.code, refused.field) == ("conflict", "intent")
            return self._checks.require(
                not is_false, "repeat", f"the plan of {tx.intent} conflicts with itself"
            )
        except cf.Unavailable:
            return world.say(client.agent, "gets no answer")
        if self._checks.base == "once" and isinstance(base, once.Checks):
            base.wishes.submitted(plan, started.transaction)
        has_joined = started.transaction == tx.id
        world.reached["joins an erased transaction"] += has_joined
        world.reached["runs an erased intent again"] += intent == tx.intent and not started.repeated
        if intent == tx.intent and self._is_unchanged(tx):
            self._checks.require(has_joined, "repeat", f"{tx.intent} has a second transaction")
        is_amended = any(op.amendment.by for op in self._mirror.ops_of(tx))
        is_dropped = has_joined and is_its_own and wording == "other values" and not is_amended
        return self._checks.require(not is_dropped, "repeat", f"other values have joined {tx.intent}")

    def _is_unchanged(self, tx: Tx) -> bool:
        """Whether it still has its intent."""
        return self._mirror.txs[tx.id].workflow == workflow_id(tx.tenant, tx.intent)

    async def _call(self, client: cf.Client, tx: Tx, call: Message, wording: str) -> None:
        world, scope, at = self._world, scope_of(tx.intent), self._world.now()
        tool, args = call["tool"], {name: each for name, each in call["args"].items() if name != "another"}
        if tool == "read":
            return
        way = "a new intent"
        if scope and world.chance(0.6) and (wording != "other values" or self._checks.base != "shapes"):
            way, tools = "its scope", await heard(world, client.agent, "lists its tools", client.tools())
            if not (box := Toolbox(client, tools or [], scope, None, 0)).tools.get(tool):
                return
            calling = box.call(box.tools[tool], args)
        elif tx.plan_hash is None and tx.status is Status.COMMITTED and world.chance(0.6):
            way, joined = (
                "its intent",
                await heard(world, client.agent, "begins again", client.begin(tx.intent)),
            )
            if joined is None:
                return
            calling = joined.call(tool, args, wait=0)
        else:
            intent = self._new_intent()
            if isinstance(self._base, approvals.Checks):
                self._base.undoing.optional[intent] = set()
            calling = client.call(tool, args, intent=intent, wait=self._dice.choice((0, 10)))
        world.reached[f"call again: {way}, {wording}"] += 1
        world.say(client.agent, f"calls {tool} {args} under {way}")
        try:
            receipt = await calling
        except cf.Refused as refused:
            world.say(client.agent, f"is refused: {refused.message}", f"refused: {refused.code}")
            if refused.code == "conflict" and "already exists" in refused.message:
                self._conflicted(tx, tool, args)
        except cf.Unavailable:
            world.say(client.agent, "gets no answer")
        else:
            if self._checks.base == "once" and isinstance(self._base, once.Checks):
                self._base.wishes.called(call, at, receipt)
            self._answered(args, receipt)

    def _answered(self, args: Message, receipt: cf.Receipt) -> None:
        op = self._mirror.ops[receipt.operation_id]
        self._world.say(receipt.agent, f"gets {op.id}, {receipt.current_state}, erased={receipt.erased}")
        if receipt.erased and receipt.current_state is State.COMMITTED:
            self._world.reached[f"an erased receipt: {op.contract.shape}"] += 1
            first = self._mirror.ops[op.binding.replays or op.id]
            is_true = _has_values(first, args) or first.amendment.by
            self._checks.require(is_true, "repeat", f"{args} got the receipt of {first.terms.shown}")
            self._checks.require(not (receipt.args or receipt.result), "gone", f"{op.id} shows its content")

    def _conflicted(self, tx: Tx, tool: str, args: Message) -> None:
        """Some operation must be about that item, and differ."""
        same = [
            op
            for op in self._mirror.ops.values()
            if self._mirror.tx_of(op.id).tenant == tx.tenant and op.role in ("step", "fix")
            if str(op.terms.shown.get("item")).lower() == args["item"].lower()
        ]
        differing = [op for op in same if op.tool != tool or not _has_values(op, args)]
        self._world.reached["conflicts with what is erased"] += any(
            op.is_erased and op.state not in GONE for op in differing
        )
        self._checks.require(differing, "repeat", f"{tool} {args} conflicts with itself")


def _has_values(op: Op, args: Message) -> bool:
    shown = op.terms.shown
    asked = args["item"].lower(), args.get("inCents") or args.get("cents") or args["value"]
    is_same = (shown["item"].lower(), shown.get("cents") or shown["value"]) == asked
    return is_same and shown.get("currency") == args.get("currency")
