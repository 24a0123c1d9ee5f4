"""What clients are told. Programs are written against these fields: add to them, and never take away."""

import json
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from counterfoil.model import limits
from counterfoil.model.errors import Refusal
from counterfoil.model.excerpts import Pages, brief
from counterfoil.model.states import ENDINGS, ReportedState, ReportedStatus, State, Status
from counterfoil.model.values import Frozen, Message, clean

BRIEF_STEPS = 20
DiscrepancyKind = Literal["duplicate", "late_effect", "missing", "contradicted", "unadmitted"]

_UNKNOWN = "UNKNOWN. It may or may not have happened. That will be looked up, or a person will be asked."
_MEANING = {
    State.PREPARED: "NOT SENT YET. It will be sent without another call.",
    State.DISPATCHED: "IN FLIGHT. It may or may not have happened.",
    State.UNKNOWN: _UNKNOWN,
    State.RECONCILING: _UNKNOWN,
    State.NOT_EXECUTED: "NOT DONE YET. It will be tried again without another call.",
    State.CONFIRMED: "DONE, and being checked.",
    State.COMMITTING: "DONE, and being checked.",
    State.COMMITTED: "DONE.",
    State.REJECTED: "NOT DONE. Nothing happened.",
    State.COMPENSATING: "BEING UNDONE.",
    State.COMPENSATED: "UNDONE.",
    State.MANUAL_REVIEW: "WAITING FOR A PERSON to settle it.",
    State.CLOSED: "CLOSED by a person.",
}


class Evidence(Frozen):
    at: datetime
    source: str
    outcome: str
    attempt: int = 0
    reference: str | None = None
    detail: Any = None


