"""A range of amounts, and the buckets by which the search index finds it. Signs and currencies are ignored.

A bucket is a power of ten and the first digits, as in "3e24" for 2,400 to 2,499.99. They are a stored format.
"""

import re
from decimal import Decimal
from typing import NamedTuple

from counterfoil.authoring.sums import MOST_AMOUNT
from counterfoil.model.errors import Refused
from counterfoil.model.values import clean

_BELOW_ONE = "0"
_WRITTEN = re.compile(r"(\d{1,20}|\d{1,3}(,\d{3}){1,6})(\.\d{1,20})?", re.ASCII)


class Range(NamedTuple):
    least: Decimal
    most: Decimal

    def has(self, amount: Decimal | None) -> bool:
        return amount is not None and self.least <= amount.copy_abs() <= self.most

    def buckets(self) -> list[str]:
        """The fewest that cover it: 50 at most."""
        found, at = [_BELOW_ONE] * (self.least < 1), max(self.least, Decimal(1))
        while at <= min(self.most, Decimal(MOST_AMOUNT)):
            power, digits = at.adjusted(), _first_digits(at)
            at = Decimal(digits).scaleb(power - 1)
            for length, width in enumerate((90, 10, 1)):
                end = Decimal(int(digits) + width).scaleb(power - 1)
                is_at_start = (digits == "10", digits[1] == "0", True)[length]
                if is_at_start and (end <= self.most or width == 1):
                    found.append(f"{power}e{digits[:length]}")
                    at = end
                    break
        return found


def buckets_of(amount: Decimal) -> list[str]:
    if (amount := amount.copy_abs()) < 1:
        return [_BELOW_ONE]
    return [f"{amount.adjusted()}e{_first_digits(amount)[:length]}" for length in range(3)]


def range_between(least: str | None, most: str | None) -> Range | None:
    if least is None and most is None:
        return None
    found = Range(_read("min_amount", least, Decimal(0)), _read("max_amount", most, Decimal("Infinity")))
    if found.least > found.most:
        remedy = "Give the smaller one as `min_amount`."
        raise Refused("invalid_args", "The least amount is above the most.", remedy, field="max_amount")
    return found


def _first_digits(amount: Decimal) -> str:
    return "".join(map(str, amount.as_tuple().digits[:2])).ljust(2, "0")


def _read(name: str, given: str | None, default: Decimal) -> Decimal:
    if given is None:
        return default
    if not _WRITTEN.fullmatch(given.strip()):
        remedy = "Give it as receipts show it, with no sign or currency, as in 1,500.10."
        raise Refused("invalid_args", f"{clean(given, 60)!r} is not an amount.", remedy, field=name)
    return Decimal(given.replace(",", ""))
