"""Gates: one, several at once, and amending a step."""

import asyncio
from functools import partial
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query, Response
from starlette.responses import RedirectResponse

from counterfoil.model.errors import Refused
from counterfoil.model.protocol.answers import GateOrCase
from counterfoil.model.reports import Gate, Report
from counterfoil.model.values import Message
from counterfoil.web._pages import forms, words
from counterfoil.web._pages.deciding import ONLY_LOOK, Act, carry_out, is_theirs, too_late
from counterfoil.web._pages.filters import Filters
from counterfoil.web._pages.finding import next_after
from counterfoil.web._pages.rendering import link
from counterfoil.web._pages.visit import Form, Here, Visit
from counterfoil.web._problems import Problem, problem_of
from counterfoil.web._reviewing import Kind

router = APIRouter()

MOST_AT_ONCE = 50

Listed = Annotated[str, Query(alias="list")]
Names = Annotated[list[str], Query(alias="id", default_factory=list)]


@router.get("/gates")
async def several(here: Here, names: Names, listed: Listed = "") -> Response:
    return await _several(here, names, listed, {}, None, {})


@router.post("/gates")
async def decide_several(here: Here, names: Names, listed: Listed = "") -> Response:
    """Only those that the form showed as open. A gate's id stands for its steps, so each is bound to that."""
    form, names = await here.form(), _chosen(names)
    acts = [_act(here, name, form, form[f"shown.{name}"]) for name in names if f"shown.{name}" in form]
    show = partial(_several, here, names, listed, form)
    return await carry_out(here, form, acts, link("gates", id=names, list=listed), show)


@router.get("/gates/{name}")
async def gate(here: Here, name: str, steps: str = "", listed: Listed = "") -> Response:
    return await decision_page(here, "gate", name, listed, {}, all_steps=steps == "all")


@router.post("/gates/{name}")
async def decide(here: Here, name: str, listed: Listed = "") -> Response:
    form = await here.form()
    if form.get("confirm") in ("send_back", "deny"):
        return await decision_page(here, "gate", name, listed, form, page="turn_back")
    show = partial(decision_page, here, "gate", name, listed, form)
    act = _act(here, name, form, form.get("preview"))
    return await carry_out(here, form, [act], link("gates", name, list=listed), show)


@router.get("/gates/{name}/amend")
async def amendment(here: Here, name: str, step: str, listed: Listed = "") -> Response:
    return await decision_page(here, "gate", name, listed, {}, page="amend", step_name=step)


@router.post("/gates/{name}/amend")
async def amend(here: Here, name: str, step: str, listed: Listed = "") -> Response:
    form = await here.form()

    async def changes() -> Message:
        return forms.changed_arguments(forms.step_named(await _gate(here, name), step), form)

    async def send() -> None:
        await here.reviewing.approve(name, form.get("note", ""), await changes(), step)

    async def is_recorded() -> bool:
        if not await _is_recorded(here, name, "amend", form):
            return False
        # They may have amended it to something else, in another tab.
        now = forms.step_named(await _gate(here, (await _gate(here, name)).replaced_by or name), step)
        if not forms.has_as_typed(now, form, trusting=ONLY_LOOK in form):
            raise Refused("conflict", "You have amended it already.", "See the new gate.")
        return True

    show = partial(decision_page, here, "gate", name, listed, form, page="amend", step_name=step)
    if form.get("verb") != "amend":
        # What they typed may not mean what they think, as 1.000 doesn't in Germany.
        try:
            return await show(amended=await here.reviewing.preview_amendment(name, step, await changes()))
        except Refused as refused:
            return await show(problem_of(refused))
    target = link("gates", name, "successor", list=listed)
    return await carry_out(here, form, [Act(name, send, is_recorded)], target, show)


