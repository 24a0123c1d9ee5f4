"""What the providers offer, and the records they keep. The caller serializes access."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


class Refusal(Exception):
    """The request changed nothing, and is answered with this HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Action:
    prefix: str
    undoes: tuple[str, ...] = ()
    confirms: tuple[str, ...] = ()
    starts: str = "live"
    place: str | None = None  # the field whose value can be full
    keyed: bool = True
    sets: str | None = None  # the field that names a resource, on which each record replaces the last
    at_first: Json = field(default_factory=dict)  # what such a resource has before any record


ACTIONS = {
    "charges": Action("ch"),
    "refunds": Action("re", undoes=("charges", "captures")),
    "holds": Action("hold"),
    "captures": Action("cap", confirms=("holds",)),
    "voids": Action("void", undoes=("holds",)),
    "transfers": Action("tr", starts="pending"),
    "order_refunds": Action("or"),
    "reclaims": Action("rc", undoes=("order_refunds",)),
    "entries": Action("je"),
    "reversals": Action("rev", undoes=("entries",)),
    "accounts": Action("acct", place="region"),
    "deprovisions": Action("dep", undoes=("accounts",)),
    "flights": Action("fl", place="flight"),
    "flight_cancellations": Action("flx", undoes=("flights",)),
    "hotels": Action("ht", place="hotel"),
    "hotel_cancellations": Action("htx", undoes=("hotels",)),
    "messages": Action("msg"),
    "corrections": Action("cor", undoes=("messages",)),
    "reservations": Action("rsv", place="sku"),
    "releases": Action("rel", undoes=("reservations",)),
    "purchase_orders": Action("po"),
    "faxes": Action("fax", keyed=False),
    "plans": Action("plan", keyed=False, sets="account", at_first={"plan": "free"}),
}
READ_ONLY = ("parties", "orders")

_ALIASES = {
    "abc": "vendor-481",
    "abc supplies": "vendor-481",
    "abc supplies ltd": "vendor-481",
    "acme": "customer-42",
    "acme corp": "customer-42",
    "billing@acme.example": "customer-42",
}
_OWN_FIELDS = frozenset({"id", "action", "key", "seq", "at", "status"})
_SETTLED = {"executed": "live", "rejected": "rejected", "reversed": "undone"}


@dataclass
class Settings:
    dedupes_for: float = 0
    lapses_after: float | None = None
    full: tuple[str, ...] = ()


def action_named(name: str) -> Action:
    if name not in ACTIONS:
        raise Refusal(404, f"There is no action {name!r}. Use one of: {', '.join(ACTIONS)}.")
    return ACTIONS[name]


