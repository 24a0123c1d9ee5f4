"""Sending one agent's requests: each gets the agent's name and an id, and its reply becomes a value."""

import uuid
from dataclasses import dataclass, replace
from typing import Any, cast

from counterfoil.client.transport import Transport
from counterfoil.model import limits
from counterfoil.model.errors import Refusal, Refused, Unavailable
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.plan import citing
from counterfoil.model.protocol import verbs
from counterfoil.model.protocol.answers import Started
from counterfoil.model.protocol.request import A, Request
from counterfoil.model.protocol.verbs import Signed
from counterfoil.model.protocol.wire import BINDING, VERSION, Held, Hold, Reply, unpack
from counterfoil.model.values import Duration, Flaw, Message, TooBig, checked_json, clean, seconds
from counterfoil.views.temporal_ui import as_text

ENVELOPE_BYTES = 64 * limits.KIB


@dataclass(frozen=True)
class Sender:
    transport: Transport
    agent: str
    tenant: str | None
    roles: list[str] | None = None
    """Those of the person who decides, from a door that knows of roles."""
    watching: bool = False
    """Whether what it reads is shown to a person, and not to the agent."""
    labels: dict[str, str] | None = None

    def message(self, request: Request[Any]) -> Message:
        if self.labels and isinstance(request, verbs.Labelled):
            request = replace(request, labels=self.labels)
        fields = {name: value for name, value in vars(request).items() if value is not None}
        verb = request.verb + BINDING * request.is_binding
        sender = {"id": uuid.uuid4().hex, "agent": self.agent, "tenant": self.tenant}
        durable = {"durable": True} if request.durable else {}
        return {"v": VERSION, "verb": verb, **sender, **fields, **durable}

    async def ask(self, request: Request[A]) -> A:
        return request.read_answer(answer_of(await self.transport.ask(self._checked(request))))

    async def update(self, request: verbs.About[A], hold: Hold | None = None) -> tuple[A, Held]:
        """For a request to an open transaction. It also gives what came of the `hold`, if that was heeded."""
        message = self._checked(request) | ({"hold": hold} if hold else {})
        reply = await self.transport.update(workflow_id(self.tenant, request.intent), message)
        return request.read_answer(answer_of(reply)), reply.get("held", {})

    async def hold(self, request: verbs.HandOver, hold: Hold) -> Held | None:
        workflow = workflow_id(self.tenant, request.intent)
        return await self.transport.hold(workflow, self.message(request) | {"hold": hold})

    async def start(self, request: verbs.Submit | verbs.Begin, goal: object) -> Started:
        """Its fields must be JSON already."""
        summary = as_text(goal, 80) if isinstance(goal, str) else ""
        workflow = workflow_id(self.tenant, request.intent or "")
        reply = await self.transport.start(workflow, self.message(request), summary)
        return request.read_answer(answer_of(reply))

    def _checked(self, request: Request[Any]) -> Message:
        message: Message = plain(self.message(request), "request", limits.PLAN_BYTES + ENVELOPE_BYTES)
        return message | {"packed": True}


def answer_of(reply: Reply) -> Any:
    if refusal := reply.get("refusal"):
        raise Refused(**dict(Refusal.model_validate(refusal)))
    if "unavailable" in reply:
        raise Unavailable(reply["unavailable"])
    return unpack(reply["packed"]) if "packed" in reply else reply["answer"]


def plain(value: Any, what: str, most_bytes: int) -> Any:
    """A caller's value as JSON that Temporal can carry."""
    try:
        return checked_json(value, most_bytes)
    except TooBig as problem:
        raise Refused("limit", f"The {what} {problem}.", "Pass large data by reference.") from None
    except Flaw as problem:
        field = clean(".".join(map(str, problem.place)), 100) or None
        message = f"The {what} {problem}" + (f", at {field!r}." if field else ".")
        raise Refused("invalid_args", message, "Give only values that JSON has.", field=field) from None


def arguments(args: object, another: str | None) -> Any:
    given = plain(args or {}, "args object", limits.ARGS_BYTES)
    return citing(given, another) if isinstance(given, dict) else given


def decision(verb: str, fields: Message, signing_key: str | None) -> Signed:
    """A person's decision as it is sent: signed, if they have a key."""
    given = {name: value for name, value in fields.items() if value is not None}
    message: Signed = plain(given, "decision", limits.SIGNAL_BYTES)
    if signing_key is None:
        return message
    from counterfoil.model.signing import sign

    return cast(Signed, sign(signing_key, verb, message))


def control(verb: str, fields: Message, signing_key: str | None) -> Signed:
    """`decision`, for what can be asked for many times. Each signature is good for only one of them."""
    return decision(verb, fields | {"nonce": signing_key and uuid.uuid4().hex}, signing_key)


def duration(name: str, value: Duration) -> float:
    try:
        return seconds(value)
    except ValueError as error:
        raise Refused("invalid_args", f"{name}={error}.", "Give seconds.", field=name) from None
