"""From a request's JSON to its handler, and from the handler's answer or refusal to a reply."""

from contextlib import suppress
from typing import Any

from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.instructions import no_transaction
from counterfoil.engine.requests import (  # noqa: F401
    agents,
    audit,
    erasures,
    evidence,
    export,
    halts,
    people,
    previews,
    queries,
    recalls,
    review,
    search,
)
from counterfoil.engine.requests.context import HANDLERS, Context
from counterfoil.engine.requests.refusals import reply_to_refusal
from counterfoil.ledger.shared import Shared
from counterfoil.model import limits
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol import answers, verbs
from counterfoil.model.protocol.request import VERBS
from counterfoil.model.protocol.wire import BINDING, VERSION, Reply, pack
from counterfoil.model.values import Message, TooBig, clean, flaw, size

SIGNALS = ("approve", "amend", "send_back", "deny", "resolve", "evidence", "cancel", "advance")
_WAIT_WHILE_BUSY = ("submit", "call")


async def ask(engine: Engine, message: Message) -> Reply:
    """It raises only for what must not be given up on, so that Temporal tries it again."""
    engine.check_ledger(message)
    # A reset delivers old Updates again. One that was refused then must not be taken now.
    if message.get("meant_for") not in (None, message.get("run")):
        return Reply(v=VERSION, misdirected=True)
    c, verb = Context(engine, message), str(message.get("verb"))
    verb = verb if c.is_signal else verb.removesuffix(BINDING)
    waited = message.get("waited", 0.0)
    patient_until = engine.clock() + engine.rules.busy_wait - waited
    try:
        if (reply := await _reply(c, verb, patient_until)) is None:
            return _retry(c, waited)
    except Unavailable as error:
        if c.is_signal or message.get("durable"):
            raise
        if engine.clock() < patient_until:
            return _retry(c, waited)
        return Reply(v=VERSION, unavailable=str(error), next=no_transaction())
    if c.within and c.within not in c.changes:
        with suppress(Refused):
            await c.change(engine.by_workflow(c.within), lambda f: None)
    for workflow, change in c.changes.items():
        if workflow != c.within:
            await engine.tell_workflow(change)
    if c.within:
        reply["next"] = c.changes[c.within].next if c.within in c.changes else no_transaction()
    return Reply(v=VERSION) | reply


async def _reply(c: Context, verb: str, patient_until: float) -> Reply | None:
    """None while it is worth waiting for what refused it to pass."""
    try:
        return _fitted(await _answer(c, verb), may_pack=bool(c.message.get("packed")))
    except Refused as refused:
        if refused._may_pass and verb in _WAIT_WHILE_BUSY and c.engine.clock() < patient_until:
            return None
        return await reply_to_refusal(c, verb, refused)


def _retry(c: Context, waited: float) -> Reply:
    reply = Reply(retry_in=min(max(waited / 2, 0.1), 1.0))
    return reply | {"met": c.met} if c.met else reply


async def _answer(c: Context, verb: str) -> Any:
    if c.is_signal and verb not in SIGNALS:
        remedy = "Use approve, amend, send_back, deny, resolve or evidence."
        raise Refused("invalid_args", f"There is no signal {clean(verb, 64)!r}.", remedy)
    if c.is_signal and verb == "amend":
        _check_input(c.message)
        if not c.message["input"].get("args"):
            raise Refused("invalid_args", "It has no 'args'.", "Give the arguments to change.", field="args")
        # A worker too old to amend ignores this name, but would take `approve` without its `args`.
        verb = verbs.Approve.verb
    if verb not in VERBS:
        remedy = "Upgrade the worker to the client's version."
        raise Refused("invalid_args", f"There is no request {clean(verb, 64)!r}.", remedy)
    try:
        if issubclass(VERBS[verb], verbs.ByPerson | verbs.FileEvidence):
            _check_input(c.message)
        return answers.as_json(await HANDLERS[verb](c, VERBS[verb].read(c.message)))
    except Refused as refused:
        if (question := refused._question) and (cited := refused.operation_id):
            # Before the caller hears it, and apart, since a refusal rolls its own unit back.
            await c.engine.ledger.write(
                lambda unit: Shared(unit, c.engine.ledger.id).keep_answer(question, cited)
            )
        raise
    except Unavailable:
        raise
    except Exception as error:
        # Tried again, it would fail again, and hold up everything behind it.
        logger.exception("The request %r failed", verb)
        message = f"The worker failed with {type(error).__name__}."
        raise Refused("internal", message, "See the worker's log.") from None


def _check_input(message: Message) -> None:
    """A signal's workflow sends a `problem` in place of an input that it couldn't pass on."""
    given = message.get("input")
    found = flaw(given, limits.SIGNAL_BYTES) if isinstance(given, dict) else "is not an object"
    if problem := message.get("problem") or found:
        code = "limit" if message.get("too_big") or isinstance(problem, TooBig) else "invalid_args"
        raise Refused(code, f"Its input {clean(problem, 200)}.", "Give one small JSON object.")


def _fitted(answer: Any, *, may_pack: bool) -> Reply:
    reply = Reply(answer=answer)
    if (length := size(reply)) > limits.REPLY_BYTES and may_pack:
        length = size(reply := Reply(packed=pack(answer)))
    if length > limits.REPLY_BYTES:
        raise Refused("limit", "The answer is too large to send.", "Ask about less at once.")
    return reply