class Providers:
    def __init__(self) -> None:
        self.settings = {name: Settings() for name in ACTIONS}
        self.settings["hotels"].full = ("Hotel Miramar",)
        self._by_id: dict[str, Json] = {}
        self._by_action: dict[str, list[Json]] = defaultdict(list)
        self._by_key: dict[tuple[str, str], list[Json]] = {}
        self._bodies: dict[str, Json] = {}
        self._lapses_at: dict[str, float] = {}
        self._by_resource: dict[tuple[str, str], list[Json]] = {}

    def create(self, name: str, key: str | None, body: Json, stored: Json) -> Json:
        """Make a record of `body`, with `stored` in place of what was asked for."""
        action, settings, now = action_named(name), self.settings[name], time.time()
        if taken := _OWN_FIELDS & (body.keys() | stored.keys()):
            raise Refusal(400, f"The provider sets {', '.join(sorted(taken))} itself. Leave that out.")
        key = key if action.keyed else None
        earlier = self._by_key.get((name, key)) if key else None
        if earlier and settings.dedupes_for and now - earlier[-1]["at"] < settings.dedupes_for:
            if self._bodies[earlier[-1]["id"]] != body:
                raise Refusal(422, "This key was already used for another request.")
            return self._view(earlier[-1])
        if action.place and body.get(action.place) in settings.full:
            raise Refusal(402, f"{body[action.place]} is full")
        if action.undoes or action.confirms:
            self._act_on(action, body.get("of"))
        if action.sets and not isinstance((body | stored).get(action.sets), str):
            raise Refusal(400, f"{action.sets!r} must be some text.")

        seq = len(self._by_id) + 1
        record_id = f"{action.prefix}_{seq}"
        record = {"id": record_id, "action": name, "key": key, "seq": seq, "at": now, "status": action.starts}
        record |= body | stored
        self._by_id[record_id] = record
        self._by_action[name].append(record)
        self._bodies[record_id] = body
        if key:
            self._by_key.setdefault((name, key), []).append(record)
        if action.sets:
            writes = self._by_resource.setdefault((name, str(record[action.sets])), [])
            if writes and writes[-1]["status"] == "live":
                writes[-1]["status"] = "replaced"
            writes.append(record)
        if settings.lapses_after is not None:
            self._lapses_at[record_id] = now + settings.lapses_after
        return dict(record)

    def _act_on(self, action: Action, of: object) -> None:
        targets = action.undoes or action.confirms
        target = self._by_id.get(of) if isinstance(of, str) else None
        if target is None or target["action"] not in targets:
            raise Refusal(400, f"'of' must be the id of one of the {' or '.join(targets)}, not {of!r}.")
        # A second undo or capture goes through, as at a careless provider, so that a test can see it.
        status = self._view(target)["status"]
        if status in (("captured",) if action.undoes else ("undone", "lapsed")):
            raise Refusal(402, f"{of} is already {status}")
        target["status"] = "undone" if action.undoes else "captured"

    def find(self, name: str, key: str, lag: float = 0) -> list[Json]:
        self._require_lookup(name)
        now = time.time()
        return [self._view(r) for r in self._by_key.get((name, key), ()) if not lag or now - r["at"] >= lag]

    def get(self, name: str, record_id: str, lag: float = 0) -> Json:
        if name == "parties":
            return _party(record_id)
        if name == "orders":
            refunds = self.records("order_refunds", {"order": record_id}, live=True)
            amounts = [each["cents"] for each in refunds if isinstance(each.get("cents"), int)]
            return _order(record_id) | {"refunded": sum(amounts)}
        if (action := action_named(name)).sets:
            writes, now = self._by_resource.get((name, record_id), ()), time.time()
            shown = [r for r in writes if r["status"] != "undone" and (not lag or now - r["at"] >= lag)]
            return self._view(shown[-1]) if shown else {action.sets: record_id, **action.at_first}
        self._require_lookup(name)
        record = self._by_id.get(record_id)
        if record is None or record["action"] != name:
            raise Refusal(404, f"{record_id} is not among the {name}")
        return self._view(record)

    def settle(self, record_id: str, outcome: str) -> Json:
        if outcome not in _SETTLED:
            raise Refusal(400, f"There is no outcome {outcome!r}. Use one of: {', '.join(_SETTLED)}.")
        if record_id not in self._by_id:
            raise Refusal(404, f"There is no record {record_id!r}.")
        self._by_id[record_id]["status"] = _SETTLED[outcome]
        return self._view(self._by_id[record_id])

    def records(self, name: str | None, match: Json, *, live: bool = False) -> list[Json]:
        if name is not None:
            action_named(name)
        views = map(self._view, self._by_id.values() if name is None else self._by_action[name])
        found = [record for record in views if matches(record, match)]
        if live:
            return [r for r in found if r["status"] == "live" and (name or not ACTIONS[r["action"]].undoes)]
        return found

    def _view(self, record: Json) -> Json:
        lapses_at = self._lapses_at.get(record["id"])
        if lapses_at is not None and record["status"] == "live" and time.time() >= lapses_at:
            record["status"] = "lapsed"
        return dict(record)

    def _require_lookup(self, name: str) -> None:
        if not action_named(name).keyed:
            raise Refusal(405, f"{name} can't be looked up.")


def matches(fields: Json, match: Json) -> bool:
    return all(name in fields and fields[name] == value for name, value in match.items())


def _party(name: str) -> Json:
    """Every numbered customer and vendor exists, so that a soak needs no setup."""
    plain = " ".join(name.casefold().split())
    plain = _ALIASES.get(plain, f"customer-{plain}" if plain.isdecimal() else plain)
    if not re.fullmatch(r"(customer|vendor)-\d+", plain):
        raise Refusal(404, f"No customer or vendor is called {name!r}")
    return {"id": plain}


def _order(order: str) -> Json:
    if not re.fullmatch(r"ORD-\d+", order):
        raise Refusal(404, f"There is no order {order!r}")
    return {"id": order, "customer": "customer-42", "sku": "LAMP-7", "quantity": 1, "cents": 12900}
