"""What `find` and a preview give, against a plain reading of every report, with no library code."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import counterfoil as cf
from counterfoil.model.incident_reports import RecallPreview
from counterfoil.model.states import GONE, State as S
from simulation.shapes.checks import is_setter

if TYPE_CHECKING:
    from simulation.incidents.checks import Checks

Filters = dict[str, Any]


class Reading(NamedTuple):
    began: float
    receipts: list[cf.Receipt]


def matches(receipt: cf.Receipt, filters: Filters) -> bool:
    named = {"agent": receipt.agent, "tool": receipt.tool, "state": receipt.current_state}
    labels, at = filters.get("labels", {}), receipt.requested_at
    return (
        all(filters.get(name, value).lower() == value.lower() for name, value in named.items())
        and all(receipt.labels.get(name, "").lower() == value.lower() for name, value in labels.items())
        and filters.get("since", at) <= at
        and ("until" not in filters or at < filters["until"])
        and _has_amount(receipt, filters)
        and ("text" not in filters or _has_text(receipt, filters["text"].lower()))
    )


def _has_amount(receipt: cf.Receipt, filters: Filters) -> bool:
    if (amount := receipt.amount) is None:
        return filters.keys().isdisjoint(("min_amount", "max_amount"))
    return bool(filters.get("min_amount", amount) <= amount <= filters.get("max_amount", amount))


def _has_text(receipt: cf.Receipt, text: str) -> bool:
    values = [*receipt.args.values(), receipt.provider_reference, receipt.key, receipt.operation_id]
    return text in [str(each).lower() for each in values] or _words(text) in _words(receipt.intent)


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "


class Searches:
    def __init__(self, checks: "Checks") -> None:
        self._checks, self._world, self._mirror = checks, checks.world, checks.mirror
        self._require = checks.require

    def found(self, tenant: str | None, filters: Filters, reading: Reading, found: list[cf.Receipt]) -> None:
        ids = [each.operation_id for each in found]
        for each in found:
            self._is_own(tenant, each.operation_id)
            # Every reference that it has been known by is searched, and a receipt has only one.
            is_known_as = filters.get("text") in self._mirror.ops[each.operation_id].outcome.seen
            is_match = matches(
                each, {name: filters[name] for name in filters if name != "text" or not is_known_as}
            )
            self._require(is_match, "find", f"{each.operation_id} doesn't match {filters}")
        due = self._due(tenant, filters, reading)
        for each in due:
            times = ids.count(each.operation_id)
            self._require(
                times == 1, "find", f"{each.operation_id} matches {filters}, and is found {times} times"
            )
        # Its first send moves an operation's time, so one sent meanwhile may be where it was before.
        ops = map(self._mirror.ops.__getitem__, ids)
        moved = {op.id for op in ops if op.created_at < op.requested_at >= reading.began}
        order = [each.requested_at for each in found if each.operation_id not in moved]
        self._require(order == sorted(order, reverse=True), "find", "the newest isn't first")
        self._world.reached["found"] += bool(due)

    def previewed(
        self, tenant: str | None, filters: Filters, reading: Reading, preview: RecallPreview
    ) -> None:
        listed = {each.operation_id: each for each in (*preview.undo, *preview.unsent, *preview.cannot)}
        for name in listed:
            self._is_own(tenant, name)
        due = [each for each in self._due(tenant, filters, reading) if not each.undoes]
        steps = {each.confirms or each.operation_id for each in due if each.current_state not in GONE}
        for op in (each for each in self._mirror.ops.values() if each.id in steps):
            is_shown = op.id in listed or op.binding.replays in listed or op.is_read or op.role != "step"
            self._require(
                is_shown or op.state in GONE, "preview", f"{op.id} matches {filters}, and isn't shown"
            )
        for each in self._settled(reading):
            shown = listed.get(each.operation_id)
            if shown and each.operation_id not in steps:
                is_added = (
                    "rests on" in shown.reason
                    or "can't be finished" in shown.reason
                    or is_setter(self._mirror.ops[each.operation_id])
                )
                self._require(
                    is_added, "preview", f"{each.operation_id} doesn't match {filters}, and is shown"
                )
            if shown in preview.cannot:
                self._require(self._may_stay(each), "preview", f"{each.operation_id} could be undone")
        total = sum(each.amount or 0 for each in preview.undo)
        self._require(sum(preview.totals.values()) == total, "preview", f"its totals aren't {total}")

    def _may_stay(self, receipt: cf.Receipt) -> bool:
        op = self._mirror.ops[receipt.operation_id]
        is_shared = op.binding.replays or self._checks.replays_of(op)
        is_plain = op.state is S.COMMITTED and op.undo and not (op.undo.within or is_setter(op) or is_shared)
        return not is_plain or bool(self._mirror.cases_of(self._mirror.tx_of(op.id)))

    def _is_own(self, tenant: str | None, op_id: str) -> None:
        is_own = tenant in (None, self._mirror.tx_of(op_id).tenant)
        self._require(is_own, "tenants", f"{tenant} was shown {op_id}, which is another tenant's")

    def _due(self, tenant: str | None, filters: Filters, reading: Reading) -> list[cf.Receipt]:
        return [
            each
            for each in self._settled(reading)
            if tenant in (None, each.tenant) and matches(each, filters)
        ]

    def _settled(self, reading: Reading) -> list[cf.Receipt]:
        """Those that can't have changed since the reports were read. A stub needn't be found."""

        def is_settled(op_id: str) -> bool:
            source = self._mirror.ops[op_id].binding.replays
            is_old = self._checks.changed_at[self._mirror.owners[op_id]] < reading.began
            return is_old and (source is None or is_settled(source))

        whole = (
            each for each in reading.receipts if not self._mirror.ops[each.operation_id].erasure.is_pruned
        )
        return [each for each in whole if is_settled(each.operation_id)]
