"""What a person decides."""

from __future__ import annotations

import shlex
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil.cli.common import (
    FAILED,
    REFUSED,
    Commands,
    Options,
    add_client_verb,
    answer,
    print_json,
    say,
    with_client,
)
from counterfoil.cli.keys import read_signing_key

if TYPE_CHECKING:
    from counterfoil.client.client import Client
    from counterfoil.model.reports import Decided, Report
    from counterfoil.model.values import Message


def register(commands: Commands) -> None:
    for verb, summary in (("approve", "let a gate's steps run"), ("deny", "refuse a gate's steps")):
        parser = add_client_verb(commands, verb, _decide, summary)
        parser.add_argument("id", metavar="GATE_ID")
        _add_decision(parser, verb)

    resolve = add_client_verb(commands, "resolve", _decide, "settle a case")
    resolve.add_argument("id", metavar="CASE_ID")
    resolve.add_argument("--as", dest="choice", required=True, help="one of the case's choices")
    resolve.add_argument("--result", metavar="JSON", help="what the tool would have returned")
    _add_decision(resolve, "resolve")

    undo = add_client_verb(commands, "undo", _undo, "compensate a finished transaction, or one step of it")
    undo.add_argument("intent", metavar="INTENT")
    undo.add_argument("--step", metavar="ID", help="only this step, and those that come after it")
    undo.add_argument("--yes", action="store_true", help="don't ask before going ahead")
    _add_person(undo)


def _add_person(parser: ArgumentParser) -> None:
    parser.add_argument("--by", required=True, metavar="NAME", help="the person who decides")
    parser.add_argument("--note", default="", metavar="TEXT", help="why, for the journal")
    parser.add_argument(
        "--signing-key", metavar="FILE", help="sign with this private key; - reads standard input"
    )


def _add_decision(parser: ArgumentParser, verb: str) -> None:
    _add_person(parser)
    parser.add_argument(
        "--print-signal",
        action="store_true",
        help="print the `temporal` command that does this; send nothing",
    )
    parser.add_argument("--intent", help="with --print-signal: the transaction, so that no server is needed")
    parser.set_defaults(verb=verb)


def _decide(options: Options) -> int:
    from counterfoil.cli.planfile import json_option

    key, resolving = _signing_key(options), options.verb == "resolve"
    result = json_option("--result", options.result) if resolving else None
    if options.print_signal:
        subject = {"case": options.id, "as": options.choice} if resolving else {"gate": options.id}
        _print_signal(
            options, subject | {"by": options.by, "note": options.note or None, "result": result}, key
        )
        return 0

    async def send(client: Client) -> Decided:
        person = {"by": options.by, "note": options.note, "signing_key": key}
        if resolving:
            return await client.resolve(options.id, options.choice, result=result, **person)
        return await (client.approve if options.verb == "approve" else client.deny)(options.id, **person)

    decided = with_client(options, send)
    done = (
        f"Resolved as {options.choice}"
        if resolving
        else {"approve": "Approved", "deny": "Denied"}[options.verb]
    )
    answer(options, decided, f"{done}. {decided.intent} is now {decided.status}.")
    return 0


def _print_signal(options: Options, message: Message, key: str | None) -> None:
    import json

    from counterfoil.client.sender import decision
    from counterfoil.model.identifiers import checked_name, temporal_id, workflow_id

    payload = decision(options.verb, message, key)
    if options.intent:
        workflow = workflow_id(options.tenant, checked_name("intent", options.intent))
    else:
        workflow = with_client(options, lambda client: _workflow_of(client, options.id))
    workflow = temporal_id(workflow)
    words = [
        "temporal",
        "workflow",
        "signal",
        *_address(),
        f"--workflow-id={workflow}",
        "--name",
        options.verb,
    ]
    command = shlex.join([*words, "--input", json.dumps(payload)])
    answer(
        options,
        {"workflow_id": workflow, "signal": options.verb, "input": payload, "command": command},
        command,
    )
    say("Nothing was sent.")


async def _workflow_of(client: Client, name: str) -> str:
    from counterfoil.model.errors import Refused
    from counterfoil.model.identifiers import workflow_id

    after = None
    while True:
        page = await client.inbox(after=after)
        for items in (page.gates, page.cases):
            for each in items:
                if each.id == name:
                    return workflow_id(each.tenant, each.intent)
        if not (after := page.next):
            raise Refused(
                "not_found", f"There is no open gate or case {name!r}.", "Take its id from the inbox."
            )


def _address() -> list[str]:
    """`temporal` reads the same settings as we do, but knows nothing of a folder's dev server."""
    from counterfoil.devserver.embedded import find_server
    from counterfoil.temporal import settings

    server = None if settings.configured() else find_server(Path.cwd())
    return ["--address", server.address] if server else []


def _undo(options: Options) -> int:
    from counterfoil.cli.views import previews, reports
    from counterfoil.cli.views.progress import follow
    from counterfoil.cli.views.screen import output, show
    from counterfoil.model.errors import Refused

    key = _signing_key(options)
    preview = with_client(options, lambda client: client.preview_undo(options.intent, step=options.step))
    show([*previews.undo(preview), ""], stderr=options.json)
    # With nothing to run there is nothing to confirm, and the worker's refusal says why.
    if preview.compensations and not (options.yes or _confirmed()):
        if options.json:
            print_json(preview)
        say("Nothing was undone. To go ahead without being asked, add --yes.")
        return REFUSED

    async def undo(client: Client) -> Report:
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

    report = with_client(options, undo)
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
