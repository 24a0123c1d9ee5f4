"""A tool's contract as data: what each operation stores, and what the rules read."""

from typing import Literal

from counterfoil.model.values import FOREVER_SECONDS, Record, spelled

EffectClass = Literal["read_only", "idempotent", "compensatable", "irreversible"]
HandlerRole = Literal["tool", "compensation", "confirm"]
GateLevel = Literal["plan", "step"]
Shape = Literal["once", "repeatable", "setter"]

# A stored format. It ends the ledger's record of a tool's identity once a rule covers the tool. A worker that
# knows no rules takes that for another identity, and so admits none of its calls.
UNDER_RULES = " under rules"

_STRICTNESS = {None: 0, "plan": 1, "step": 2}


class Undo(Record):
    name: str
    residue: str | None = None
    within: float | None = None
    authority: str | None = None


class Confirm(Record):
    name: str
    within: float | None = None
    undo: Undo | None = None


class Contract(Record):
    """A stored format: fields left at their default aren't stored, so a default never changes."""

    name: str
    effect: EffectClass
    identity: tuple[str, ...] | Literal["transaction"] | None = None
    identity_for: float | None = None
    cosmetic: tuple[str, ...] = ()
    dedupes_for: float | None = None
    visible_within: float | None = None
    """None when there is no lookup."""
    residue: str | None = None
    gate: GateLevel | None = None
    timeout: float = 30.0
    attempts: int = 5
    resolve_within: float = 900.0
    delay: float = 0.0
    pivot: bool = False
    escalate_to: str | None = None
    outcomes: dict[str, str | None] = {}
    precondition: bool = False
    postcondition: bool = False
    undo: Undo | None = None
    confirm: Confirm | None = None
    shape: Shape = "once"
    """A setter's `identity` names the resource that it sets."""
    group: str | None = None
    reference: str = "id"
    """The field of a result that holds the provider's reference."""
    reads_before: bool = False
    """Whether `current` is read before it is sent."""
    lookup_by: Literal["key", "arguments", "state", "current"] = "key"
    """What tells its effect from others: "state" is the value before. With "current", that hook stands in."""

    @property
    def identity_name(self) -> str:
        """Tools that have the same one share their identities."""
        return self.group or self.name

    @property
    def identity_spec(self) -> str:
        """A stored format: what the ledger remembers of how its identities are made."""
        shared = self.identity_name != self.name
        return spelled(self.identity) + f" in the group {self.group}" * shared

    @property
    def has_lookup(self) -> bool:
        return self.visible_within is not None

    @property
    def can_look_again(self) -> bool:
        """Whether its lookup still speaks of it after the outcome is known, when others may have written."""
        return self.has_lookup and self.lookup_by in ("key", "arguments")

    @property
    def lag(self) -> float | None:
        """How long after a deadline an empty lookup becomes proof; None if it never does."""
        if self.visible_within is None or self.visible_within >= FOREVER_SECONDS:
            return None
        return self.visible_within

    @property
    def is_final(self) -> bool:
        """Whether nothing can undo it: at once, or once it is confirmed."""
        return self.effect == "irreversible" or (self.confirm is not None and self.confirm.undo is None)

    @property
    def can_retry(self) -> bool:
        return self.effect == "read_only" or self.dedupes_for is not None or self.lag is not None

    @property
    def is_complete(self) -> bool:
        """Whether every unknown outcome can be settled without a person."""
        forever = (self.dedupes_for or 0) >= FOREVER_SECONDS
        by_key = self.dedupes_for is not None and (self.has_lookup or forever or self.effect == "idempotent")
        return self.effect == "read_only" or self.lag is not None or by_key

    def safer(self, current: "Contract") -> "Contract":
        """This stored contract under today's code: each window is the more careful of the two."""
        dedupes = [self.dedupes_for, current.dedupes_for]
        visible = current.visible_within
        return current.but(
            effect="irreversible" if current.effect == "irreversible" else self.effect,
            identity=self.identity,
            dedupes_for=None if None in dedupes else min(filter(None, dedupes), default=None),
            visible_within=None if visible is None else max(visible, self.visible_within or 0),
            gate=max(self.gate, current.gate, key=_STRICTNESS.__getitem__),
            delay=max(self.delay, current.delay),
            undo=self.undo,
            confirm=self.confirm,
        )


def part_key(key: str, part: HandlerRole) -> str:
    """A stored format: the key of a handler's compensation or confirm."""
    return f"{key}.{part}"


def keys_within(tool: str) -> list[str]:
    """The key of every handler that a tool can have."""
    sent = [tool, part_key(tool, "confirm")]
    return [*sent, *(part_key(each, "compensation") for each in sent)]
