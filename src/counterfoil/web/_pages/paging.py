"""Numbered pages of a list that has been read whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    number: int
    last: int
    total: int


def page_of(every: Sequence[T], number: int, size: int) -> Page[T]:
    """Past the end, it is the last page."""
    last = max(math.ceil(len(every) / size), 1)
    number = min(max(number, 1), last)
    return Page(every[(number - 1) * size : number * size], number, last, len(every))