class Receipt(Frozen):
    """What is known of one operation. As text, it is a few lines for a model."""

    operation_id: str
    step: str
    tool: str
    args: Message
    business_intent: str
    request_hash: str
    provider_reference: str | None
    requested_at: datetime
    confirmed_at: datetime | None
    expected_resolution_by: datetime | None
    observed_status: str
    verification_method: str
    compensation_policy: str
    evidence: list[Evidence]
    current_state: ReportedState
    result: Any
    replayed: bool
    undoes: str | None
    permitted: list[str]
    prohibited: list[str]
    intent: str = ""
    effect: str = ""
    key: str | None = None
    confirms: str | None = None
    after: list[str] = Field(default_factory=list)
    attempts: int = 0
    reason: str = ""
    refusal: Refusal | None = None
    gate: str | None = None
    """The gate that it is waiting at."""
    case: str | None = None
    """Its open case."""
    approved_by: str | None = None
    result_problem: str = ""
    """Why `result` isn't all that the tool returned, or isn't of its type."""
    before: Any = None
    """What the tool's `current` hook showed just before it was sent."""
    another: str | None = None
    """The operation that its request cited."""
    replaced_by: str | None = None
    """For a setter: the later write that has taken its place."""
    rules: list[str] = Field(default_factory=list)
    """The names of the policy's rules that it met."""
    approvers: list[str] = Field(default_factory=list)
    """Everyone who approved it at a gate."""
    amended_by: str | None = None
    asked: Message | None = None
    """If it was amended: the arguments that the agent gave."""
    changed: list[str] = Field(default_factory=list)
    """The names of those that were amended, secrets too."""
    sent_back_by: str | None = None
    """Their note is the `reason`."""
    earlier_denial: str | None = None
    """While it waits at a gate: what a person last said of this request."""
    optional: bool = False
    failed: bool = False
    skipped: bool = False
    """It was never tried, since a step that it needs failed, or its transaction turned back."""
    agent: str = ""
    tenant: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    amount: Decimal | None = None
    currency: str | None = None
    halted_by: str | None = None
    """While it is unsent: who has halted its agent."""
    recalled_by: str | None = None
    replays: str | None = None
    """The operation whose receipt it was given, even if that has been undone since."""
    account: str = "origin"
    """Where its amount is: `settled` if it stands, `in_transit` while that is open, or else `origin`."""
    summary: str = ""
    """Its contract's, filled in. A compensation that has none names what it undoes."""
    normalized_from: Message = Field(default_factory=dict)
    """The arguments that `normalize` changed, as they were asked for."""
    alternate: int = 0
    """As in an envelope."""
    otherwise: list[str] = Field(default_factory=list)
    """The tools of its step's later alternates."""
    erased: bool = False
    """Its arguments and its result, or those of the receipt that it replays, have been erased or pruned."""

    def __str__(self) -> str:
        lines = [f"{self.tool} (step {self.step}): {self._meaning()}"]
        if self.amended_by and self.erased:
            lines.append(
                f"AMENDED by {_quoted(self.amended_by)}, so what was sent differs from the first request."
            )
        elif self.amended_by:
            lines.append(
                f"AMENDED by {_quoted(self.amended_by)} (changed: {', '.join(self.changed) or 'nothing'}). "
                f"The arguments are {brief(self.args)}, and not "
                f"{brief(self.asked)}. Report the amended ones, and don't make up the difference."
            )
        if self.recalled_by:
            lines.append(
                f"RECALLED by {_quoted(self.recalled_by)}. Don't ask for it again unless a person says so."
            )
        if self.earlier_denial:
            lines.append(f"Earlier: {_quoted(self.earlier_denial)}")
        if self.refusal:
            lines.append(_refused(self.refusal))
        elif self.sent_back_by:
            lines.append(f"Their note: {_quoted(self.reason, limits.NOTE_CHARS)}")
        elif self.reason and self.current_state not in (State.COMMITTED, State.DISPATCHED):
            lines.append(f"Reason: {_quoted(self.reason)}")
        if self.erased:
            lines.append("Its arguments and its result have been erased from the record.")
        elif self.result_problem:
            label = "No result to show" if self.result is None else "Mind that"
            too_large = self.effect == "read_only" and self.result is None
            lines.append(f"{label}: {_quoted(self.result_problem)}" + " Ask for less at once." * too_large)
        if self.result is not None:
            lines.append(Pages(self.result).text())
        elif self.provider_reference:
            lines.append(f"Reference: {_quoted(self.provider_reference)}")
        if self.before is not None and self.current_state is State.COMMITTED:
            lines.append(f"Before: {brief(self.before)}")
        if "another" in self.permitted:
            lines.append(how_to_cite(self.tool, self.operation_id, retrying=self.replayed))
        if self.expected_resolution_by and self.current_state not in (State.MANUAL_REVIEW, State.CLOSED):
            lines.append(f"Expected to be known by {self.expected_resolution_by:%Y-%m-%d %H:%M:%S} UTC.")
        lines.append(_next_actions(self))
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For notebooks."""
        printer.text(str(self))

    def _meaning(self) -> str:
        if self.replaced_by and not self.replayed:
            return "DONE, BUT NO LONGER SO: a later write has replaced its value."
        if self.replaced_by:
            return (
                "DONE EARLIER, BUT NO LONGER SO: a later write has replaced its value. NOTHING NEW HAPPENED. "
                "To set it again takes a new transaction."
            )
        if self.replayed and self.current_state is State.COMMITTED:
            return "ALREADY DONE. NOTHING NEW HAPPENED: this is the first receipt, replayed."
        if self.sent_back_by:
            return f"NOT DONE: SENT BACK by {_quoted(self.sent_back_by)}. You may ask again."
        if self.halted_by:
            return f"NOT SENT: HELD, since {_quoted(self.halted_by)} has halted its agent. It may never be."
        if self.gate:
            return f"NOT SENT YET. It is waiting for a person to approve {self.gate}."
        return _MEANING[State(self.current_state)]


class GatedStep(Frozen):
    step: str
    tool: str
    args: Message
    residue: str | None = None
    irreversible: bool = False
    amount: Decimal | None = None
    currency: str | None = None
    alternate: int = 0
    """As in an envelope."""
    passed_by: str | None = None
    """Why it needs no approval of its own, if it only waits behind the gate."""
    amount_known: bool = True
    """False if its amount depends on an earlier result."""
    description: str = ""
    """Its tool's."""
    rules: list[str] = Field(default_factory=list)
    optional: bool = False
    amended_by: str | None = None
    asked: Message | None = None
    changed: list[str] = Field(default_factory=list)
    summary: str = ""
    normalized_from: Message = Field(default_factory=dict)
    """The last five are as on a receipt."""


