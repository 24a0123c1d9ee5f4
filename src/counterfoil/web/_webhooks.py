"""Webhooks in: verify, turn into evidence, store, and only then answer."""

import inspect
import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.concurrency import run_in_threadpool

from counterfoil.client.sender import plain
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.protocol.verbs import EvidenceInput, FileEvidence
from counterfoil.model.values import Message, clean, digest
from counterfoil.web import _bodies
from counterfoil.web._context import context
from counterfoil.web._signatures import Webhook

logger = logging.getLogger("counterfoil.web")
router = APIRouter(include_in_schema=False)

_Name = Annotated[str, Field(min_length=1, max_length=limits.REFERENCE_CHARS, pattern=r"^[^\x00]*$")]


class _Evidence(BaseModel):
    """Checked here, since the provider has had its answer by the time that a worker could refuse it."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    outcome: Literal["executed", "rejected", "reversed"]
    key: _Name | None = None
    reference: _Name | None = None
    result: Any = None
    source: _Name | None = None
    event_id: _Name | None = None

    @model_validator(mode="after")
    def _names_an_operation(self) -> Self:
        if not (self.key or self.reference):
            raise ValueError("evidence needs a key or a reference")
        return self


@router.post("/webhooks/{name}", status_code=202)
async def receive(request: Request, name: str) -> dict[str, int]:
    if (webhook := context(request).webhooks.get(name)) is None:
        raise Refused("not_found", f"There is no webhook {clean(name, 64)!r}.", "Check the address.")
    body = await _bodies.read(request)
    webhook._verify(request.headers, body)
    event = _bodies.parsed(body)
    signed_id = request.headers.get("webhook-id") if webhook.scheme == "standard" else None
    defaults = {"source": name, "event_id": signed_id or digest(event)}
    pieces = [defaults | each for each in await _evidence(name, webhook, event)]
    sender = context(request).client.acting_as("webhook", webhook.tenant)._sender
    for piece in pieces:
        # Temporal keeps it, so the answer waits for no worker.
        await sender.transport.leave(sender.message(FileEvidence(input=cast(EvidenceInput, piece))))
    return {"evidence": len(pieces)}


async def _evidence(name: str, webhook: Webhook, event: Any) -> list[Message]:
    try:
        found = await run_in_threadpool(webhook.read, event)
        found = await found if inspect.isawaitable(found) else found
        listed = [found] if isinstance(found, Mapping) else found or ()
        pieces = [_Evidence.model_validate(each).model_dump(exclude_none=True) for each in listed]
        return [plain(each, "evidence", limits.RESULT_BYTES) for each in pieces]
    except Exception as error:
        # Not a 2xx, so the provider sends it again, by when the function may have been fixed.
        logger.exception("The webhook %r couldn't turn a signed event into evidence", name)
        message = f"The event couldn't be turned into evidence ({type(error).__name__})."
        raise Refused("unreadable", message, "See the service's log, and send it again.") from None
