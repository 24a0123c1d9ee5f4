"""`counterfoil reach`: what agents can move with no person, and whether that is within `--max`."""

import re
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from decimal import Decimal

from counterfoil.cli.common import FAILED, Options, say
from counterfoil.cli.views import overviews
from counterfoil.cli.views.screen import output
from counterfoil.hosting.loading import DEFAULT as WORKER, load_runtime
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_name
from counterfoil.model.reports import Reach
from counterfoil.model.values import clean, figures
from counterfoil.views.reach import reach

_DIGITS = r"(?P<amount>[0-9](?:[0-9,._ ]*[0-9])?)"
_CODE = r"(?P<currency>[^\W\d_]{2,16})"
_LIMIT = [re.compile(f"{_DIGITS} ?{_CODE}"), re.compile(f"{_CODE} ?{_DIGITS}")]
_AMOUNT = re.compile(r"([0-9]+|[1-9][0-9]{0,2}([,_ ])[0-9]{3}(\2[0-9]{3})*)(\.[0-9]+)?")
_THOUSANDS_OR_FRACTION = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


def run(options: Options) -> int:
    most = _limits(options.max)
    tenants = [] if options.tenant is None else [checked_name("tenant", options.tenant)]
    # What the user's file prints would land among our JSON.
    with redirect_stdout(sys.stderr):
        rules = load_runtime(options.runtime or options.worker or WORKER)._rules
    rows = reach(rules.catalog, rules.policy, time.time(), tenants)
    output(options, rows, overviews.reach)
    if not most:
        return 0
    breaches = [breach for each in rows if (breach := _breach(each, most))]
    say("", *breaches or ["Every agent is within --max."])
    return FAILED if breaches else 0


def _breach(row: Reach, most: Mapping[str, Decimal]) -> str | None:
    who, currency = overviews.agent_of(row), overviews.currency_of(row)
    if row.per_day is None:
        return f"Fails --max: {who} has no bound in {currency}."
    moves = f"Fails --max: {who} can move {figures(row.per_day)} a day in {currency}"
    if row.currency is None or row.currency not in most:
        remedy = "for which no --max was given" if row.currency else "which no --max can cover"
        return f"{moves}, {remedy}." if row.per_day else None
    limit = most[row.currency]
    return f"{moves}, which is over {figures(limit)}." if row.per_day > limit else None


def _limits(given: Sequence[str]) -> dict[str, Decimal]:
    most: dict[str, Decimal] = {}
    for text in given:
        amount, currency = _limit(text)
        if most.setdefault(currency, amount) != amount:
            raise _wrong(text, f"is a second limit for {currency}", "Keep the one that you mean.")
    return most


def _limit(text: str) -> tuple[Decimal, str]:
    plain = " ".join(text.split())
    if not (found := next(filter(None, (each.fullmatch(plain) for each in _LIMIT)), None)):
        remedy = 'Give digits and a currency\'s code, in quotes: --max "5000 USD".'
        raise _wrong(text, "is not an amount with its currency", remedy)
    amount, currency = found["amount"], found["currency"].upper()
    if not _AMOUNT.fullmatch(amount) or _THOUSANDS_OR_FRACTION.fullmatch(amount):
        remedy = "Write thousands as 5000 or 5,000, and a fraction as 5.25 or, with three places, 5.1250."
        raise _wrong(text, "could be read as more than one amount", remedy)
    return Decimal(re.sub("[,_ ]", "", amount)), currency


def _wrong(text: str, problem: str, remedy: str) -> Refused:
    return Refused("invalid_args", f"--max {clean(text, 60)!r} {problem}.", remedy, field="max")