class Need(Frozen):
    """Approvals that a gate still lacks. As text, it is "2 people with the role finance"."""

    role: str | None
    """None for any approver."""
    people: int
    rules: list[str]

    def __str__(self) -> str:
        who = "1 person" if self.people == 1 else f"{self.people} people"
        return f"{who} with the role {self.role}" if self.role else who


class Decision(Frozen):
    choice: str
    """`approve`, `amend`, `send_back` or `deny`; or with no `by`, `expired`, `withdrawn` or `replaced`."""
    by: str | None
    note: str
    at: datetime


class Compensation(Frozen):
    step: str
    tool: str
    """The compensation's name."""
    undoes: str
    residue: str | None = None
    until: datetime | None = None
    authority: str | None = None
    amount: Decimal | None = None
    currency: str | None = None
    """Those of the step that it undoes."""
    reference: str | None = None
    """The provider's, of the effect that it undoes."""
    summary: str = ""
    """What it does, in one line."""


class Gate(Frozen):
    """An approval that a transaction is waiting for. `step` is None for the gate of a whole plan."""

    id: str
    step: str | None
    intent: str
    tenant: str | None
    agent: str
    goal: str
    rule: str
    role: str | None
    steps: list[GatedStep]
    residue: list[str]
    earlier_denials: list[str]
    opened_at: datetime
    deadline: datetime
    confirms: list[GatedStep] = Field(default_factory=list)
    """The second phases of holds that have been made, which approving releases too."""
    totals: dict[str, Decimal] = Field(default_factory=dict)
    """The most that `steps` and `confirms` move, by currency, of the amounts that are known."""
    reasons: list[str] = Field(default_factory=list)
    """Why it needs approval, in plain words. `rule` is these in one line."""
    approvals: list[Decision] = Field(default_factory=list)
    needs: list[Need] = Field(default_factory=list)
    roles: list[str] = Field(default_factory=list)
    """Someone with any of these may decide it. With none, any approver may."""
    denial_undoes: list[Compensation] = Field(default_factory=list)
    """What turning the transaction back would undo, last first."""
    denial_undoes_more: int = 0
    """How many more than are listed."""
    send_back_undoes: bool = False
    """Whether sending it back turns the transaction back too, since that can't do without these steps."""
    preview: str | None = None
    """Stands for the three above. Given it, `deny` and `send_back` are refused once they have changed."""
    decision: Decision | None = None
    replaced_by: str | None = None
    """The gate that an amendment, or a change of the rules, opened in its place."""
    halted_by: str | None = None
    """Who has halted its agent. What is approved then waits for the release."""


class Case(Frozen):
    """Something that only a person, or later proof, can settle."""

    id: str
    step: str | None
    intent: str
    tenant: str | None
    agent: str
    kind: str
    summary: str
    tool: str
    args: Message
    key: str | None
    amount: Decimal | None
    currency: str | None
    evidence: list[Evidence]
    choices: list[str]
    compensations: list[Compensation]
    """Those that are still valid."""
    role: str | None
    raised: int
    opened_at: datetime
    deadline: datetime
    needs: list[str] = Field(default_factory=list)
    """The fields that the `result` of `executed` must have, since later steps take them. "" is any result."""
    step_summary: str = ""
    normalized_from: Message = Field(default_factory=dict)
    """As a receipt's `summary` and `normalized_from`."""


