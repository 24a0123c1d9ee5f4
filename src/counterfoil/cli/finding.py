"""`find`."""

import sys
from contextlib import suppress
from typing import Any

from counterfoil.cli import spreadsheet
from counterfoil.cli.common import PAGE, Options, say, with_client
from counterfoil.cli.views import operations
from counterfoil.cli.views.screen import output
from counterfoil.client.client import Client
from counterfoil.model import limits
from counterfoil.model.errors import Refused


def filters(options: Options) -> dict[str, Any]:
    alike = ("text", "tool", "state", "since", "until", "min_amount", "max_amount")
    named = {name: getattr(options, name) for name in alike}
    return named | {"agent": options.of_agent, "labels": options.with_labels}


def find(options: Options) -> None:
    if options.csv and options.json:
        raise Refused("invalid_args", "--csv and --json are two formats.", "Give one of them.", field="csv")
    if options.limit is None:
        options.limit = limits.PAGE_ROWS if options.csv else PAGE
    if options.csv:
        with_client(options, lambda client: _write_csv(client, options))
        return
    asked = filters(options) | {"limit": options.limit, "after": options.after}
    output(options, with_client(options, lambda client: client.find(**asked)), operations.page)


async def _write_csv(client: Client, options: Options) -> None:
    asked = filters(options) | {"limit": options.limit}
    page, written = await client.find(**asked, after=options.after), 0
    try:
        _write(spreadsheet.header())
        while True:
            _write(spreadsheet.rows(page.operations))
            written += len(page.operations)
            if page.next is None:
                break
            page = await client.find(**asked, after=page.next)
    except BrokenPipeError:
        raise
    except BaseException:
        # The file may go to someone who never sees this terminal.
        with suppress(OSError):
            _write(spreadsheet.cut_short())
        say(f"The CSV is INCOMPLETE: it stopped after {written:,} operations. Don't use it; export again.")
        raise
    if not written:
        say("No operation matches, so the CSV has only its header.")


def _write(data: bytes) -> None:
    """As bytes, so that neither the locale nor the platform changes its encoding or its line ends."""
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
