"""Checking the ledger against providers, and showing a transaction's record to someone outside."""

from __future__ import annotations

import argparse
import os
import re

from counterfoil.cli.common import (
    FAILED,
    UNAVAILABLE,
    Commands,
    Options,
    add_connection,
    add_json,
    add_verb,
    answer,
    print_json,
    say,
    with_client,
)
from counterfoil.cli.keys import read_public_key, read_signing_key

EXPORT_BYTES = 1024**3

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def register(commands: Commands) -> None:
    audit = add_verb(commands, "audit", _audit, "compare the ledger with what providers hold")
    audit.add_argument(
        "--since", type=_period, default="24h", metavar="PERIOD", help="30m, 7d or all (default: 24h)"
    )
    audit.add_argument("--tool", action="append", metavar="NAME", help="only this tool; may be repeated")
    add_connection(audit)
    add_json(audit)

    export = add_verb(commands, "export", _export, "write a transaction's whole record, signed")
    export.add_argument("intent", metavar="INTENT")
    export.add_argument("--signing-key", required=True, metavar="FILE", help="a private key, from `keygen`")
    export.add_argument("--out", metavar="FILE", help="a new file to write (default: standard output)")
    add_connection(export)

    verify = add_verb(commands, "verify", _verify, "check an export's signature, offline")
    verify.add_argument("file", metavar="FILE")
    verify.add_argument(
        "--public-key", required=True, metavar="KEY", help="the signer's ed25519:..., or a file that holds it"
    )
    add_json(verify)


def _period(text: str) -> float:
    if (plain := text.strip().lower()) == "all":
        return float("inf")
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", plain)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a period. Write it as 90s, 30m, 24h, 7d or all.")
    return float(found[1]) * _UNITS[found[2]]


def _audit(options: Options) -> int:
    from counterfoil.cli.views import overviews
    from counterfoil.cli.views.screen import output

    found = with_client(options, lambda client: client.audit(since=options.since, tools=options.tool))
    output(options, found, overviews.audit)
    return FAILED if found.discrepancies else 0 if found.complete else UNAVAILABLE


def _export(options: Options) -> int:
    import json

    from counterfoil.model.errors import SetupError

    key = read_signing_key(options.signing_key)
    signed = with_client(options, lambda client: client.export(options.intent, signing_key=key))
    if options.out is None:
        print_json(signed)
        return 0
    try:
        with open(options.out, "x") as file:
            print(json.dumps(signed, indent=2), file=file)
    except OSError as error:
        raise SetupError(
            f"{options.out} wasn't written: {error.strerror}. Name another with --out."
        ) from None
    say(f"Wrote {options.out}. Its public key is {signed['signer']}")
    return 0


def _verify(options: Options) -> int:
    from counterfoil.model.errors import Refused
    from counterfoil.views.export import SECTIONS, NotGenuine, verified

    key = read_public_key(options.public_key)
    try:
        if os.path.getsize(options.file) > EXPORT_BYTES:
            raise Refused(
                "limit", f"{options.file} is larger than {EXPORT_BYTES:,} bytes.", "Check the path."
            )
        with open(options.file, "rb") as file:
            record = verified(file.read(EXPORT_BYTES), key)
    except OSError as error:
        message = f"{options.file} can't be read: {error.strerror}."
        raise Refused("invalid_args", message, "Check the path.") from None
    except NotGenuine as error:
        answer(options, {"verified": False, "reason": str(error)}, f"NOT VERIFIED: {options.file}. {error}")
        return FAILED
    tx = record["transaction"]
    answer(
        options,
        {"verified": True, "record": record},
        f"Verified: {tx['intent']!r} was {tx['status']} at {record['exported_at']}, in {record['ledger']}.",
        "  " + ", ".join(f"{section}: {len(record[section])}" for section in SECTIONS),
        *(
            f"  {each['subject']}: {each['choice']} by {each['by']}, "
            + (f"signed with {each['public_key']}" if each["public_key"] else "no signature to check")
            for each in record["decisions"]
            if each["by"]
        ),
    )
    return 0