class Summary(Frozen):
    intent: str
    status: ReportedStatus
    id: str | None = None
    tenant: str | None = None
    agent: str | None = None
    goal: str = ""
    reason: str = ""
    """Why it turned back."""
    created_at: datetime | None = None
    ended_at: datetime | None = None
    expires_at: datetime | None = None
    runs: list[str] = []
    """The Temporal runs that hold its steps, oldest first. Of over 20, the first 19 and the last."""
    open_cases: int = 0
    """A transaction that has ended keeps its status when a case opens, as for a chargeback."""
    erased_at: datetime | None = None
    """When its content was erased or pruned. Its `intent` is then a hash, and the first still finds it."""

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS


class Report(Summary):
    """Where a transaction stands. As text, it is a brief for a model that takes the work over."""

    receipts: list[Receipt] = Field(default_factory=list)
    gates: list[Gate] = Field(default_factory=list)
    cases: list[Case] = Field(default_factory=list)
    residue: list[str] = Field(default_factory=list)
    refusal: Refusal | None = None
    permitted: list[str] = Field(default_factory=list)
    prohibited: list[str] = Field(default_factory=list)
    total: int = 0
    """The number of steps. The three below count some of them."""
    done: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        lines = [f"Transaction {_quoted(self.intent)} is {self.status}."]
        is_batch = any(each.optional for each in self.receipts)
        if is_batch or (self.failed and self.status == Status.COMMITTED):
            lines[0] += f" {self._counts()}"
        failures = self._failures() if is_batch else []
        lines += ["Failed:"] * bool(failures)
        for each in failures[:BRIEF_STEPS]:
            how = f" was sent back by {_quoted(each.sent_back_by)}" * bool(each.sent_back_by)
            lines.append(f"- {each.step}: {each.tool} {brief(each.args)}{how}: {_quoted(each.reason)}")
        lines += [f"- and {len(failures) - BRIEF_STEPS} more"] * (len(failures) > BRIEF_STEPS)
        listed = {each.operation_id for each in failures if each.observed_status == "not_executed"}
        if self.refusal:
            lines.append(_refused(self.refusal))
        elif self.reason:
            lines.append(f"Reason: {_quoted(self.reason)}")
        groups: dict[str, list[Receipt]] = {}
        for receipt in self.receipts:
            if not (receipt.undoes or receipt.confirms or receipt.operation_id in listed) or receipt.case:
                groups.setdefault(_HEADINGS[receipt.observed_status], []).append(receipt)
        for heading, receipts in groups.items():
            lines.append(f"{heading}:")
            lines += [f"- and {len(receipts) - BRIEF_STEPS} before these"] * (len(receipts) > BRIEF_STEPS)
            for each in receipts[-BRIEF_STEPS:]:
                result = f" -> {brief(each.result)}" if each.result is not None else ""
                if not result and each.reason and each.current_state is State.COMMITTED:
                    result = f" (no result to show: {_quoted(each.reason)})"
                lines.append(f"- {each.step}: {each.tool} {brief(each.args)}{result}")
                lines[-1] += " (since replaced by a later write)" * bool(each.replaced_by)
                if each.amended_by:
                    lines[-1] += f" (amended by {_quoted(each.amended_by)}, from {brief(each.asked)})"
                if each.sent_back_by:
                    lines[-1] += f" (sent back by {_quoted(each.sent_back_by)}: {_quoted(each.reason)})"
                if each.recalled_by:
                    lines[-1] += f" (recalled by {_quoted(each.recalled_by)})"
                if each.halted_by:
                    lines[-1] += f" (held, since {_quoted(each.halted_by)} has halted its agent)"
                if "another" in each.permitted:
                    lines[-1] += f' (only for one more: another="{each.operation_id}")'
        awaited = [each.id for each in self.gates[:5]] + [each.id for each in self.cases[:5]]
        lines += [f"Waiting for a person: {each}" for each in awaited]
        lines += [f"Residue: {text}" for text in self.residue[:5]]
        if self.permitted:
            lines.append(_next_actions(self))
        return "\n".join(lines)

    def _counts(self) -> str:
        counts = [f"{self.done} of {self.total} steps done", f"{self.failed} failed"]
        return ", ".join(counts + [f"{self.skipped} skipped"] * bool(self.skipped)) + "."

    def _failures(self) -> list[Receipt]:
        return [each for each in self.receipts if each.failed]


