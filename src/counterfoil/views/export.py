"""A transaction's record as a signed file. Its layout is a stored format."""

import base64
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from counterfoil.model.identifiers import same_name
from counterfoil.model.signing import is_signed, public_key, sign
from counterfoil.model.values import Message

FORMAT = "counterfoil.export.v1"
SECTIONS = ("receipts", "evidence", "gates", "cases", "decisions", "journal")

_FIELDS = {"format", "signer", "record", "signature"}


class NotGenuine(Exception):
    """The file is not one that the key signed."""


def assembled(head: Message, items: Iterable[tuple[str, Message]]) -> Message:
    record: Message = head | {section: [] for section in SECTIONS}
    for section, item in items:
        record.setdefault(section, []).append(item)
    return record


def signed(record: Message, key: str) -> Message:
    return sign(key, "export", {"format": FORMAT, "signer": public_key(key), "record": record})


def verified(raw: bytes, key: str) -> Message:
    """The record, if all that the file says is what `key` signed. Its spacing and encoding may differ."""
    try:
        file = json.loads(raw, object_pairs_hook=_unambiguous, parse_float=_exact)
    except (ValueError, RecursionError, ArithmeticError) as error:
        raise NotGenuine(f"It isn't JSON as an export is written: {str(error)[:200]}.") from None
    if not isinstance(file, dict) or file.get("format") != FORMAT:
        raise NotGenuine(f"It isn't an export in the format {FORMAT}.")
    # A signature passes over a field that is null, and over the spare bits of its own last letter.
    if file.keys() != _FIELDS or not is_signed((key,), "export", file) or not _is_plain(file["signature"]):
        raise NotGenuine("Its signature doesn't fit: it has been changed, or another key signed it.")
    record: Message = file["record"]
    for each in record["decisions"]:
        if each["public_key"] and not _is_theirs(each):
            raise NotGenuine(f"The signature of {each['by']!r} on {each['subject']} doesn't fit.")
    return record


def _is_theirs(decision: Message) -> bool:
    """Whether the person signed this very decision, and not some other one."""
    verb, message = decision["verb"], decision["message"]
    subject = message.get({"resolve": "case", "undo": "transaction", "recall": "preview"}.get(verb, "gate"))
    amends = verb == "approve" and decision["choice"] == "amend" and message.get("args")
    said = (
        subject,
        message.get("as") if verb == "resolve" else "amend" if amends else verb,
        message.get("by"),
    )
    meant = (decision["subject"], decision["choice"], decision["by"])
    same = all(same_name(str(one), str(other)) for one, other in zip(said, meant, strict=True))
    return same and is_signed((decision["public_key"],), verb, message)


def _unambiguous(pairs: list[tuple[str, Any]]) -> Message:
    """Readers disagree on which of two equal names counts."""
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("an object has a name twice")
    return found


def _exact(text: str) -> float:
    """Digits past a float's precision would be read by a person, and not by the signature."""
    if Decimal(text) != Decimal(repr(float(text))):
        raise ValueError("a number has more digits than were signed")
    return float(text)


def _is_plain(signature: str) -> bool:
    return base64.b64encode(base64.b64decode(signature)).decode() == signature
