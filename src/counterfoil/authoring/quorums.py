"""Who fills which seat. A step has a seat for each person that it needs, and nobody fills two of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from counterfoil.model.records import Need

P = TypeVar("P")


def seats_of(needs: Iterable[Need]) -> list[str | None]:
    """The role of each. Rules that ask for the same role are met by the same people."""
    most: Counter[str | None] = Counter()
    for each in needs:
        most[each.role] = max(most[each.role], each.people)
    anyone = most.pop(None, 0)
    # A rule that names no role counts those that have one.
    return [*most.elements(), *[None] * (anyone - most.total())]


def empty_seats(
    seats: Sequence[str | None], people: Sequence[P], holds: Callable[[P, str | None], bool]
) -> list[str | None]:
    """Those that are left once these different people fill as many as they can, the first seats first."""
    seated: dict[int, int] = {}

    def fill(seat: int, tried: set[int]) -> bool:
        for person in range(len(people)):
            if person not in tried and holds(people[person], seats[seat]):
                tried.add(person)
                # Someone with two roles moves over, if another can take the seat that they had.
                if person not in seated or fill(seated[person], tried):
                    seated[person] = seat
                    return True
        return False

    return [role for seat, role in enumerate(seats) if not fill(seat, set())]