_UNKNOWN = "Unknown (may have happened; never repeat or undo these)"
_HEADINGS = {
    "executed": "Confirmed",
    "unknown": _UNKNOWN,
    "pending": _UNKNOWN,
    "unsent": "Not sent yet",
    "not_executed": "Did not happen",
    "undone": "Undone",
}


class Event(Frozen):
    """One line of a transaction's journal."""

    at: datetime
    kind: str
    text: str
    operation_id: str | None = None
    step: str | None = None
    tool: str | None = None


class Inbox(Frozen):
    """Open gates and cases, the earliest deadline first. Pass `next` as `after` for more."""

    gates: list[Gate]
    cases: list[Case]
    next: str | None = None


class TransactionPage(Frozen):
    transactions: list[Summary]
    next: str | None = None


class Decided(Frozen):
    """A decision that took effect. One that doesn't raises `Refused`."""

    intent: str
    tenant: str | None
    status: ReportedStatus
    gate: str | None = None
    """After an approval: the gate that is still open, if more are needed. An amendment gives it a new id."""
    needs: list[Need] = Field(default_factory=list)
    halted_by: str | None = None
    """After an approval: who has halted the agent, so that nothing is sent yet."""


class Filed(Frozen):
    """A piece of evidence, safe in the ledger."""

    id: str
    received_at: datetime
    outcome: str
    key: str | None = None
    reference: str | None = None
    source: str | None = None
    matched: bool = False
    repeat: bool = False
    intent: str | None = None


class Unmatched(Frozen):
    evidence: list[Filed]
    next: str | None = None


class Obstacle(Frozen):
    step: str
    tool: str
    reason: str


class UndoPreview(Frozen):
    intent: str
    transaction: str
    """The `id` of the run that was previewed."""
    step: str | None
    compensations: list[Compensation]
    """In the order that they would run."""
    residue: list[str]
    cannot: list[Obstacle]
    relied_on_by: list[str]
    """The intents of other transactions that were given one of these receipts."""
    id: str | None = None
    """Stands for all of the above. `undo(preview=)` is refused once any of it has changed."""
    only: bool = False
    taken_by: list[str] = Field(default_factory=list)
    """With `only`: the later steps that took its result, and would stand all the same."""
    held_up: list[str] = Field(default_factory=list)
    """The steps of `compensations` that wait for a case, about a later setter whose value has changed."""


class Envelope(Frozen):
    """A step with its contract applied, before anything runs."""

    step: str
    tool: str
    args: Message
    effect: str
    after: list[str]
    alternate: int
    """0 for the step itself, then 1 for its first `otherwise`."""
    intent: str
    operation_identity: str
    authority: str
    preconditions: str
    idempotency: str
    postconditions: str
    verification: str
    compensation: str
    resolution_deadline: str
    audit_evidence: str
    escalation: str
    gate: str | None
    """`plan`, `step`, `standing` if a standing approval passes it, or None."""
    residue: str | None
    amount: Decimal | None
    currency: str | None
    forecast: str
    """`send`, `read`, `replay`, `alternate`, `skip`, `unknown`, `rejected`, or the code of a refusal."""
    reason: str = ""
    result: Any = None
    shape: str = "once"
    before: Any = None
    """In a dry run: what the tool's `current` hook shows now."""
    optional: bool = False


class Preview(Frozen):
    """What `check` and a dry run find. Nothing was claimed or sent."""

    intent: str | None
    goal: str
    envelopes: list[Envelope]
    approvals: list[str]
    """A sentence for each gate that it would meet."""
    residue: list[str]
    """What would stay if the plan were undone."""
    point_of_no_return: str | None
    joins: Status | None = None
    """The status of the transaction that has this intent already."""
    refusal: Refusal | None = None


