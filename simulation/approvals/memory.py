"""What people were shown, and what they said to it. The ledger tells only which of that it took, and when."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import counterfoil as cf
from counterfoil.model.op_record import Op
from counterfoil.model.records import GateRecord
from counterfoil.model.reports import GatedStep
from simulation.approvals.tools import Call
from simulation.mirror import Stored
from simulation.observer import Observer


class Step(NamedTuple):
    tx: str
    name: str
    alternate: int


@dataclass(eq=False)
class Said:
    person: str
    """Who they are, however they spelled it."""
    verb: str
    gate: cf.Gate
    step: GatedStep | None = None
    """The one that they amend."""
    changes: dict[str, Any] | None = None
    is_invalid: bool = False
    with_preview: bool = False
    is_taken: bool = False
    was_refused: bool = False

    def saw(self, step: Step) -> Call | None:
        """Or wrote."""
        shown = next((each for each in self.gate.steps if (each.step, each.alternate) == step[1:]), None)
        changes = self.changes if shown is self.step else None
        return shown and Call.of(shown.tool, shown.args | (changes or {}))


class Memory:
    def __init__(self, checks: Observer) -> None:
        self._checks, self._world = checks, checks.world
        self._said: dict[str, Said] = {}
        self._approvals: dict[str, dict[str, list[Said]]] = {}
        """By transaction and gate. Those that an amendment made void are gone."""
        self.amended: dict[Step, Call] = {}
        """What its last amendment made of it."""
        self.sent_back: set[Step] = set()
        self.denied: set[str] = set()

    def say(self, said: Said) -> str:
        """Gives the note that goes with it."""
        self._said[note := f"note {len(self._said)}"] = said
        return note

    def recall(self, note: str) -> Said | None:
        return self._said.get(note)

    def step_of(self, op: Op) -> Step:
        return Step(self._checks.mirror.owners[op.id], op.step, op.place.alternate)

    def groups_that_saw(self, step: Step, call: Call) -> list[set[str]]:
        """The people who approved one gate that showed the step as this call."""
        gates = self._approvals.get(step.tx, {}).values()
        groups = ({each.person for each in said if each.saw(step) == call} for said in gates)
        return [each for each in groups if each]

    def take(self, stored: Stored) -> list[Said]:
        """The decisions that this commit is the first to hold."""
        gates, taken = [each for each in stored.awaited if isinstance(each, GateRecord)], []
        for gate in gates:
            for decision in (*gate.approvals, gate.decision):
                if decision and (said := self._said.get(decision.note)) and not said.is_taken:
                    said.is_taken = True
                    taken.append(said)
                    successor = next((each.id for each in gates if each.replaces == said.gate.id), None)
                    self._take(stored.tx.id, said, successor)
        return taken

    def _take(self, tx: str, said: Said, successor: str | None) -> None:
        approvals, reached = self._approvals.setdefault(tx, {}), self._world.reached
        self._checks.require(
            not said.was_refused, "refused amendment", f"{said.person} was refused, and then obeyed"
        )
        if said.verb == "deny":
            self.denied.add(tx)
        elif said.verb == "send_back":
            for each in (each for each in said.gate.steps if each.passed_by is None):
                self.sent_back.add(Step(tx, each.step, each.alternate))
        elif said.is_invalid:
            self._world.breach("refused amendment", f"{said.changes} was taken")
        elif (
            said.step
            and successor
            and (written := said.saw(step := Step(tx, said.step.step, said.step.alternate)))
        ):
            self.amended[step] = written.normalized
            reached["amendment voids an approval"] += bool(approvals.pop(said.gate.id, None))
            reached["amendment is normalized"] += written != written.normalized
            approvals[successor] = [said]
        else:
            approvals.setdefault(said.gate.id, []).append(said)
