"""The search index: each word of each operation, with the time that the operation was requested.

No send waits for it. A trigger notes each operation that changes, whichever version of the code changes it.
Workers index those between sweeps, and a search first indexes any that are left.
"""

import json
from collections.abc import Sequence
from functools import cache

from sqlalchemy import Select, bindparam, func, select, tuple_

from counterfoil.core.search import Search, words_of
from counterfoil.ledger import tables
from counterfoil.ledger.unit import Row, Statement, Unit, insert_into, unbroken_runs
from counterfoil.model.op_record import Op

CHANGES_AT_ONCE = 150
# How far into each word's entries a search looks, to see which word is the rarest.
SAMPLE = 32
# The others are checked on the operation itself.
MOST_WORDS = 8

_w, _u, _o, _t = tables.words, tables.unindexed, tables.operations, tables.transactions

_ENDS = [Statement(select(end(_u.c.id))) for end in (func.min, func.max)]
_OLDEST = Statement(select(_u.c.id, _u.c.op).order_by(_u.c.id).limit(bindparam("most")))
_INDEXED = Statement(_u.delete().where(_u.c.id.between(bindparam("first"), bindparam("last"))))
_OPERATION = Statement(
    select(_o.c.body, _o.c.tenant, _t.c.body).join(_t, _t.c.id == _o.c.tx).where(_o.c.id == bindparam("op"))
)
_STORED = Statement(select(_w.c.word, _w.c.at).where(_w.c.op == bindparam("op")))
_REMOVE = Statement(_w.delete().where(_w.c.op == bindparam("op"), _w.c.word == bindparam("word")))
_ADD = insert_into(_w)


def _entries() -> Select[tuple[float, str]]:
    before = tuple_(_w.c.at, _w.c.op) < tuple_(bindparam("at"), bindparam("op"))
    query = select(_w.c.at, _w.c.op).where(
        _w.c.word == bindparam("word"), _w.c.at >= bindparam("since"), before
    )
    return query.order_by(_w.c.at.desc(), _w.c.op.desc())


_SAMPLE = Statement(_entries().limit(SAMPLE))


@cache
def _having(others: int) -> Statement:
    query = _entries().add_columns(select(_o.c.tx).where(_o.c.id == _w.c.op).scalar_subquery())
    for number in range(others):
        # As a value and not a join, which a planner might start from, since it can't tell how rare a word is.
        other = _w.alias()
        has = select(other.c.op).where(other.c.op == _w.c.op, other.c.word == bindparam(f"word{number}"))
        query = query.where(has.scalar_subquery().is_not(None))
    return Statement(query.limit(bindparam("most")))


def backlog(unit: Unit) -> tuple[int, int] | None:
    """The ids of the first and the last change that aren't indexed yet."""
    first, last = (rows()[0][0] for rows in [*map(unit.later, _ENDS)])
    return None if first is None else (first, last)


def index(unit: Unit) -> int | None:
    """Index the oldest changes, and give the id of the last of them."""
    unit.guard([_w.name])
    changes = unit.rows(_OLDEST, most=CHANGES_AT_ONCE)
    reads = {
        op: (unit.later(_OPERATION, op=op), unit.later(_STORED, op=op))
        for op in {op: None for _, op in changes}
    }
    removed, added = [], []
    for name, (operation, stored) in reads.items():
        old, new = {*stored()}, set()
        for body, tenant, tx in operation():
            op = Op.from_row(body)
            new = {(word, op.requested_at) for word in words_of(op, tenant, json.loads(tx)["intent"])}
        removed += [{"op": name, "word": word} for word, _ in old - new]
        added += [{"op": name, "word": word, "at": at} for word, at in new - old]
    unit.run_many(_REMOVE, removed)
    unit.run_many(_ADD, added)
    unit.run_many(_INDEXED, unbroken_runs([each for each, _ in changes]))
    return changes[-1][0] if changes else None


def candidates(unit: Unit, search: Search, before: tuple[float, str], most: int) -> list[Row]:
    """The (time, operation, transaction) of those that may match, the newest first."""
    at, op = min(before, (search.until, ""))
    within = {"since": search.since, "at": at, "op": op}
    found: set[Row] = set()
    for way in search.ways:
        if words := _rarest_first(unit, sorted(way), within):
            first, *others = words[:MOST_WORDS]
            named = {f"word{number}": each for number, each in enumerate(others)}
            found.update(unit.rows(_having(len(others)), word=first, most=most, **within, **named))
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