@router.get("/gates/{name}/successor")
async def successor(here: Here, name: str, listed: Listed = "") -> Response:
    """An amendment that changed nothing is an approval, and leaves the gate in its place."""
    return RedirectResponse(link("gates", (await _gate(here, name)).replaced_by or name, list=listed), 303)


async def decision_page(
    here: Visit,
    kind: Kind,
    name: str,
    listed: str,
    form: Form,
    problem: Problem | None = None,
    refusals: object = None,
    *,
    page: str = "",
    **more: Any,
) -> Response:
    """`page` is one that leads on from the gate's own, which is shown instead once the gate is closed."""
    found, filters = await _found(here, kind, name), Filters.of_inbox(listed)
    is_done = (found.decision or found.say != "decides") and not here.is_poll
    report, onward = await asyncio.gather(
        _report_of(here, found),
        next_after(here, filters, found.cursor) if is_done else asyncio.sleep(0),
    )
    shown = {"report": report, "onward": onward, "listed": filters}
    page = page if page and not found.decision else kind
    return here.page(page, problem, found=found, item=found.item, form=form, **shown, **more)


async def _found(here: Visit, kind: Kind, name: str) -> GateOrCase:
    try:
        return await here.gate_or_case(kind, name)
    except Refused as refused:
        if refused.code != "not_found":
            raise
        remedy = f"{refused.remedy} If the link is old, its transaction may have been pruned."
        raise Refused(refused.code, refused.message, remedy) from None


async def _report_of(here: Visit, found: GateOrCase) -> Report | None:
    """None for an earlier run: its intent leads to the latest or, once it is erased, perhaps nowhere."""
    try:
        report = await here.report(found.item.intent, found.item.tenant)
    except Refused as refused:
        if refused.code != "not_found":
            raise
        return None
    return report if report.id == found.transaction else None


async def _several(
    here: Visit,
    names: list[str],
    listed: str,
    form: Form,
    problem: Problem | None,
    refusals: dict[str, Refused],
) -> Response:
    every = await asyncio.gather(*(here.gate_or_case("gate", name) for name in _chosen(names)))
    open_ones, filters = (
        [each for each in every if each.say == "decides" and not each.decision],
        Filters.of_inbox(listed),
    )
    onward = None if open_ones or here.is_poll else await next_after(here, filters, every[-1].cursor)
    shown: dict[str, Any] = {"every": every, "open_ones": open_ones, "refusals": refusals, "onward": onward}
    shown["tally"] = words.worst_first(map(words.came_of, every))
    shown["recorded"] = sum(f"shown.{each.item.id}" in form for each in every) - len(refusals)
    return here.page("several", problem, listed=filters, form=form, **shown)


def _chosen(names: list[str]) -> list[str]:
    if not 0 < len(names := [*dict.fromkeys(names)]) <= MOST_AT_ONCE:
        message = f"{len(names)} approvals are selected."
        raise Refused("invalid_args", message, f"Go back to the inbox, and tick 1 to {MOST_AT_ONCE} of them.")
    return names


def _act(here: Visit, name: str, form: Form, preview: str | None) -> Act:
    verb, note = form.get("verb", ""), form.get("note", "")

    async def send() -> None:
        if verb == "approve":
            await here.reviewing.approve(name, note)
        elif verb == "send_back":
            await here.reviewing.send_back(name, note, preview)
        elif verb == "deny":
            await here.reviewing.deny(name, note, preview)
        else:
            raise Refused("invalid_args", "Nothing was chosen.", "Approve, send back or deny.")

    return Act(name, send, partial(_is_recorded, here, name, verb, form))


async def _is_recorded(here: Visit, name: str, verb: str, form: Form) -> bool:
    found = await _gate(here, name)
    if any(is_theirs(here, each, verb, form) for each in (found.decision, *found.approvals)):
        return True
    if found.decision:
        raise too_late(found.decision)
    return False


async def _gate(here: Visit, name: str) -> Gate:
    return cast(Gate, (await here.gate_or_case("gate", name)).item)
