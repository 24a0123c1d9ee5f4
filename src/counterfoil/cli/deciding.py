"""Verbs by which a person decides: `approve`, `deny`, `resolve` and `undo`."""

import json
import shlex
import sys

from counterfoil.cli.common import FAILED, REFUSED, Options, answer, dev_server, print_json, say, with_client
from counterfoil.cli.keys import read_signing_key
from counterfoil.cli.planfile import json_option
from counterfoil.cli.views import previews, reports
from counterfoil.cli.views.progress import follow
from counterfoil.cli.views.screen import output, show
from counterfoil.client.client import Client
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name, temporal_id, workflow_id
from counterfoil.model.reports import Case, Decided, Gate, Report
from counterfoil.model.values import Message

_DONE = {"approve": "Approved", "deny": "Denied"}


def decide(options: Options) -> None:
    key, resolving = _signing_key(options), options.verb == "resolve"
    result = json_option("--result", options.result) if resolving else None
    if options.print_signal:
        subject = {"case": options.id, "as": options.choice} if resolving else {"gate": options.id}
        message = subject | {"by": options.by, "note": options.note or None, "result": result}
        _print_signal(options, message, key)
        return

    async def send(client: Client) -> Decided:
        person = {"by": options.by, "note": options.note, "signing_key": key}
        if resolving:
            return await client.resolve(options.id, options.choice, result=result, **person)
        return await (client.approve if options.verb == "approve" else client.deny)(options.id, **person)

    decided = with_client(options, send)
    done = f"Resolved as {options.choice}" if resolving else _DONE[options.verb]
    answer(options, decided, f"{done}. {decided.intent} is now {decided.status}.")


def _print_signal(options: Options, message: Message, key: str | None) -> None:
    from counterfoil.client.sender import decision

    payload = decision(options.verb, message, key)
    if options.intent:
        workflow = workflow_id(options.tenant, checked_name("intent", options.intent))
    else:
        workflow = with_client(options, lambda client: _workflow_of(client, options.id))
    workflow = temporal_id(workflow)
    # `temporal` reads the same settings as we do, but knows nothing of a folder's dev server.
    address = ["--address", server.address] if (server := dev_server()) else []
    flags = [*address, f"--workflow-id={workflow}", "--name", options.verb, "--input", json.dumps(payload)]
    command = shlex.join(["temporal", "workflow", "signal", *flags])
    data = {"workflow_id": workflow, "signal": options.verb, "input": payload, "command": command}
    answer(options, data, command)
    say("Nothing was sent.")


async def _workflow_of(client: Client, name: str) -> str:
    after = None
    while True:
        page = await client.inbox(after=after)
        waiting: list[Gate | Case] = [*page.gates, *page.cases]
        for each in waiting:
            if each.id == name:
                return workflow_id(each.tenant, each.intent)
        if not (after := page.next):
            message = f"There is no open gate or case {name!r}."
            raise Refused("not_found", message, "Take its id from the inbox.")


def undo(options: Options) -> int:
    key = _signing_key(options)
    preview = with_client(options, lambda client: client.preview_undo(options.intent, step=options.step))
    show([*previews.undo(preview), ""], stderr=options.json)
    # With nothing to run there is nothing to confirm, and the worker's refusal says why.
    if preview.compensations and not (options.yes or _confirmed()):
        if options.json:
            print_json(preview)
        say("Nothing was undone. To go ahead without being asked, add --yes.")
        return REFUSED

    async def send(client: Client) -> Report:
        try:
            tx = await client.undo(
                options.intent, by=options.by, note=options.note, signing_key=key, preview=preview
            )
        except Refused as refused:
            if refused.field == "preview":
                fresh = await client.preview_undo(options.intent, step=options.step)
                show([*previews.undo(fresh), ""], stderr=options.json)
            raise
        return await follow(tx, client.tenant)

    report = with_client(options, send)
    output(options, report, reports.report)
    undone = {each.operation_id for each in report.receipts if each.current_state == "COMPENSATED"}
    return 0 if all(each.undoes in undone for each in preview.compensations) else FAILED


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _signing_key(options: Options) -> str | None:
    return None if options.signing_key is None else read_signing_key(options.signing_key)
