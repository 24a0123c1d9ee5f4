"""The search index: each word of each operation, with the time that the operation was requested.

No send waits for it. A trigger notes each operation that changes, whichever version of the code changes it.
Workers index those between sweeps, and a search first indexes any that are left.
"""

import json
import logging
import struct
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import Select, bindparam, func, select, tuple_

from counterfoil.core.search import Search, words_of
from counterfoil.ledger import tables
from counterfoil.ledger.sealing import opened
from counterfoil.ledger.unit import Later, Row, Statement, Unit, insert_into, unbroken_runs
from counterfoil.model.errors import Unavailable
from counterfoil.model.op_record import Op

logger = logging.getLogger("counterfoil")

CHANGES_AT_ONCE = 150
# One operation can have over 10,000 words. A unit of many such would miss its deadline on every try.
ENTRIES_AT_ONCE = 5000
ENTRIES_PER_INSERT = 24
# How far into each word's entries a search looks, to see which word is the rarest.
SAMPLE = 32
# The others are checked on the operation itself.
MOST_WORDS = 8

_w, _i, _u = tables.words, tables.indexed, tables.unindexed
_o, _t = tables.operations, tables.transactions

_ENDS = [Statement(select(end(_u.c.id))) for end in (func.min, func.max)]
_OLDEST = Statement(select(_u.c.id, _u.c.op).order_by(_u.c.id).limit(bindparam("most")))
_DONE = Statement(_u.delete().where(_u.c.id.between(bindparam("first"), bindparam("last"))))
_OPERATION = Statement(
    select(_o.c.body, _o.c.tenant, _t.c.body).join(_t, _t.c.id == _o.c.tx).where(_o.c.id == bindparam("op"))
)
_STORED = Statement(select(_i.c.at, _i.c.words).where(_i.c.op == bindparam("op")))
_STORE = insert_into(_i)
_FORGET = Statement(_i.delete().where(_i.c.op == bindparam("op")))
_REMOVE = Statement(_w.delete().where(*(each == bindparam(each.name) for each in _w.c)))


class _Entries(NamedTuple):
    """Those of one operation."""

    at: float = 0.0
    words: frozenset[int] = frozenset()


@cache
def _adding(count: int) -> Statement:
    shared = {name: bindparam(name, type_=_w.c[name].type) for name in ("at", "op")}
    return Statement(_w.insert().values([shared | {"word": bindparam(f"word{n}")} for n in range(count)]))


def _of_word() -> Select[tuple[float, str]]:
    before = tuple_(_w.c.at, _w.c.op) < tuple_(bindparam("at"), bindparam("op"))
    query = select(_w.c.at, _w.c.op).where(
        _w.c.word == bindparam("word"), _w.c.at >= bindparam("since"), before
    )
    return query.order_by(_w.c.at.desc(), _w.c.op.desc())


_SAMPLE = Statement(_of_word().limit(SAMPLE))


@cache
def _having(others: int) -> Statement:
    query = _of_word().add_columns(select(_o.c.tx).where(_o.c.id == _w.c.op).scalar_subquery())
    for number in range(others):
        # As a value and not a join, which a planner might start from, since it can't tell how rare a word is.
        other = _w.alias()
        has = select(other.c.op).where(
            other.c.word == bindparam(f"word{number}"), other.c.at == _w.c.at, other.c.op == _w.c.op
        )
        query = query.where(has.scalar_subquery().is_not(None))
    return Statement(query.limit(bindparam("most")))


def backlog(unit: Unit) -> tuple[int, int] | None:
    """The ids of the first and the last change that aren't indexed yet."""
    first, last = (rows()[0][0] for rows in [*map(unit.later, _ENDS)])
    return None if first is None else (first, last)


