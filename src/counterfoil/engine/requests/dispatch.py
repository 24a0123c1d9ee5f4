"""Answering a request. Its verbs and fields are a stored format, since histories hold them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.instructions import VERSION, no_transaction
from counterfoil.engine.requests import agents, audit, export, people, previews, queries
from counterfoil.engine.requests.context import Request
from counterfoil.model import limits
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol.wire import BINDING, pack
from counterfoil.model.values import Message, clean, size

SIGNALS = ("approve", "deny", "resolve", "evidence", "cancel", "advance")
_WAIT_WHILE_BUSY = ("submit", "call")


async def _advance(r: Request) -> None:
    """Every reply to a transaction's workflow says what comes next. This asks for only that."""


VERBS: dict[str, Callable[[Request], Awaitable[Any]]] = {
    "advance": _advance,
    "submit": agents.submit,
    "current_intent": agents.current_intent,
    "begin": agents.begin,
    "call": agents.call,
    "commit": agents.commit,
    "abort": agents.abort,
    "cancel": agents.cancel,
    "check": previews.check,
    "dry_run": previews.check,
    "approve": people.decision,
    "deny": people.decision,
    "resolve": people.decision,
    "evidence": people.file_evidence,
    "undo": people.undo,
    "pause": people.pause,
    "resume": people.pause,
    "end_restore": people.end_restore,
    "hello": queries.hello,
    "report": queries.report,
    "summary": queries.summary,
    "receipt": queries.receipt,
    "journal": queries.journal,
    "undo_preview": queries.undo_preview,
    "inbox": queries.inbox,
    "awaited": queries.awaited,
    "list": queries.listing,
    "unmatched": queries.unmatched,
    "tools": queries.tools,
    "exposure": queries.exposure,
    "stats": queries.stats,
    "audit_scope": audit.scope,
    "audit_lookups": audit.lookups,
    "audit_listing": audit.listing,
    "export": export.export,
}


async def ask(engine: Engine, message: Message) -> Message:
    """The reply has `answer`, `refusal`, `unavailable` or `retry_in`; and `next`, if a transaction asks.

    It raises only for what must not be given up on, so that Temporal tries it again.
    """
    engine.check_ledger(message)
    if not message.get("signal"):
        message = message | {"verb": str(message.get("verb")).removesuffix(BINDING)}
    r = Request(engine, message)
    waited = message.get("waited", 0.0)
    retry = {"retry_in": min(max(waited / 2, 0.1), 1.0)} if waited < engine.rules.busy_wait else None
    try:
        reply = _fitted(await _answer(r), may_pack=bool(message.get("packed")))
    except Refused as refused:
        if refused.code == "busy" and message["verb"] in _WAIT_WHILE_BUSY and retry:
            return retry
        if refused.code == "internal" and r.has_written:
            reply = {
                "unavailable": f"The request was stored, but not answered. {refused.message} {refused.remedy}"
            }
        else:
            reply = {"refusal": refused.refusal.model_dump()}
            await _note(r, refused)
    except Unavailable as error:
        if r.is_signal or message.get("durable"):
            raise
        return retry or {"v": VERSION, "unavailable": str(error), "next": no_transaction()}

    if r.within and r.within not in r.changes:
        with suppress(Refused):
            await r.change(engine.by_workflow(r.within), lambda f: None)
    for workflow, change in r.changes.items():
        if workflow != r.within:
            await engine.tell_workflow(change)
    if r.within:
        reply["next"] = r.changes[r.within].next if r.within in r.changes else no_transaction()
    return {"v": VERSION, **reply}


async def _answer(r: Request) -> Any:
    verb = str(r.message.get("verb"))
    if verb not in (SIGNALS if r.is_signal else VERBS):
        what = "signal" if r.is_signal else "request"
        remedy = (
            "Use approve, deny, resolve or evidence."
            if r.is_signal
            else "Upgrade the worker to the client's version."
        )
        raise Refused("invalid_args", f"There is no {what} {clean(verb, 64)!r}.", remedy)
    try:
        return await VERBS[verb](r)
    except (Refused, Unavailable):
        raise
    except Exception as error:
        # Tried again, it would fail again, and hold up everything behind it.
        logger.exception("The request %r failed", verb)
        raise Refused(
            "internal", f"The worker failed with {type(error).__name__}.", "See the worker's log."
        ) from None


def _fitted(answer: Any, *, may_pack: bool) -> Message:
    reply = {"answer": answer}
    if (length := size(reply)) > limits.REPLY_BYTES and may_pack:
        length = size(reply := {"packed": pack(answer)})
    if length > limits.REPLY_BYTES:
        raise Refused("limit", "The answer is too large to send.", "Ask about less at once.")
    return reply


async def _note(r: Request, refused: Refused) -> None:
    if r.about:
        by = r.message["input"].get("by") if isinstance(r.message.get("input"), dict) else None
        who = f" by {clean(by, 80)}" if isinstance(by, str) else ""
        text = f"{clean(r.message['verb'], 64)}{who}: {refused.message}"
        with suppress(Refused):
            await r.change(r.about, lambda f: f.note("ignored", text))
