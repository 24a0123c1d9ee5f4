"""Taking on a key, and bringing every row under it.

Each step can be repeated, and leaves every row readable with the keys that the ledger says it needs.
"""

import asyncio
import time
from collections.abc import Callable
from functools import cache, partial

from sqlalchemy import Table, bindparam, select, tuple_

from counterfoil.ledger import operations, registry, tables
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.sealing import KEYS, PREFIX, SHOWN, Keys, opened, sealed
from counterfoil.ledger.unit import Row, Statement, Unit, update_by_id
from counterfoil.model.errors import SetupError
from counterfoil.model.keyring import HOW_TO_MAKE_ONE, VARIABLE
from counterfoil.model.op_record import Op

ROWS_AT_ONCE = 100


async def check_keys(ledger: Ledger) -> None:
    """Raises unless this process can read every row. If its first key is new, rows are written under that."""

    def adopt(unit: Unit) -> bool:
        unit.guard([KEYS])
        keys, own = _keys(unit), unit.keyring.names
        if missing := [name for name in keys.needed if name not in own]:
            raise SetupError(f"{unit.keyring.lack('The ledger', missing[0])} Nothing was changed.")
        if (is_new := bool(own) and own[0] not in (*keys.needed, *keys.retired)) and unit.writes:
            _store(unit, keys, writable=(own[0], *keys.writable), needed=(own[0], *keys.needed))
        return is_new

    if await ledger.read(adopt):
        await ledger.write(adopt)


async def encrypt(ledger: Ledger, progress: Callable[[int], None] = lambda _: None) -> tuple[str, int]:
    """Rewrite every row under the first key. Gives that key's name, and how many rows it rewrote."""
    await check_keys(ledger)
    (name, turn), rewritten = await ledger.write(_allow_only_the_first), 0
    for table in SHOWN:
        after: Row | None = tuple(column.type.python_type() for column in table.primary_key)
        while after:
            began = time.monotonic()
            after, count = await ledger.write(partial(_rewrite, table, name, after))
            progress(rewritten := rewritten + count)
            # SQLite has one writer, so workers need their turn.
            await asyncio.sleep(time.monotonic() - began if count else 0)
    await ledger.write(partial(_retire_others, turn))
    await ledger.database.clear_log()
    return name, rewritten


def _keys(unit: Unit) -> Keys:
    return Keys.read(registry.setting(unit, KEYS))


def _store(unit: Unit, keys: Keys, **changes: object) -> None:
    registry.set_setting(unit, KEYS, keys.model_copy(update=changes).model_dump_json())


def _allow_only_the_first(unit: Unit) -> tuple[str, int]:
    # Each writer reads the setting first, so none that saw the old one can commit after this.
    unit.outwait_readers_of(tables.settings)
    if not unit.keyring.names:
        raise SetupError(f"There is no key to encrypt with: set {VARIABLE}. {HOW_TO_MAKE_ONE}")
    if (name := unit.keyring.names[0]) in (keys := _keys(unit)).retired:
        raise SetupError(f"The first key in {VARIABLE} has been retired. Put the one to keep first.")
    turn = keys.turn + (keys.writable != (name,))
    _store(unit, keys, writable=(name,), turn=turn)
    return name, turn


def _retire_others(turn: int, unit: Unit) -> None:
    unit.guard([KEYS])
    if (keys := _keys(unit)).turn != turn:
        raise SetupError("Another `encrypt` has begun under another key. Keep every key, and run one again.")
    # Besides this one, only a key that was taken on meanwhile can have been written under.
    others = tuple(each for each in keys.needed if each not in keys.writable)
    _store(unit, keys, needed=keys.writable, retired=keys.retired + others)


@cache
def _statements(table: Table) -> tuple[Statement, Statement]:
    key = [*table.primary_key]
    following = tuple_(*key) > tuple_(*(bindparam(f"at_{each.name}", type_=each.type) for each in key))
    page = select(*key, table.c.body).where(following).order_by(*key).limit(bindparam("most"))
    # A row that has changed since it was read is under that key already.
    same = [table.c.body == bindparam("was"), *(each == bindparam(f"at_{each.name}") for each in key)]
    return Statement(page), Statement(table.update().where(*same).values(body=bindparam("body")))


def _rewrite(table: Table, name: str, after: Row, unit: Unit) -> tuple[Row | None, int]:
    def at(key: Row) -> dict[str, object]:
        return {f"at_{column.name}": value for column, value in zip(table.primary_key, key, strict=True)}

    page, update = _statements(table)
    rows = unit.rows(page, **at(after), most=ROWS_AT_ONCE)
    stale = [row for row in rows if not row[-1].startswith(f"{PREFIX}{name}.")]
    for row in stale:
        body = opened(unit, row[-1])
        unit.run(update, **at(row[:-1]), was=row[-1], body=sealed(unit, table, body))
        if table is tables.operations and (op := Op.from_row(body)).has_secret_reference:
            unit.run(
                update_by_id(table, ("reference",)), id=op.id, reference=operations.columns(op)["reference"]
            )
    return rows[-1][:-1] if len(rows) == ROWS_AT_ONCE else None, len(stale)
