"""Encrypting the records that can hold a secret. The layout of a sealed body is a stored format.

A record is encrypted whole, since a secret may be echoed anywhere in it, and evidence comes before anyone
knows which of its fields are secret. The fields that triggers and SQL views read stand beside it in clear.
"""

import base64
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Table

from counterfoil.ledger import tables
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Unavailable
from counterfoil.model.values import Frozen

KEYS = "keys"
IN_CLEAR = ""
PREFIX = '{"sealed":"'

_DECISION = dict.fromkeys(("choice", "at", "by", "made_at_gate"))
_AWAITED = {"decision": _DECISION, "approvals": _DECISION}
# For each table, what stays in clear. None is the whole of a field.
SHOWN: dict[Table, dict[str, Any]] = {
    tables.operations: {
        **dict.fromkeys(("agent", "role", "parent", "recall", "labels", "approved_by", "approvers")),
        **dict.fromkeys(("created_at", "first_sent", "confirmed_at", "erased_at")),
        "contract": {"name": None},
        "terms": {"amount": None, "business": None},
    },
    tables.gates: _AWAITED,
    tables.cases: _AWAITED,
    tables.evidence: {},
    tables.recall_items: {},
    tables.erasures: {"decision": _DECISION},
}


class Keys(Frozen):
    """What a ledger knows of its keys, by their names. It is the setting `keys`."""

    writable: tuple[str, ...] = (IN_CLEAR,)
    """A worker writes under the first of these that it has, so that one with an older key can carry on."""
    needed: tuple[str, ...] = ()
    """Those that rows may be under."""
    retired: tuple[str, ...] = ()
    turn: int = 0
    """How often `encrypt` has narrowed `writable`. A run that another has overtaken retires no key."""

    @classmethod
    def read(cls, setting: str | None) -> "Keys":
        return cls.model_validate_json(setting) if setting else _NO_KEYS


_NO_KEYS = Keys()


def sealed(unit: Unit, table: Table, body: str) -> str:
    """A body as it is to be stored. Raises Unavailable, so that a worker with the key does the work."""
    writable = Keys.read(unit.stored_keys()).writable
    name = next((each for each in writable if each == IN_CLEAR or each in unit.keyring.names), None)
    if name is None:
        raise Unavailable(unit.keyring.lack("The ledger", writable[0]))
    if name == IN_CLEAR:
        return body
    token = base64.b64encode(unit.keyring.encrypt(name, body.encode())).decode()
    return to_json({"sealed": f"{name}.{token}"} | _picked(from_json(body), SHOWN[table])).decode()


def opened(unit: Unit, body: str) -> str:
    if not body.startswith(PREFIX):
        return body
    name, _, token = body[len(PREFIX) : body.index('"', len(PREFIX))].partition(".")
    if name not in unit.keyring.names:
        raise Unavailable(unit.keyring.lack("The ledger", name))
    return unit.keyring.decrypt(name, base64.b64decode(token)).decode()


def _picked(value: Any, fields: dict[str, Any] | None) -> Any:
    if fields is None:
        return value
    if isinstance(value, list):
        return [_picked(each, fields) for each in value]
    return {name: _picked(value[name], inner) for name, inner in fields.items() if name in value}
