"""`--print-signal`: a decision as a `temporal` command, for someone else to send."""

import json
import shlex

from counterfoil.cli.common import Options, answer, dev_server, say, with_client
from counterfoil.client.client import Client
from counterfoil.client.sender import decision
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name, temporal_id, workflow_id
from counterfoil.model.reports import Case, Gate
from counterfoil.model.values import Message


def print_signal(options: Options, verb: str, fields: Message, key: str | None) -> None:
    payload = decision(verb, fields | {"by": options.by, "note": options.note or None}, key)
    # A worker too old to amend ignores this name, but would take `approve` without its `args`.
    name = "amend" if fields.get("args") else verb
    if options.intent:
        workflow = workflow_id(options.tenant, checked_name("intent", options.intent))
    else:
        workflow = with_client(options, lambda client: _workflow_of(client, options.id))
    workflow = temporal_id(workflow)
    # `temporal` reads the same settings as we do, but knows nothing of a folder's dev server.
    address = ["--address", server.address] if (server := dev_server()) else []
    flags = [*address, f"--workflow-id={workflow}", "--name", name, "--input", json.dumps(payload)]
    command = shlex.join(["temporal", "workflow", "signal", *flags])
    answer(options, {"workflow_id": workflow, "signal": name, "input": payload, "command": command}, command)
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
