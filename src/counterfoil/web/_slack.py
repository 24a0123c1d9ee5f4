"""Deciding in Slack.

Slack gives up on a request after 3 seconds, and a worker may take longer. So the route only checks the
signature and answers. The decision is made after that, and its person is told in a message that only they
see. The gate's own message is the worker's to update, whichever door the decision came through.
"""

import asyncio
import logging
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import cast

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask

from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.reports import Decided, Gate
from counterfoil.model.values import Message
from counterfoil.notify._slack_api import SlackApi
from counterfoil.notify._slack_blocks import SECTION_CHARS, section
from counterfoil.notify._slack_messages import APPROVE, SEND_BACK
from counterfoil.views.phrases import deciders, still_needs
from counterfoil.web import _bodies, _slack_modals, _slack_payloads
from counterfoil.web._context import Context, context
from counterfoil.web._pages import words
from counterfoil.web._reviewing import ReviewerClient
from counterfoil.web._slack_payloads import Press, Submission

logger = logging.getLogger("counterfoil.web")
router = APIRouter(include_in_schema=False)

# A person who has heard nothing for this long is told that the outcome isn't known yet.
QUIET_SECONDS = 3.0
PATIENCE = 10.0


@router.post("/webhooks/slack/interactions")
async def interact(request: Request) -> Response:
    service = context(request)
    if service.slack is None:
        raise Refused("not_found", "This service has no Slack app.", "Give it one: Service(slack=...).")
    body = await _bodies.read(request)
    service.slack._verify(request.headers, body)
    payload = _slack_payloads.read(body)
    if payload is None or (
        isinstance(payload, Press) and payload.actions[0].action_id not in (APPROVE, SEND_BACK)
    ):
        return Response()
    return Response(background=BackgroundTask(_Interaction(service.slack._api, payload).handle, service))


@dataclass(frozen=True)
class _Interaction:
    api: SlackApi
    payload: Press | Submission

    async def handle(self, service: Context) -> None:
        payload = self.payload
        if (reviewer := service.auth.slack_reviewer(payload.slack_user)) is None:
            remedy = f'An operator can make you one, with slack_user="{payload.slack_user}".'
            return await self._tell(f"You are not a reviewer here, so nothing was decided. {remedy}")
        reviewing = ReviewerClient(service.client, reviewer)
        if isinstance(payload, Submission):
            shown, note = payload.origin, payload.note
            await self._decide(reviewing.send_back(shown.gate, note, shown.preview), "You sent it back", note)
        elif (action := payload.actions[0]).action_id == APPROVE:
            await self._decide(reviewing.approve(action.value, ""), "You approved it")
        else:
            await self._ask_for_note(reviewing, action.value, payload)

    async def _decide(self, deciding: Awaitable[Decided], done: str, note: str = "") -> None:
        async with asyncio.TaskGroup() as group:
            outcome = group.create_task(_outcome(deciding, done, note))
            if not (await asyncio.wait([outcome], timeout=QUIET_SECONDS))[0]:
                await self._tell("There is no answer yet, so it isn't known whether your decision counts.")
        await self._tell(*outcome.result())

    async def _ask_for_note(self, reviewing: ReviewerClient, gate: str, press: Press) -> None:
        try:
            # The trigger lapses in 3 seconds, so the modal opens before the gate is read.
            waiting = {"trigger_id": press.trigger_id, "view": _slack_modals.saying("Reading the gate…")}
            opened = await self.api.call("views.open", waiting)
            form = await _form(reviewing, gate, press)
            filled = {"view_id": opened["view"]["id"], "view": form}
            await self.api.call("views.update", filled, patience=PATIENCE)
        except ConnectionError as error:
            logger.warning("The form for sending %s back wasn't shown: %s", gate, error)
            await self._tell(f"The form wasn't shown, and nothing was decided: {error}.")

    async def _tell(self, *lines: str) -> None:
        origin = self.payload.origin
        message = {"text": "About your decision", "blocks": [section(each, SECTION_CHARS) for each in lines]}
        try:
            # Without `replace_original`, this would take the place of the gate's message.
            private = {"response_type": "ephemeral", "replace_original": False}
            return await self.api.respond(origin.response_url or "", message | private)
        except ConnectionError as error:
            first_failure = error
        try:
            # A response URL lapses after 30 minutes, and a form can be open for longer.
            place = {"channel": origin.channel, "user": self.payload.user.id}
            await self.api.call("chat.postEphemeral", message | place, patience=PATIENCE)
        except ConnectionError as error:
            who = self.payload.slack_user
            logger.warning("%s wasn't told %r: %s, and %s", who, lines[0], first_failure, error)


async def _outcome(deciding: Awaitable[Decided], done: str, note: str) -> list[str]:
    """A note that may not have arrived is given back, since its form has closed."""
    try:
        decided = await deciding
    except Refused as refused:
        said = f"Your decision was not taken. {refused.message} {refused.remedy}"
    except Unavailable as error:
        said = f"{words.unanswered(error.queued, error.not_taken)}. {error}"
    except Exception:
        logger.exception("A decision from Slack failed")
        said = f"{words.unanswered(False, None)}. The service failed: see its log."
    else:
        if decided.gate:
            return [f"Your approval counts, but the gate still needs {still_needs(decided.needs)}."]
        held = f"Nothing is sent until its agent is released: {decided.halted_by} has halted it."
        return [f"{done}: {decided.intent}", *[held] * bool(decided.halted_by)]
    return [said, f"Your note: {note}"] if note else [said]


async def _form(reviewing: ReviewerClient, name: str, press: Press) -> Message:
    try:
        found = await reviewing.gate_or_case("gate", name)
    except Refused as refused:
        return _slack_modals.saying(f"{refused.message} {refused.remedy}")
    except Unavailable as error:
        return _slack_modals.saying(f"The gate can't be read now, and nothing was decided. {error}")
    gate = cast(Gate, found.item)
    if gate.decision:
        by = f" by {gate.decision.by}" if gate.decision.by else ""
        ending = words.label(words.ENDINGS, gate.decision.choice).text.lower()
        return _slack_modals.saying(f"This gate is closed already: {ending}{by}.")
    if found.say == "none":
        return _slack_modals.saying(f"Only {deciders(gate)} can decide this.")
    return _slack_modals.send_back_form(gate, press.origin)
