"""`preview-erase`, `erase`, `preview-prune`, `prune` and `erasures`."""

from collections.abc import Awaitable, Callable
from functools import partial

from counterfoil.cli.common import (
    PARTLY_DONE,
    REFUSED,
    UNAVAILABLE,
    Options,
    say,
    with_client,
)
from counterfoil.cli.keys import signing_key
from counterfoil.cli.planfile import read_text
from counterfoil.cli.views import erasures as views
from counterfoil.cli.views.screen import output, shown_and_confirmed
from counterfoil.client.client import Client
from counterfoil.model.erasure_reports import Erasure
from counterfoil.model.errors import Refused
from counterfoil.model.values import Message

_EXIT_CODES = {"completed": 0, "incomplete": PARTLY_DONE, "refused": REFUSED, "running": UNAVAILABLE}


def preview_erase(options: Options) -> None:
    text = _text(options)
    found = with_client(options, lambda client: client.preview_erase(text))
    output(options, found, partial(views.erase_preview, whole=options.all))


def erase(options: Options) -> int:
    text, person = _text(options), _person(options)
    found = with_client(options, lambda client: client.preview_erase(text))
    if not shown_and_confirmed(options, found, views.erase_preview(found, whole=options.all)):
        say(f"Nothing was erased. To go ahead unasked, add --preview {found.id} --yes.")
        return REFUSED
    return _carry_out(options, lambda client: client.erase(text, preview=options.preview or found, **person))


def preview_prune(options: Options) -> None:
    found = with_client(options, lambda client: client.preview_prune(before=options.before))
    output(options, found, views.prune_preview)


def prune(options: Options) -> int:
    person = _person(options)
    found = with_client(options, lambda client: client.preview_prune(before=options.before))
    if not shown_and_confirmed(options, found, views.prune_preview(found)):
        say("Nothing was pruned. To go ahead without being asked, add --yes.")
        return REFUSED
    if options.export_to:
        say(f"Each is first written to {options.export_to}, unencrypted. No erasure reaches that folder.")
    # As it was shown, however long the person took.
    return _carry_out(
        options, lambda client: client.prune(before=found.before, export_to=options.export_to, **person)
    )


def erasures(options: Options) -> int:
    if options.id:
        return _report(options, options.id, wait=options.wait)
    if options.wait:
        raise Refused("invalid_args", "No erasure is named.", "Give its ID, from `counterfoil erasures`.")
    page = with_client(options, lambda client: client.erasures(limit=options.limit, after=options.after))
    output(options, page, views.listing)
    return 0


def _text(options: Options) -> str:
    """From standard input, it stays out of the shell's history."""
    if options.text == "-" and getattr(options, "signing_key", None) == "-":
        message = "The text and the key can't both come from standard input."
        raise Refused("invalid_args", message, "Put the key in a file.")
    return read_text("-", "invalid_args").strip() if options.text == "-" else str(options.text)


def _person(options: Options) -> Message:
    return {"by": options.by, "note": options.note, "signing_key": signing_key(options), "wait": 0}


def _carry_out(options: Options, begin: Callable[[Client], Awaitable[Erasure]]) -> int:
    begun = with_client(options, begin)
    say(f"Started {begun.id}. Workers carry on with it, even if this command is stopped.")
    return _report(options, begun.id, wait=not options.detach)


def _report(options: Options, name: str, *, wait: bool) -> int:
    found = with_client(options, lambda client: client.erasure(name, wait=None if wait else 0))
    output(options, found, views.report)
    return _EXIT_CODES[found.status] if wait else 0
