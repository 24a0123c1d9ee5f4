"""What operators and agents were shown, and what they asked for."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from counterfoil.model.incident_reports import Affected, RecallPreview
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx


@dataclass(eq=False)
class Recalled:
    """A preview that someone with the roles has asked to recall."""

    preview: RecallPreview
    ops: dict[str, Op]
    txs: dict[str, Tx]
    """Both as they were when the preview was asked for."""
    is_cancelled: bool = False
    has_ended: bool = False
    lists: dict[str, str] = field(default_factory=dict)
    """The list of its report that each operation has been put in."""

    @property
    def id(self) -> str:
        return self.preview.id

    def to_undo(self, op_id: str) -> Affected | None:
        return next((each for each in self.preview.undo if each.operation_id == op_id), None)

    def covers(self, op_id: str) -> bool:
        return any(each.operation_id == op_id for each in (*self.preview.undo, *self.preview.unsent))


class Memory:
    def __init__(self) -> None:
        self.recalls: list[Recalled] = []
        self.told: set[str] = set()
        """The operations that an agent has been shown as recalled."""
        self.reads: Counter[tuple[str, str]] = Counter()
        """How often Temporal has run each request for a report or a receipt, by its intent and its id."""
        self.despite: defaultdict[str, set[str]] = defaultdict(set)
        """The steps that agents have said they can do without, by workflow."""
        self.stopped: set[str] = set()
        """The workflows that someone has asked to abort or cancel."""

    def was_read_twice(self, intent: str) -> bool:
        """The ledger can't know which of the two answers reached the agent."""
        return any(times > 1 for (read, _), times in self.reads.items() if read == intent)

    def covering(self, op_id: str) -> list[Recalled]:
        return [each for each in self.recalls if each.covers(op_id)]
