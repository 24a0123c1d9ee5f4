"""Cases, and the unmatched evidence that may settle one."""

import asyncio
from functools import partial

from fastapi import APIRouter, Response

from counterfoil.core.search import leaves
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Case, Gate
from counterfoil.web._pages import forms
from counterfoil.web._pages.deciding import Act, carry_out, is_theirs, too_late
from counterfoil.web._pages.finding import ROWS
from counterfoil.web._pages.gates import Listed, decision_page
from counterfoil.web._pages.rendering import link
from counterfoil.web._pages.visit import Form, Here, Visit
from counterfoil.web._problems import Problem, problem_of

router = APIRouter()


@router.get("/cases/{name}")
async def case(here: Here, name: str, listed: Listed = "") -> Response:
    return await decision_page(here, "case", name, listed, {})


@router.post("/cases/{name}")
async def resolve(here: Here, name: str, listed: Listed = "") -> Response:
    form = await here.form()
    choice = form.get("choice", "")

    async def send() -> None:
        result, preview = forms.result_for(choice, form), form.get(f"shown.{choice}")
        await here.reviewing.resolve(name, choice, form.get("note", ""), result, preview)

    async def is_recorded() -> bool:
        found = await here.gate_or_case("case", name)
        is_same = is_theirs(here, found.decision, choice, form)
        if is_same and await _has(here, found.item, forms.result_for(choice, form)):
            return True
        if found.decision and not found.choices:
            raise too_late(found.decision)
        return False

    show = partial(decision_page, here, "case", name, listed, form)
    return await carry_out(here, form, [Act(name, send, is_recorded)], link("cases", name, list=listed), show)


@router.get("/evidence")
async def unmatched(here: Here, after: str | None = None, case: str | None = None) -> Response:
    """With `case`, each piece leads to attaching it to that one."""
    read = partial(here.reviewing.client.unmatched, limit=ROWS, after=after)
    return here.page(
        "evidence", unmatched=await here.read(("unmatched", None, after), read), after=after, case=case
    )


@router.get("/evidence/{name}")
async def piece(here: Here, name: str, case: str | None = None, text: str = "") -> Response:
    return await _piece(here, name, case, text.strip(), {}, None)


@router.post("/evidence/{name}")
async def attach(here: Here, name: str, case: str) -> Response:
    form = await here.form()

    async def is_recorded() -> bool:
        opened, found = await asyncio.gather(
            here.read(("evidence", name), partial(here.reviewing.evidence, name), is_personal=True),
            here.gate_or_case("case", case),
        )
        said = found.item.evidence if isinstance(found.item, Case) else []
        mine = (each for each in said if (each.source, each.outcome) == (f"person:{here.name}", "attached"))
        if opened.filed.matched and not (opened.filed.intent == found.item.intent and any(mine)):
            raise Refused("conflict", "It has been matched in another way.", "")
        return opened.filed.matched

    send = partial(here.reviewing.attach, name, case, form.get("note", ""), form.get("preview"))
    show = partial(_piece, here, name, case, "", form)
    return await carry_out(here, form, [Act(name, send, is_recorded)], link("cases", case), show)


async def _has(here: Visit, case: Gate | Case, given: object) -> bool:
    """The same choice with another id is a correction, and must not pass for a repeat."""
    own = (each for each in (await here.report(case.intent, case.tenant)).receipts if each.step == case.step)
    return {*leaves(given)} <= {*leaves([[each.result, each.args, each.provider_reference] for each in own])}


async def _piece(
    here: Visit, name: str, case: str | None, text: str, form: Form, problem: Problem | None, _: object = None
) -> Response:
    read = partial(here.reviewing.evidence, name, case or None, text or None)
    try:
        opened = await here.read(("evidence", name, case, text), read, is_personal=True)
    except Refused as refused:
        if not case:
            raise
        return await _piece(here, name, None, text, form, problem or problem_of(refused))
    found = await here.gate_or_case("case", case) if case and opened.forecast else None
    return here.page("piece", problem, opened=opened, found=found, text=text, form=form)
