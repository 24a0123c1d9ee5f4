"""What makes `reach` a true bound, and an exact one, each as the patches that take it out."""

import math
from types import SimpleNamespace
from typing import Any

from counterfoil.authoring import sums
from counterfoil.core.admission import budgets
from counterfoil.views import reach
from simulation.patches import Patches, calling_with


def _from_its_send() -> Patches:
    """A step counts from when it was admitted, however long it is held back."""
    return {budgets.count_from_now: lambda f, op: None}


def _other_currency() -> Patches:
    """An amount in a currency that no rule names meets none."""
    tally = sums._tally
    return {tally: lambda *args: [each for each in tally(*args) if each.charge]}


def _part_window() -> Patches:
    """Only the windows that fit whole into a day are counted."""
    rounding_down = SimpleNamespace(ceil=lambda windows: max(math.floor(windows), 1))
    return {reach.reach: calling_with(reach.reach, reach, "math", rounding_down)}


def _for_good() -> Patches:
    """Every tool is taken to have a compensation."""
    return {reach._is_for_good: lambda handler: False}


def _tight() -> Patches:
    """Every limit is taken to be twice as high."""
    limit_of = reach._limit_of

    def doubled(limit: Any) -> Any:
        found = limit_of(limit)
        return found and 2 * found

    return {limit_of: doubled}


def _ceilings() -> Patches:
    """No limit is taken to be known beforehand."""
    return {reach._limit_of: lambda limit: None}


REMOVALS = {
    "from-its-send": _from_its_send,
    "other-currency": _other_currency,
    "part-window": _part_window,
    "for-good": _for_good,
    "tight": _tight,
    "ceilings": _ceilings,
}
