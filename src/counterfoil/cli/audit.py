"""Checking the ledger against providers, and showing a transaction's record to someone outside."""

import json
import os

from counterfoil.cli.common import FAILED, UNAVAILABLE, Options, answer, print_json, say, with_client
from counterfoil.cli.keys import read_public_key, read_signing_key
from counterfoil.cli.views import overviews
from counterfoil.cli.views.screen import output
from counterfoil.model.errors import Refused, SetupError
from counterfoil.views.export import SECTIONS, NotGenuine, verified

EXPORT_BYTES = 1024**3


def audit(options: Options) -> int:
    found = with_client(options, lambda client: client.audit(since=options.since, tools=options.tool))
    output(options, found, overviews.audit)
    return FAILED if found.discrepancies else 0 if found.complete else UNAVAILABLE


def export(options: Options) -> None:
    key = read_signing_key(options.signing_key)
    signed = with_client(options, lambda client: client.export(options.intent, signing_key=key))
    if options.out is None:
        print_json(signed)
        return
    try:
        with open(options.out, "x") as file:
            print(json.dumps(signed, indent=2), file=file)
    except OSError as error:
        raise SetupError(
            f"{options.out} wasn't written: {error.strerror}. Name another with --out."
        ) from None
    say(f"Wrote {options.out}. Its public key is {signed['signer']}")


def verify(options: Options) -> int:
    key = read_public_key(options.public_key)
    try:
        if os.path.getsize(options.file) > EXPORT_BYTES:
            message = f"{options.file} is larger than {EXPORT_BYTES:,} bytes."
            raise Refused("limit", message, "Check the path.")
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
        f"Verified: {tx['intent']!r} was {tx['status']} when it was exported, "
        f"at {record['exported_at']}, from {record['ledger']}.",
        "  " + ", ".join(f"{section}: {len(record[section])}" for section in SECTIONS),
        *(
            f"  {each['subject']}: {each['choice']} by {each['by']}, "
            + (f"signed with {each['public_key']}" if each["public_key"] else "no signature to check")
            for each in record["decisions"]
            if each["by"]
        ),
    )
    return 0
