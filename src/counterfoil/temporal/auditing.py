"""Only a worker on a tool's own queue can look that tool's effects up, so it answers an audit itself."""

from collections.abc import Callable
from typing import Any

from temporalio import activity

from counterfoil.engine.engine import Engine
from counterfoil.engine.instructions import VERSION
from counterfoil.engine.requests.dispatch import ask
from counterfoil.model.errors import Refusal
from counterfoil.model.protocol import names
from counterfoil.temporal.activities import Activity


def audit_activity(engine: Callable[[], Engine]) -> Activity:
    @activity.defn(name=names.ASK)
    async def answer(request: Any) -> Any:
        if request.get("verb") in ("hello", "audit_lookups", "audit_listing"):
            return await ask(engine(), request)
        refusal = Refusal(
            code="not_allowed",
            message=f"The task queue {engine().queue!r} is for tools only.",
            remedy="Set COUNTERFOIL_TASK_QUEUE to the main one.",
        )
        return {"v": VERSION, "refusal": refusal.model_dump()}

    return answer
