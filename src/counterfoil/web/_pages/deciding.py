"""Sending a form's decisions, and telling their maker no more and no less than is known of each.

Whatever goes wrong, the next page has what they typed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.identifiers import same_name
from counterfoil.model.reports import Decision
from counterfoil.model.values import clean
from counterfoil.web._pages.visit import Form, Visit
from counterfoil.web._problems import Problem, problem_of

AT_ONCE = 5
# A form with this field is only asking what came of it. Its value is what was known at first.
ONLY_LOOK = "only_look"

Failure = Refused | Unavailable
Show = Callable[[Problem, dict[str, Refused]], Awaitable[Response]]


class Act(NamedTuple):
    name: str
    send: Callable[[], Awaitable[object]]
    is_recorded: Callable[[], Awaitable[bool]]
    """It raises Refused if it isn't, and no longer can be."""


class _NotYet(Unavailable):
    pass


async def carry_out(here: Visit, form: Form, acts: Sequence[Act], target: str, show: Show) -> Response:
    """`target` shows what came of them. `show` gives the form's own page, with each refusal by its name."""
    failures: dict[str, Failure]
    try:
        if ONLY_LOOK not in form:
            await here.check(form)
    except (Refused, Unavailable) as error:
        failures = {each.name: error for each in acts}
    else:
        room = asyncio.Semaphore(AT_ONCE)
        tried = await asyncio.gather(*(_attempt(each, room, ONLY_LOOK in form) for each in acts))
        failures = {each.name: error for each, error in zip(acts, tried, strict=True) if error}
    if not failures:
        return RedirectResponse(target, 303)
    refusals = {name: error for name, error in failures.items() if isinstance(error, Refused)}
    if len(refusals) == len(failures):
        try:
            return await show(problem_of(next(iter(refusals.values()))), refusals)
        except (Refused, Unavailable):
            # The page can't be made, but what they typed must still come back.
            pass
    return _unanswered(here, form, target, [*failures.values()], len(acts))


def is_theirs(here: Visit, made: Decision | None, choice: str, form: Form) -> bool:
    if made is None or not same_name(made.by or "", here.name):
        return False
    return made.choice == choice and made.note == clean(form.get("note", ""))


def too_late(made: Decision) -> Refused:
    message = f"{made.by} decided it first." if made.by else "It was closed first."
    return Refused("conflict", message, "")


async def _attempt(act: Act, room: asyncio.Semaphore, only_look: bool) -> Failure | None:
    async with room:
        try:
            if only_look:
                return None if await act.is_recorded() else _NotYet("It isn't recorded so far.")
            await act.send()
        except Refused as refused:
            may_be_repeat = refused.code == "conflict" and not only_look
            return await _unless_repeat(act, refused) if may_be_repeat else refused
        except Unavailable as error:
            return error
    return None


async def _unless_repeat(act: Act, conflict: Refused) -> Refused | None:
    """A double tap, or a second try at what got no answer, conflicts only with itself."""
    try:
        return None if await act.is_recorded() else conflict
    except Refused as refused:
        return refused if refused.code == "conflict" else conflict
    except Unavailable:
        return conflict


def _unanswered(here: Visit, form: Form, target: str, failures: list[Failure], count: int) -> Response:
    silent = [each for each in failures if isinstance(each, Unavailable)]
    # An earlier try of the same form may have arrived, whatever is known of this one.
    earlier = form.get(ONLY_LOOK) or form.get("earlier", "not_taken")
    if ONLY_LOOK in form:
        known = earlier
    elif silent and all(each.queued for each in silent):
        known = "queued"
    else:
        known = earlier if all(each.not_taken for each in silent) else "maybe"
    kept = {
        name: value for name, value in form.items() if name not in (ONLY_LOOK, "earlier", "csrf", "shown_as")
    }
    has_looked = ONLY_LOOK in form and all(isinstance(each, _NotYet) for each in silent)
    shown = {"known": known, "has_looked": has_looked, "recorded": count - len(failures), "count": count}
    shown |= {"is_refused": not silent, "may_resend": bool(silent) and here.owns(form)}
    return here.page("unanswered", problem_of((silent or failures)[0]), form=kept, target=target, **shown)
