"""A halted agent: which of its requests are refused, and which of its operations are held."""

from counterfoil.core.facts import Facts
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.incident_records import HaltRecord
from counterfoil.model.op_record import Op


def require_free(f: Facts, agent: str) -> None:
    """For any request of an agent that would change something. It can still read, and so learn what is so."""
    for halt in f.shared.halts_of(agent, f.tx.tenant):
        note = f": {halt.decision.note.rstrip('.')}" if halt.decision.note else ""
        message = f"The agent {agent!r} has been halted by {halt.decision.by}{note}."
        raise Refused(
            "not_allowed", message, "Stop, and don't try another way. Only a person can release it."
        )


def only_withdraws(f: Facts, agent: str) -> bool:
    """Whether it is the agent's transaction, and turning it back sends nothing. A halt allows that."""
    return agent == f.tx.agent and not any(op.stands or op.is_unsettled for op in f.ops.values())


def halt_on(f: Facts, op: Op, besides: str = "") -> HaltRecord | None:
    """What keeps it from being sent. Undoing goes on, and so does a correction that a person chose.

    A handoff frees nothing: a halt holds what its agent asked for, and what that agent has taken over.
    """
    halts = (halt for agent in _agents_of(f, op) for halt in f.shared.halts_of(agent, f.tx.tenant))
    return next((each for each in halts if not besides or each.id != besides), None)


def covered_by(f: Facts, halt: HaltRecord) -> list[Op]:
    return [op for op in f.ops.values() if any(same_name(halt.agent, each) for each in _agents_of(f, op))]


def _agents_of(f: Facts, op: Op) -> tuple[str, ...]:
    return (op.agent, f.tx.agent) if op.role in ("step", "confirm") else ()
