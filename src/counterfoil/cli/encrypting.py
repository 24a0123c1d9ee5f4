"""`encrypt`. It goes to the ledger itself, so it needs neither Temporal nor a worker."""

import asyncio
from contextlib import closing
from pathlib import Path

from counterfoil.cli.common import Options, answer, say
from counterfoil.devserver.embedded import FOLDER
from counterfoil.devserver.ledger import ledger_url
from counterfoil.ledger import rotation
from counterfoil.ledger.ledger import Ledger, Location
from counterfoil.model.errors import SetupError
from counterfoil.model.keyring import VARIABLE
from counterfoil.temporal import settings

REPORT_EVERY = 50_000


def encrypt(options: Options) -> None:
    url = settings.ledger_url() or ledger_url(Path(FOLDER))
    if (file := Location.of(url).file) and not file.exists():
        raise SetupError(f"There is no ledger at {file}. Set COUNTERFOIL_LEDGER as it is for the workers.")
    reported = 0

    def progress(rows: int) -> None:
        nonlocal reported
        if rows >= reported + REPORT_EVERY:
            say(f"{(reported := rows):,} rows so far. If this is stopped, running it again finishes it.")

    with closing(Ledger.open(url)) as ledger:
        key, rows = asyncio.run(rotation.encrypt(ledger, progress))
    answer(
        options,
        {"key": key, "rewritten": rows},
        f"Rewrote {rows:,} rows. Every row is now under the first key of {VARIABLE}, which is named {key}.",
        "The ledger needs no other key. Older backups still do, and so may Temporal's histories.",
    )
