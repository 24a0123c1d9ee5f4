"""Verbs that steer work under way: `evidence`, `cancel`, `pause`, `resume` and `end-restore`."""

from counterfoil.cli.common import Options, answer, with_client
from counterfoil.cli.keys import signing_key
from counterfoil.cli.planfile import json_option
from counterfoil.cli.views import overviews, screen


def evidence(options: Options) -> None:
    if options.unmatched:
        kept = with_client(options, lambda client: client.unmatched(limit=options.limit, after=options.after))
        screen.output(options, kept, overviews.unmatched)
        return
    fields = {name: getattr(options, name) for name in ("outcome", "reference", "source", "event_id")}
    result = json_option("--result", options.result)
    filed = with_client(options, lambda client: client.evidence(options.key, result=result, **fields))
    kept_as = f"{filed.id} was filed before" if filed.repeat else f"Filed as {filed.id}"
    match = f"It is about {filed.intent}." if filed.matched else "It matches no operation yet, and is kept."
    answer(options, filed, f"{kept_as}. {match}")


def cancel(options: Options) -> None:
    person = {"by": options.by, "signing_key": signing_key(options)}
    decided = with_client(options, lambda client: client.cancel(options.intent, **person))
    answer(options, decided, f"Cancelled. {decided.intent} is now {decided.status}.")


def pause_or_resume(options: Options) -> None:
    tool, paused = options.tool, options.verb == "pause"
    person = {"by": options.by, "signing_key": signing_key(options)}
    with_client(options, lambda client: (client.pause if paused else client.resume)(tool, **person))
    said = f"{tool} is paused on every worker. Lookups go on." if paused else f"{tool} may send again."
    answer(options, {"tool": tool, "paused": paused}, said)


def end_restore(options: Options) -> None:
    with_client(options, lambda client: client.end_restore(by=options.by))
    answer(options, {"restoring": False}, "The restore is over. No later evidence stands in for a send.")
