"""Receipts as CSV that a spreadsheet reads as it was meant.

CSV has no types, and a spreadsheet ignores quotes when it guesses one. So text that it could take for a
formula, a number, a date or a boolean gets an apostrophe in front.
"""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

from counterfoil._spelling import safe
from counterfoil.cli.views.screen import exact
from counterfoil.model.reports import Receipt
from counterfoil.model.values import clean

# Past 32,767 UTF-16 units, Excel spills a cell into the next row, where its text could start a formula.
CELL_CHARS = 16_000

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_STARTS_AS_TEXT = re.compile(r"[^\W\d]|\{")
_WORD_WITH_A_VALUE = re.compile(
    rf"(true|false|({_MONTHS})[a-z]*[-/., ]*\d[-/.,: \d]*([ap]m?)?) *", re.IGNORECASE
)
# Where the list separator is a semicolon, Excel starts a cell after each one, inside quotes too.
_SEMICOLON_BEFORE_FORMULA = re.compile(r';(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')

_TEXTS: dict[str, Callable[[Receipt], str | None]] = {
    "currency": lambda each: each.currency,
    "account": lambda each: each.account,
    "tool": lambda each: each.tool,
    "state": lambda each: each.current_state,
    "reference": lambda each: each.provider_reference,
    "agent": lambda each: each.agent,
    "tenant": lambda each: each.tenant,
    "intent": lambda each: each.intent,
    "step": lambda each: each.step,
    "arguments": lambda each: exact(each.args),
    "labels": lambda each: exact(each.labels),
    "recalled_by": lambda each: each.recalled_by,
    "reason": lambda each: each.reason,
    "operation_id": lambda each: each.operation_id,
    "undoes": lambda each: each.undoes,
    "confirms": lambda each: each.confirms,
    "replays": lambda each: each.replays,
    "key": lambda each: each.key,
}


def header() -> bytes:
    """Without the byte order mark, Excel reads the file in the machine's own code page."""
    return codecs.BOM_UTF8 + _encoded([["requested_at_utc", "amount", *_TEXTS]])


def rows(receipts: Iterable[Receipt]) -> bytes:
    return _encoded(
        [
            f"{each.requested_at:%Y-%m-%d %H:%M:%S}",
            each.amount,
            *(as_text(of(each)) for of in _TEXTS.values()),
        ]
        for each in receipts
    )


def cut_short() -> bytes:
    return _encoded([["INCOMPLETE: the export stopped here, and there are more operations."]])


def as_text(value: str | None) -> str:
    cell = clean(_SEMICOLON_BEFORE_FORMULA.sub(";'", safe(value or "")), CELL_CHARS)
    # Full-width signs and digits are read as the plain ones.
    read = unicodedata.normalize("NFKC", cell)
    is_plain = _STARTS_AS_TEXT.match(read) and not _WORD_WITH_A_VALUE.fullmatch(read)
    return cell if is_plain or not cell else f"'{cell}"


def _encoded(table: Iterable[Iterable[str | Decimal | None]]) -> bytes:
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_NONNUMERIC).writerows(table)
    return written.getvalue().encode()