def index(unit: Unit) -> int | None:
    """Index the oldest changes. Gives the id of the last of them, or None if it saw no others."""
    unit.guard([_w.name])
    changes = unit.rows(_OLDEST, most=CHANGES_AT_ONCE)
    reads = _reads(unit, (op for _, op in changes))
    done, entries = [], 0
    for change, op in changes:
        if op in reads:
            if entries >= ENTRIES_AT_ONCE:
                break
            entries += _refresh(unit, op, *reads.pop(op))
        done.append(change)
    unit.run_many(_DONE, unbroken_runs(done))
    return None if len(done) == len(changes) < CHANGES_AT_ONCE else done[-1]


def refresh(unit: Unit, ops: Iterable[str]) -> None:
    """Index these now: no entry may outlast the content that it was made from."""
    unit.guard([_w.name])
    for op, reads in _reads(unit, ops).items():
        _refresh(unit, op, *reads)


def _reads(unit: Unit, ops: Iterable[str]) -> dict[str, tuple[Later, Later]]:
    return {op: (unit.later(_OPERATION, op=op), unit.later(_STORED, op=op)) for op in dict.fromkeys(ops)}


def _refresh(unit: Unit, op: str, operation: Later, stored: Later) -> int:
    """Gives the number of entries that it has dealt with."""
    old = _unpacked(stored())
    _replace(unit, op, old, new := _current(unit, op, operation()) or old)
    return len(old.words) + len(new.words)


def _unpacked(rows: list[Row]) -> _Entries:
    for at, packed in rows:
        return _Entries(at, frozenset(struct.unpack(f">{len(packed) // 8}q", packed)))
    return _Entries()


def _current(unit: Unit, name: str, rows: list[Row]) -> _Entries | None:
    """None if it can't be read, which mustn't keep every other operation from being found."""
    for body, tenant, tx in rows:
        try:
            op = Op.from_row(opened(unit, body))
            return _Entries(op.requested_at, frozenset(words_of(op, tenant, json.loads(tx)["intent"])))
        except Unavailable:
            raise
        except Exception as error:
            # The error's own text may quote a secret.
            logger.error(
                "The operation %s can't be indexed (%s), so `find` and `recall` may miss it until it "
                "changes again. Check its row in the ledger.",
                *(name, type(error).__name__),
            )
            return None
    return _Entries()


def _replace(unit: Unit, op: str, old: _Entries, new: _Entries) -> None:
    if old == new:
        return
    kept = old.words & new.words if old.at == new.at else frozenset()
    unit.run_many(_REMOVE, [{"word": word, "at": old.at, "op": op} for word in old.words - kept])
    added = sorted(new.words - kept)
    for first in range(0, len(added), ENTRIES_PER_INSERT):
        some = added[first : first + ENTRIES_PER_INSERT]
        unit.run(_adding(len(some)), at=new.at, op=op, **_numbered(some))
    if old.words:
        unit.run(_FORGET, op=op)
    if new.words:
        unit.run(_STORE, op=op, at=new.at, words=struct.pack(f">{len(new.words)}q", *sorted(new.words)))


def _numbered(words: Sequence[int]) -> dict[str, int]:
    return {f"word{number}": each for number, each in enumerate(words)}


def candidates(unit: Unit, search: Search, before: tuple[float, str], most: int) -> list[Row]:
    """The (time, operation, transaction) of those that may match, the newest first."""
    at, op = min(before, (search.until, ""))
    within = {"since": search.since, "at": at, "op": op}
    found: set[Row] = set()
    for way in search.ways_in_index:
        if words := _rarest_first(unit, sorted(way), within):
            first, *others = words[:MOST_WORDS]
            found.update(
                unit.rows(_having(len(others)), word=first, most=most, **within, **_numbered(others))
            )
    return sorted(found, reverse=True)[:most]


def _rarest_first(unit: Unit, words: Sequence[int], within: dict[str, object]) -> list[int]:
    """Empty if any of them has no entry. Of two common words, the rarer one's sample reaches further back."""
    if len(words) == 1:
        return [*words]
    asked = {word: unit.later(_SAMPLE, word=word, **within) for word in words}
    samples = {word: rows() for word, rows in asked.items()}
    if not all(samples.values()):
        return []
    return sorted(words, key=lambda word: (len(samples[word]), samples[word][-1]))