class ToolInfo(Frozen):
    name: str
    description: str
    effect: str
    args_schema: Message
    result_schema: Message
    identity: list[str] | str | None
    cosmetic: list[str]
    gate: str | None
    """`plan` or `step`; or `rule`, if only a rule of the policy may stop it."""
    residue: str | None
    can_retry: bool
    """Whether an attempt with an unknown outcome can be followed by another."""
    can_verify: bool
    can_undo: bool
    idempotency: str
    verification: str
    compensation: str
    escalation: str
    warnings: list[str]
    paused: list[str]
    """Which of the tool, its compensation and its confirm are paused."""
    identity_for: float | None = None
    """0 for a setter, whose next request may always be a new write."""
    shape: str = "once"
    """`once`, `repeatable` or `setter`. A setter's `identity` is its `sets`."""
    identity_group: str | None = None


class Exposed(Frozen):
    tool: str
    currency: str | None
    """None for effects that aren't money."""
    age: str
    count: int
    amount: Decimal | None


class Balance(Frozen):
    """The three always add up to zero."""

    currency: str
    origin: Decimal
    in_transit: Decimal
    settled: Decimal


class ToolTotal(Frozen):
    tool: str
    currency: str
    amount: Decimal


class Exposure(Frozen):
    in_transit: list[Exposed]
    balances: list[Balance]
    settled: list[ToolTotal] = Field(default_factory=list)
    """By tool, since a balance adds what one tool takes in to what another pays out."""


class Reach(Frozen):
    """The most that an agent can move in any 24 hours with no person, in one tenant."""

    agent: str
    """`*` is any agent that has no row of its own."""
    currency: str | None
    """None is any currency that has no row of its own."""
    per_day: Decimal | None
    """None if there is no bound."""
    irreversible: Decimal | None
    """How much of that can't be undone; None if there is no bound on that."""
    reason: str


class Stats(Frozen):
    tools: int
    tools_with_full_contract: int
    operations: int
    operations_with_full_contract: int
    recoveries: dict[str, int]
    """Operations by what they needed: `retry`, `reconciliation`, `alternate`, `compensation`, `review`."""
    transactions: dict[str, int]
    unresolved: dict[str, int]
    """By age."""
    oldest_unresolved_seconds: float | None
    open_gates: int
    open_cases: int
    unmatched_evidence: int


def how_to_cite(tool: str, operation_id: str, *, retrying: bool) -> str:
    how = f'Only for one more, on top of this one: call {tool} with another="{operation_id}".'
    return "If you were retrying, stop: it is done. " * retrying + how


def _refused(why: Refusal) -> str:
    return f"Refused ({why.code}): {_quoted(why.message)} {why.remedy}"


def _next_actions(of: Receipt | Report) -> str:
    return f"Permitted: {', '.join(of.permitted)}. Prohibited: {', '.join(of.prohibited) or 'nothing'}."


def _quoted(value: Any, most: int = 400) -> str:
    """As JSON, so that a provider's text can't pass for a line of ours."""
    return clean(json.dumps(value, ensure_ascii=False), most)


class Discrepancy(Frozen):
    kind: DiscrepancyKind
    tool: str
    detail: str
    key: str | None = None
    references: list[str]
    intent: str | None = None
    tenant: str | None = None
    step: str | None = None
    operation_id: str | None = None
    case: str | None = None


class Coverage(Frozen):
    """How far the audit of one tool, compensation or confirm got."""

    tool: str
    operations: int
    """Those sent in the period."""
    compared: int = 0
    """Those for which the lookup gave an answer that proves something."""
    listed: int | None = None
    """The effects that its listing gave, or None if there was none."""
    problem: str | None = None
    """Why a lookup or the listing couldn't be had."""


class Audit(Frozen):
    since: datetime
    coverage: list[Coverage]
    discrepancies: list[Discrepancy]

    @property
    def complete(self) -> bool:
        return not any(each.problem for each in self.coverage)
