"""Contracts and gates in words, the same in receipts, envelopes, the list of tools and every door."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.model.contract import Contract
from counterfoil.model.plan import ANOTHER
from counterfoil.model.reports import Case, Compensation, Envelope, Gate, GatedStep, Need, Receipt, ToolInfo
from counterfoil.model.values import MASK, Message, figures, span

LONG_GATE = 20
STEPS_SHOWN = 10

_CITATION = {
    "anyOf": [{"type": "string"}, {"type": "null"}],
    "default": None,
    "description": "Leave this out, also when you retry. Only for one more effect, on top of one that a "
    "receipt showed as done: the operation id that the receipt gave for this.",
}
_SETTING = re.compile(
    r"(set|update|change|edit|modify|put|patch|rename|scale|resize|assign|switch)([_A-Z-]|$)"
)


def idempotency(contract: Contract) -> str:
    repeats = {
        "setter": "; a new write, unless the last one asked for the same and that is still so",
        "repeatable": "; one more only if it cites the last receipt as `another`",
    }
    return _resending(contract) + repeats.get(contract.shape, "")


def _resending(contract: Contract) -> str:
    if contract.effect == "read_only":
        return "safe to repeat"
    if contract.dedupes_for is not None:
        return f"the provider honours its key for {span(contract.dedupes_for)}"
    if contract.lag is not None:
        return "sent again only once a lookup proves that it didn't happen"
    return "never sent again after an unknown outcome"


def verification(contract: Contract) -> str:
    if contract.effect == "read_only":
        return "its response"
    if contract.lag is not None and contract.lookup_by == "current":
        return f"its response, or its current value, which is exact after {span(contract.lag)}"
    if contract.lag is not None:
        return f"its response, or a lookup that is exact after {span(contract.lag)}"
    if contract.has_lookup:
        return "its response, or a lookup that can show it but never rule it out"
    if contract.dedupes_for is not None:
        return "its response, or that of a resend under its key"
    return "its response, or else evidence or a person"


def compensation(contract: Contract) -> str:
    undo = contract.undo
    if undo is None:
        by_effect = {"read_only": "nothing to undo", "idempotent": "never undone"}
        said = by_effect.get(contract.effect, "can't be undone")
        return f"{said}; leaves: {contract.residue}" if contract.residue else said
    parts = [undo.name + (f", within {span(undo.within)}" if undo.within is not None else "")]
    parts += ["only while the value is still its own"] * (contract.shape == "setter")
    parts += [f"needs {undo.authority}"] * bool(undo.authority)
    parts += [f"leaves: {undo.residue}" if undo.residue else "leaves nothing"]
    if confirm := contract.confirm:
        parts += [f"after {confirm.name}, " + (confirm.undo.name if confirm.undo else "it can't be undone")]
    return "; ".join(parts)


def escalation(contract: Contract) -> str:
    endings = f"; endings: {', '.join(contract.outcomes)}" if contract.outcomes else ""
    return f"a case for {contract.escalate_to or 'any approver'}{endings}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def money(of: GatedStep | Case | Envelope | Compensation | Receipt) -> str | None:
    return None if of.amount is None else f"{figures(of.amount)} {of.currency}"


def total(of: Gate) -> str | None:
    known, varies = all(each.amount_known for each in of.steps), any(each.alternate for each in of.steps)
    return sums(of.totals, known=known, varies=varies)


def sums(totals: dict[str, Decimal], *, known: bool, varies: bool) -> str | None:
    parts = [f"{figures(amount)} {currency}" for currency, amount in totals.items()]
    parts += ["an amount that depends on earlier steps"] * (not known)
    return "at most " * (varies and known and bool(totals)) + " and ".join(parts) or None


def still_needs(needs: Sequence[Need]) -> str:
    return " and ".join(map(str, needs))


def deciding_roles(gate: Gate) -> list[str]:
    """Empty if any approver may decide. A worker of an earlier release gives only the `role`."""
    return gate.roles or ([gate.role] if gate.role and not gate.needs else [])


def deciders(gate: Gate) -> str:
    roles = deciding_roles(gate)
    return f"someone with the role {' or '.join(roles)}" if roles else "any approver"


def changes(old: Message, new: Message, names: Iterable[str]) -> list[str]:
    """Only `names` says what changed, since a secret looks the same before and after."""

    def change(name: str) -> str:
        was, now = (
            json.dumps(args[name], ensure_ascii=False) if name in args else "not given" for args in (old, new)
        )
        if was == now:
            return f"{name} changed (hidden)"
        return f"{name} {was} -> {now}" + " (what is hidden may differ too)" * (MASK in was and MASK in now)

    return [*map(change, names)]


def amendment(of: GatedStep | Receipt) -> str | None:
    changed = ", ".join(changes(of.asked or {}, of.args, of.changed))
    return of.amended_by and f"by {of.amended_by}: {changed or 'nothing that is shown differs'}"


def amendments(steps: Iterable[GatedStep]) -> list[str]:
    return [f"Step {each.step} was amended {amendment(each)}" for each in steps if each.amended_by]


def is_long(gate: Gate) -> bool:
    return len(gate.steps) + len(gate.confirms) > LONG_GATE


def by_tool(steps: Iterable[GatedStep]) -> dict[str, list[GatedStep]]:
    found: dict[str, list[GatedStep]] = {}
    for each in steps:
        found.setdefault(each.tool, []).append(each)
    return found


def tally(steps: Sequence[GatedStep]) -> str:
    """The sums and kinds of one tool's steps: "1,500.10 USD, 3 optional"."""
    moved: dict[str | None, Decimal] = {}
    for each in steps:
        if each.amount is not None:
            moved[each.currency] = moved.get(each.currency, Decimal(0)) + abs(each.amount)
    counts = {
        "optional": sum(each.optional for each in steps),
        "alternates": sum(each.alternate > 0 for each in steps),
        "with no amount yet": sum(not each.amount_known for each in steps),
    }
    facts = [f"{figures(amount)} {currency}" for currency, amount in moved.items()]
    return ", ".join(facts + [f"{count:,} {what}" for what, count in counts.items() if count])


