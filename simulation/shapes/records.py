"""What the backend writes down. No tool sees all of it, and nothing in it comes from the ledger."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import counterfoil as cf
from simulation.shapes.tools import GROUPS

FIRST_VALUE = "free"
VALUES = ("pro", "basic", FIRST_VALUE)

Subject = tuple[str, str]
"""A resource that is set, or a series that is added to."""


def subject_of(tool: str, item: str) -> Subject:
    root = tool.partition(".")[0]
    return GROUPS.get(root, root), item.lower()


@dataclass(eq=False)
class Request:
    op: cf.Operation
    tool: str
    subject: Subject
    value: str
    left_at: float
    is_retry: bool
    """An earlier request of its operation went unanswered."""
    fault: str | None
    is_flying: bool = False
    """It has yet to land, and will."""


@dataclass(eq=False)
class Write:
    value: str
    at: float
    visible_at: float
    request: Request | None = None
    """None for an outsider's."""
    by_hand: bool = False
    """A person's undoing of the write before it."""

    @property
    def is_undo(self) -> bool:
        return self.by_hand or bool(self.request and self.request.op.undoes)


@dataclass(eq=False)
class Read:
    at: float
    version: int
    """The place of the write that it showed."""


@dataclass(eq=False)
class Resource:
    writes: list[Write] = field(default_factory=lambda: [Write(FIRST_VALUE, 0.0, 0.0)])
    is_mimicked: bool = False
    """An outsider has written a value that agents write too, so a value no longer says who wrote it."""

    @property
    def has_outsiders(self) -> bool:
        return any(each.request is None for each in self.writes[1:])

    def visible(self, at: float) -> int:
        return max(place for place, each in enumerate(self.writes) if each.visible_at <= at)

    def place_of(self, op_id: str) -> int | None:
        places = (n for n, each in enumerate(self.writes) if each.request and each.request.op.id == op_id)
        return next(places, None)

    def was(self, value: str, since: float) -> bool:
        """Whether it has had this value since then. An outsider's write counts only once it shows."""
        replaced_at = math.inf
        for write in reversed(self.writes):
            if write.value == value and replaced_at >= since:
                return True
            if write.value != value:
                replaced_at = min(replaced_at, write.at if write.request else write.visible_at)
        return False


@dataclass(eq=False)
class Entry:
    """One effect of a repeatable tool, or the voiding of one."""

    id: str
    request: Request
    visible_at: float
    voids: str | None = None


class Records:
    def __init__(self) -> None:
        self.resources: defaultdict[Subject, Resource] = defaultdict(Resource)
        self.entries: defaultdict[Subject, list[Entry]] = defaultdict(list)
        self.requests: list[Request] = []
        self.reads: defaultdict[str, list[Read]] = defaultdict(list)
        """By operation."""
        self.failed_reads: Counter[str] = Counter()
        self.undone_by_hand: set[str] = set()

    def requests_of(self, op_id: str) -> list[Request]:
        return [each for each in self.requests if each.op.id == op_id]

    def entry_of(self, subject: Subject, op_id: str) -> Entry | None:
        return next((each for each in self.entries[subject] if each.request.op.id == op_id), None)

    def has_landed(self, subject: Subject, op_id: str) -> bool:
        return bool(self.entry_of(subject, op_id) or self.resources[subject].place_of(op_id))

    def standing(self, subject: Subject) -> list[Entry]:
        voided = {each.voids for each in self.entries[subject]}
        return [
            each
            for each in self.entries[subject]
            if not (each.voids or each.id in voided or each.request.op.id in self.undone_by_hand)
        ]
