"""A refusal says that nothing changed or will, so it is stored first, and given only if that is so."""

from contextlib import suppress

from counterfoil.engine.engine import logger
from counterfoil.engine.requests.context import Context
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol.request import VERBS
from counterfoil.model.protocol.wire import Reply
from counterfoil.model.values import clean


async def reply_to_refusal(c: Context, verb: str, refused: Refused) -> Reply:
    failed_after_writing = refused.code == "internal" and c.has_written
    writes = c.is_signal or (verb in VERBS and not VERBS[verb].only_reads())
    if failed_after_writing or (writes and not await _end_as_refused(c, verb)):
        why = f"The request was stored, but not answered. {refused.message} {refused.remedy}"
        return Reply(unavailable=why)
    await _note(c, verb, refused)
    return Reply(refusal=refused.refusal.model_dump())


async def _end_as_refused(c: Context, verb: str) -> bool:
    """False if another attempt of the request has been taken."""
    try:
        return await c.engine.ledger.write(lambda unit: c.end(unit, "refused")())
    except Unavailable:
        raise
    except Exception as error:
        logger.exception("The refusal of the request %r can't be stored", clean(verb, 64))
        why = f"The ledger can't be written: {type(error).__name__}. See the worker's log."
        raise Unavailable(why) from None


async def _note(c: Context, verb: str, refused: Refused) -> None:
    if c.message.get("durable") and not c.about:
        # Its caller may have given up long ago, and there is no journal for it.
        logger.warning("The request %r was refused: %r", clean(verb, 64), refused.message)
    if c.about:
        given = c.message["input"] if isinstance(c.message.get("input"), dict) else {}
        by, note = given.get("by"), given.get("note")
        who = f" by {clean(by, 80)}" if isinstance(by, str) else ""
        said = f"{clean(verb, 64)}{who}: {refused.message}"
        # Whoever loses a race may know something that the winner didn't.
        said += f" Their note: {note}" if refused.code == "conflict" and isinstance(note, str) else ""
        with suppress(Refused):
            await c.change(c.about, lambda f: f.note("ignored", said))
