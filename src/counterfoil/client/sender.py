"""One agent's line to the workers: it names the agent in each request, and turns replies into values."""

import uuid
from dataclasses import dataclass
from typing import Any

from counterfoil.client.transport import Transport
from counterfoil.model import limits
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.plan import workflow_id
from counterfoil.model.protocol.wire import BINDING, unpack
from counterfoil.model.values import Duration, Message, clean, flaw, place_of_flaw, seconds, to_json
from counterfoil.views.temporal_ui import as_text

ENVELOPE_BYTES = 64 * limits.KIB


@dataclass(frozen=True)
class Line:
    transport: Transport
    agent: str
    tenant: str | None
    roles: tuple[str, ...] | None = None
    """Those of the person who decides, from a door that knows of roles."""
    watching: bool = False
    """Whether what it reads is shown to a person, and not to the agent."""

    def workflow(self, intent: str) -> str:
        return workflow_id(self.tenant, intent)

    def request(self, verb: str, **fields: Any) -> Message:
        given = {name: value for name, value in fields.items() if value is not None}
        return {
            "v": 1,
            "verb": verb,
            "id": uuid.uuid4().hex,
            "agent": self.agent,
            "tenant": self.tenant,
            **given,
        }

    async def ask(self, verb: str, **fields: Any) -> Any:
        return answer_of(
            await self.transport.ask(
                self.request(
                    verb, packed=True, **plain(fields, "request", limits.PLAN_BYTES + ENVELOPE_BYTES)
                )
            )
        )

    async def decide(self, verb: str, message: Message, signing_key: str | None, **fields: Any) -> Any:
        binding = self.roles is not None or message.get("preview") is not None
        signed = decision(verb, message, signing_key)
        return await self.ask(verb + BINDING * binding, input=signed, roles=self.roles, **fields)

    async def start(self, verb: str, intent: str, goal: object, /, **fields: Any) -> Any:
        summary = as_text(goal, 80) if isinstance(goal, str) else ""
        request = self.request(verb, intent=intent, **fields)
        return answer_of(await self.transport.start(self.workflow(intent), request, summary))


def answer_of(reply: Message) -> Any:
    if refusal := reply.get("refusal"):
        raise Refused(*(refusal.get(name) for name in ("code", "message", "remedy", "step", "field")))
    if "unavailable" in reply:
        raise Unavailable(reply["unavailable"])
    return unpack(reply["packed"]) if "packed" in reply else reply["answer"]


def plain(value: Any, what: str, most_bytes: int) -> Any:
    """A caller's value as JSON that Temporal can carry."""
    converted = None
    try:
        converted = to_json(value)
        problem = flaw(converted, most_bytes)
    except ValueError as error:
        problem = str(error)
    if problem and ("larger than" in problem or "nested" in problem):
        raise Refused("limit", f"The {what} {problem}.", "Pass large data by reference.")
    if problem:
        field = clean(".".join(map(str, place_of_flaw(converted))), 100) or None
        message = f"The {what} {problem}" + (f", at {field!r}." if field else ".")
        raise Refused("invalid_args", message, "Give only values that JSON has.", field=field)
    return converted


def decision(verb: str, fields: Message, signing_key: str | None) -> Message:
    """A person's decision as it is sent: signed, if they have a key."""
    given = {name: value for name, value in fields.items() if value is not None}
    message: Message = plain(given, "decision", limits.SIGNAL_BYTES)
    if signing_key is None:
        return message
    from counterfoil.model.signing import sign

    return sign(signing_key, verb, message)


def duration(name: str, value: Duration) -> float:
    try:
        return seconds(value)
    except ValueError as error:
        raise Refused("invalid_args", f"{name}={error}.", "Give seconds.", field=name) from None
