"""What an operation can be found by, and what a search asks for.

Both are sets of words. A word is a hash of a kind and a text, so each entry of the index has the same
size, whatever it stands for. These hashes are a stored format.
"""

import hashlib
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from counterfoil.core import amounts
from counterfoil.core.admission import series
from counterfoil.core.facts import Facts
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import name_key
from counterfoil.model.moments import resolved
from counterfoil.model.op_record import Op
from counterfoil.model.protocol.verbs import Filtered
from counterfoil.model.states import GONE, State
from counterfoil.model.values import MASK, canonical, masked, moment, to_the_minute

CLOCKS_DIFFER_BY = 300.0
NAME_CHARS = 80

_PIECES = re.compile(r"[^\W_]+")


def _word(kind: str, text: str = "") -> int:
    spelled = f"{kind}:{text}".encode(errors="replace")
    return int.from_bytes(hashlib.sha256(spelled).digest()[:8], signed=True)


_ANY = _word("any")
_RECALLABLE = _word("recallable")


def words_of(op: Op, tenant: str | None, intent: str) -> set[int]:
    if not op.is_shown:
        return set()
    asked, money = op.amendment.asked, op.terms.amount
    arguments = [[each.shown, each.normalized_from] for each in (op.terms, asked) if each]
    values = [arguments, op.outcome.reference, [*op.outcome.seen]]
    texts = [op.id, op.binding.key or "", *leaves(masked(values, op.terms.secrets))]
    named = {"agent": op.agent, "tool": op.name, "state": op.state.value}
    is_recallable = op.role in ("step", "confirm") and not op.is_read and op.state not in GONE
    return {
        _ANY,
        *[_RECALLABLE] * is_recallable,
        # It comes to show that state without changing itself.
        *[_word("state", name_key(State.COMPENSATED))] * bool(op.binding.replays),
        *([_word("tenant", tenant)] if tenant else []),
        *(_word(kind, name_key(text)) for kind, text in named.items()),
        *(_label(*each) for each in op.labels.items()),
        *(_word("text", name_key(each)) for each in texts if each and MASK not in each),
        *(_word("intent", each) for text in (intent, *_names_in(op)) for each in _pieces(text)),
        *(_word("amount", each) for each in (amounts.buckets_of(money.value) if money else ())),
    }


class Search(NamedTuple):
    ways: list[frozenset[int]]
    """An operation matches if it has every word of any one of these."""
    since: float
    until: float
    text: str = ""
    state: str = ""
    filters: str = ""
    """In words. Empty if it has none."""
    amount: amounts.Range | None = None
    in_names: bool = False

    @property
    def ways_in_index(self) -> list[frozenset[int]]:
        """A text narrows it down enough, and its ways needn't be multiplied."""
        if self.amount is None or self.text:
            return self.ways
        return [(self.ways[0] - {_ANY}) | {_word("amount", each)} for each in self.amount.buckets()]

    def matches(self, f: Facts, op: Op) -> bool:
        """The index only narrows it down: it may lag, and it doesn't know the order of an intent's words."""
        if self.state and self.state != name_key(series.shown_state(f, op)):
            return False
        if self.amount and not self.amount.has(op.terms.price["amount"]):
            return False
        words = words_of(op, f.tx.tenant, f.tx.intent)
        by_value, *by_intent = (each <= words for each in self.ways)
        phrases = (f.tx.intent, *(_names_in(op) if self.in_names else ()))
        in_order = any(
            f" {' '.join(_pieces(self.text))} " in f" {' '.join(_pieces(each))} " for each in phrases
        )
        return self.since <= op.requested_at < self.until and (by_value or (any(by_intent) and in_order))


def search_for(r: Filtered[Any], tenant: str | None, now: float, *, to_recall: bool = False) -> Search:
    named = {"text": r.text, "agent": r.of_agent, "tool": r.tool, "state": r.state}
    given = {name: name_key(value) for name, value in named.items() if value is not None}
    if empty := next(
        (name for name, value in (*given.items(), ("labels", r.with_labels)) if value in ("", {})), None
    ):
        # As from a variable that wasn't set. Left out, it would match far more than was meant.
        raise Refused("invalid_args", f"{empty!r} is empty.", "Give a value, or leave it out.", field=empty)
    if given.get("state", State.COMMITTED).upper() not in [*State]:
        remedy = f"Use one of: {', '.join(State)}."
        raise Refused("invalid_args", f"There is no state {r.state!r}.", remedy, field="state")
    times = {"since": r.since, "until": r.until}
    at = {name: resolved(name, value, now) for name, value in times.items() if value is not None}
    since, until = at.get("since", 0.0), at.get("until", math.inf)
    if since > now + CLOCKS_DIFFER_BY:
        message = f"'since' is in the future: it is now {to_the_minute(now)}."
        raise Refused(
            "invalid_args", message, "Give a local time its zone, as in 14:00+02:00.", field="since"
        )
    if since >= until:
        remedy = "Give `since` the earlier time, as in since=2h, until=1h."
        raise Refused("invalid_args", "'until' isn't after 'since'.", remedy, field="until")

    said = [f"{name} {value!r}" for name, value in named.items() if value is not None]
    said += [f"label {f'{name}={value}'!r}" for name, value in (r.with_labels or {}).items()]
    said += [f"{name} {moment(value):%Y-%m-%d %H:%M:%S} UTC" for name, value in at.items()]
    amount = amounts.range_between(r.min_amount, r.max_amount)
    bounds = {"at least": r.min_amount, "at most": r.max_amount}
    said += [f"amount {name} {value.strip()}" for name, value in bounds.items() if value is not None]

    if to_recall and not said:
        remedy = "Say what to recall: by agent, labels, tool, text, state, amount, since or until."
        raise Refused("invalid_args", "A recall needs a filter, or it would undo everything.", remedy)

    text = given.pop("text", "")
    words = {_word(*each) for each in given.items()}
    words |= {_label(*each) for each in (r.with_labels or {}).items()}
    words |= {*([_word("tenant", tenant)] if tenant else []), *[_RECALLABLE] * to_recall}
    ways = [words | {_word("text", text)} if text else words or {_ANY}]
    if pieces := _pieces(text):
        ways.append(words | {_word("intent", each) for each in pieces})
    return Search(
        [*map(frozenset, ways)],
        since,
        until,
        text,
        given.get("state", ""),
        ", ".join(said),
        amount,
        bool(r.in_names),
    )


def _names_in(op: Op) -> list[str]:
    """Short values of several words. They are indexed as an intent is."""
    values = leaves(masked([op.terms.shown, op.terms.normalized_from], op.terms.secrets))
    return [each for each in values if len(each) <= NAME_CHARS and " " in each.strip() and MASK not in each]


def _label(name: str, value: str) -> int:
    return _word("label", f"{name_key(name)}={name_key(value)}")


def _pieces(text: str) -> list[str]:
    return _PIECES.findall(name_key(text))


def leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    elif isinstance(value, str):
        yield value
    elif value is not None:
        yield from (str(value), str(canonical(value)))
