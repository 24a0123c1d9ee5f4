"""`halt`, `release` and `halts`."""

from functools import partial

from counterfoil.cli.common import REFUSED, Options, say, with_client
from counterfoil.cli.keys import signing_key
from counterfoil.cli.views import halts
from counterfoil.cli.views.screen import output, show, shown_and_confirmed
from counterfoil.model.identifiers import same_name


def halt(options: Options) -> None:
    person = {"by": options.by, "note": options.note, "signing_key": signing_key(options)}
    made = with_client(options, lambda client: client.halt(options.of_agent, **person))
    output(options, made, halts.halted)
    if (made.by, made.note) != (options.by.strip(), options.note):
        say("It was halted already. That halt stands as it was.")
    if not made.known:
        show(halts.unknown_agent(made), stderr=True)


def release(options: Options) -> int:
    person = {"by": options.by, "note": options.note, "signing_key": signing_key(options)}
    every = with_client(options, lambda client: client.halts())
    own = [each for each in every if same_name(each.agent, options.of_agent)]
    # With no such halt there is nothing to confirm, and the worker's refusal says why.
    found = next((each for each in own if each.tenant == options.tenant), None)
    if (
        found
        and found.count
        and not shown_and_confirmed(options, found, halts.to_release(found, whole=options.all))
    ):
        say("It is still halted. To go ahead without being asked, add --yes.")
        return REFUSED
    lifted = with_client(options, lambda client: client.release(options.of_agent, **person))
    remaining = [each for each in own if each is not found]
    output(options, lifted, partial(halts.released, remaining=remaining, whole=options.all))
    return 0


def listing(options: Options) -> None:
    found = with_client(options, lambda client: client.halts())
    output(options, found, partial(halts.listing, whole=options.all))