def most_notable(steps: Sequence[GatedStep]) -> list[GatedStep]:
    """The few that a long gate shows: the amended, and then the largest."""
    # So that one odd step can't hide among hundreds, each tool's largest comes before any tool's second.
    places = {
        id(each): place
        for own in by_tool(steps).values()
        for place, each in enumerate(sorted(own, key=lambda step: -abs(step.amount or Decimal(0))))
    }
    return sorted(steps, key=lambda each: (not each.amended_by, places[id(each)]))[:STEPS_SHOWN]


def needed(of: Case) -> str | None:
    fields = ", ".join(filter(None, of.needs))
    return f"a result{f' that has {fields}' if fields else ''}, which later steps take" if of.needs else None


def describe(
    handler: Handler, catalog: Catalog, paused: Collection[str], *, is_ruled: bool = False
) -> ToolInfo:
    parts = [each for each in catalog.values() if each.tool == handler.key and each is not handler]
    contract = handler.contract
    reads = contract.effect == "read_only"
    warnings = [
        f"Nothing outside can verify {each.contract.name}: give it a lookup."
        for each in (handler, *parts)
        if not each.contract.has_lookup and not reads
    ]
    if contract.confirm and not contract.confirm.undo:
        warnings.append(
            f"Nothing can undo {contract.confirm.name}: give it a compensation, or {contract.name} a gate."
        )
    if contract.shape == "once" and not reads and _SETTING.match(handler.key):
        warnings.append(
            f"{contract.name} looks like a setter, but is done only once for each key: it can't set a value "
            "back. Give it sets= and a current hook."
        )
    schema = handler.signature.args_schema
    if contract.shape == "repeatable":
        schema = schema | {"properties": schema.get("properties", {}) | {ANOTHER: _CITATION}}
    return ToolInfo(
        name=handler.key,
        description=handler.description,
        effect=contract.effect,
        args_schema=schema,
        result_schema=handler.signature.returns.schema,
        identity=list(contract.identity) if isinstance(contract.identity, tuple) else contract.identity,
        # With that, every client asks which intent of a scope's series a call has now.
        identity_for=0 if contract.shape == "setter" else contract.identity_for,
        shape=contract.shape,
        identity_group=contract.group,
        cosmetic=list(contract.cosmetic),
        gate=contract.gate or ("rule" if is_ruled else None),
        residue=contract.residue,
        can_retry=contract.can_retry,
        can_verify=reads or contract.has_lookup,
        can_undo=contract.undo is not None,
        idempotency=idempotency(contract),
        verification=verification(contract),
        compensation=compensation(contract),
        escalation=escalation(contract),
        warnings=warnings,
        paused=[each.contract.name for each in (handler, *parts) if each.contract.name in paused],
    )
