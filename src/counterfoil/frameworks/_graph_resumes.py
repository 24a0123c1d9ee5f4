"""A LangGraph resume as the host's decision, in the shapes of LangChain's `HumanInTheLoopMiddleware`."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from counterfoil.frameworks._answers import Answer
from counterfoil.frameworks._decisions import Decision
from counterfoil.frameworks._earlier_calls import CallVersion
from counterfoil.model.errors import Refused
from counterfoil.model.values import Message

_KINDS = ("approve", "edit", "reject", "respond")

# The calls that each run of a node is making.
_under_way: dict[object, list[asyncio.Task[tuple[Answer, bool]]]] = {}


def decision_in(resume: object, pause: Message, edited: CallVersion | None) -> Decision | None:
    """None if it only says to go on. `edited` is the call, if the state has changed it since the pause."""
    if isinstance(resume, list) and any(isinstance(each, dict) and "type" in each for each in resume):
        resume = {"decisions": resume}
    if not (isinstance(resume, dict) and resume.keys() & {"type", "decisions"}):
        return None
    listed = resume.get("decisions", [resume])
    given = resume | listed[0] if isinstance(listed, list) and [*map(type, listed)] == [dict] else {}
    if (kind := given.get("type")) not in _KINDS:
        remedy = f"Give one decision, whose `type` is one of: {', '.join(_KINDS)}."
        unclear = Refused("invalid_args", "The resume isn't a decision of this one call.", remedy)
        return Decision(True, edit=edited, unclear=unclear)
    by, gate, note = given.get("by"), given.get("gate"), str(given.get("message") or "")
    if kind in ("reject", "respond"):
        return Decision(False, by, gate or pause["gate"], note)
    if kind == "approve":
        return Decision(True, by, gate, note, edited) if by else None
    if not isinstance(action := given.get("edited_action"), dict) or "args" not in action:
        remedy = 'Give it as {"name": TOOL, "args": {...}}.'
        unclear = Refused("invalid_args", "The edit has no `edited_action`.", remedy)
        return Decision(True, edit=edited, unclear=unclear)
    return Decision(True, by, gate, note, CallVersion(action.get("name") or pause["tool"], action["args"]))


async def in_step(task: str | None, work: Coroutine[Any, Any, tuple[Answer, bool]]) -> Answer:
    """The answer of `work`, which also says whether its call was the one that the host decided.

    A node stops at its first interrupt, which uses up the resume. So a call that is to pause waits until
    those beside it have acted on that, and then gives the pause of the one that was decided.
    """
    key = asyncio.get_running_loop(), task or object()
    calls = _under_way.setdefault(key, [])
    calls.append(own := asyncio.ensure_future(work))
    try:
        answer, _ = await own
        if not answer.pause:
            return answer
        await asyncio.wait(calls)
        ended = [each.result() for each in calls if not (each.cancelled() or each.exception())]
        return max((each for each in ended if each[0].pause), key=lambda each: each[1])[0]
    finally:
        if all(each.done() for each in calls) and _under_way.get(key) is calls:
            del _under_way[key]
