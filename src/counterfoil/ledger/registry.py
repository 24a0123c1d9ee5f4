"""What a ledger remembers of its workers: each tool's identity, the tools that are paused, and settings."""

import math
from collections.abc import Callable

from sqlalchemy import Table, bindparam, exists, select, text

from counterfoil.ledger import tables
from counterfoil.ledger.unit import Statement, Unit
from counterfoil.model import limits

QUEUE = "task_queue"
SWEPT = "swept_at"
OUTLINE = "outline"
RULEBOOK = "rulebook"
RESTORED = "restored_at"
ERASED = "last_erasure"
RETAINED = "retention_ran_at"
RESTORE_ENDED = "restore_ended_at"

_t, _s = tables.tools, tables.settings


def _set(table: Table, column: str) -> Statement:
    return Statement(
        text(
            f"INSERT INTO {table.name} (name, {column}) VALUES (:name, :value) "
            f"ON CONFLICT (name) DO UPDATE SET {column} = excluded.{column}"
        )
    )


IDENTITIES = Statement(select(_t.c.name, _t.c.identity).where(_t.c.identity.is_not(None)))
ANY_PAUSED = exists().where(_t.c.paused_by.is_not(None))
EVER_RESTORED = exists().where(_s.c.name == RESTORED)
_PAUSED = Statement(select(_t.c.name, _t.c.paused_by).where(_t.c.paused_by.is_not(None)))
_SETTING = Statement(select(_s.c.value).where(_s.c.name == bindparam("name")))
_HALTS_ASKED_FOR = Statement(select(_s).where(_s.c.name.like("request:%"), _s.c.value.like('{"agent":%')))
_SET_IDENTITY, _SET_PAUSED, _SET_SETTING = _set(_t, "identity"), _set(_t, "paused_by"), _set(_s, "value")


def identities(unit: Unit) -> dict[str, str]:
    return dict(unit.rows(IDENTITIES))


def set_identity(unit: Unit, tool: str, identity: str) -> None:
    unit.run(_SET_IDENTITY, name=tool, value=identity)


def paused(unit: Unit) -> dict[str, str]:
    """Who paused each."""
    return dict(unit.rows(_PAUSED))


def set_paused(unit: Unit, tool: str, by: str | None) -> None:
    unit.run(_SET_PAUSED, name=tool, value=by)


def setting(unit: Unit, name: str) -> str | None:
    return setting_later(unit, name)()


def setting_later(unit: Unit, name: str) -> Callable[[], str | None]:
    rows = unit.later(_SETTING, name=name)
    return lambda: next((value for (value,) in rows()), None)


def set_setting(unit: Unit, name: str, value: str) -> None:
    unit.run(_SET_SETTING, name=name, value=value)


def halts_asked_for(unit: Unit) -> list[tuple[str, str]]:
    """The name and the value of each setting in which `once` keeps a halt."""
    return unit.rows(_HALTS_ASKED_FOR)


def restore_ends(unit: Unit) -> float | None:
    """When the last restore ends, or has ended. None if there never was one."""
    if (began := setting(unit, RESTORED)) is None:
        return None
    ended = float(setting(unit, RESTORE_ENDED) or 0)
    return min(ended if ended >= float(began) else math.inf, float(began) + limits.RESTORE_SECONDS)
