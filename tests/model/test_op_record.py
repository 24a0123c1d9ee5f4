"""An operation is grouped by concern in memory, and stored flat, as every release has stored it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError

from counterfoil.model.op_record import Doubt, Op
from counterfoil.model.records import Terms
from tests.support.backend import Desk
from tests.support.type_checking import type_check
from tests.support.world import plan, tool

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("*/ledger.sqlite"))
BARE = {"id": "op", "seq": 1, "step": "pay", "tool": "pay", "agent": "bot", "created_at": 1.0, "terms": {}}
BARE["contract"] = {"name": "pay", "effect": "irreversible"}
# Every other field that a release has stored, and none at its default.
FULL = {
    **dict.fromkeys(
        ["reason", "request", "key", "replays", "gate", "approved_by", "denial", "token", "result_problem"],
        "text",
    ),
    **dict.fromkeys(
        ["given_by", "reference", "method", "failed", "parent", "undoing", "allowed_by", "case", "blocked"],
        "text",
    ),
    **dict.fromkeys(
        ["started", "superseded", "excused", "retried", "delayed", "doubted", "refused", "pending"], True
    ),
    **dict.fromkeys(["verified", "captured", "overdue"], True),
    **dict.fromkeys(["way", "generation", "attempt", "stalls", "deferrals", "looks", "rechecks"], 2),
    **dict.fromkeys(
        ["bound_at", "waiting_since", "not_before", "first_sent", "sent_at", "deadline", "resolve_by"], 2.5
    ),
    **dict.fromkeys(["look_at", "recheck_at", "confirmed_at"], 2.5),
    **dict.fromkeys(["state", "resume", "reported"], "COMMITTED"),
    **{name: ["text"] for name in ("after", "seen", "allowed_roles")},
    "role": "fix",
    "listed": "send",
    "sketch": {"final": False},
    "running": {"1": 2.5},
    "doubts": [1],
    "result": {"id": None},
    "target": {"reference": "a"},
    "strays": [{"reference": "b"}],
    "refusal": {"code": "busy", "message": "Busy.", "remedy": "Wait."},
    "evidence": [{"at": 2.5, "source": "lookup", "outcome": "absent"}],
    "held": [{"source": "evidence", "outcome": "reversed"}],
}


def stored_again(row):
    op = Op.from_row(json.dumps(row))
    assert op.unknown == {}
    return json.loads(op.to_row())


@pytest.mark.parametrize("ledger", RELEASED, ids=lambda file: file.parent.name)
def test_every_released_row_is_stored_again_as_it_was(ledger):
    with closing(sqlite3.connect(f"{ledger.as_uri()}?immutable=1", uri=True)) as db:
        rows = [json.loads(body) for (body,) in db.execute("SELECT body FROM counterfoil_operations")]
    assert len(rows) > 20
    assert [*map(stored_again, rows)] == rows


def test_every_field_keeps_its_stored_name():
    assert stored_again(BARE | FULL) == BARE | FULL


@pytest.mark.parametrize(
    ("flags", "progress", "excuse"),
    [
        ("", "waiting", None),
        ("started", "started", None),
        ("superseded", "skipped", None),
        ("started superseded", "superseded", None),
        ("started excused", "started", "accepted"),
        ("started excused retried", "started", "retried"),
    ],
)
def test_stored_flags_are_read_as_one_state(flags, progress, excuse):
    row = BARE | dict.fromkeys(flags.split(), True)
    place = Op.from_row(json.dumps(row)).place
    assert (place.progress, place.excuse, stored_again(row)) == (progress, excuse, row)


def test_a_worker_keeps_what_a_newer_one_stored(world):
    w = world(tool("wire", "irreversible"))
    w.run(plan("wire"))
    db = w._cluster.ledger.database.connection
    # `outcome` is also the name of one of an operation's parts.
    added = {
        "operations": ["$.from_the_future", "$.outcome", "$.terms.before", "$.contract.sets"],
        "transactions": ["$.from_the_future"],
        "gates": ["$.quorum"],
    }
    places = [(f"counterfoil_{table}", path) for table, paths in added.items() for path in paths]
    for table, path in places:
        db.execute(f"UPDATE {table} SET body = json_set(body, ?, 'kept')", [path])
    w.replace_worker()
    assert w.approve().status == "committed"
    for table, path in places:
        assert db.execute(f"SELECT json_extract(body, ?) FROM {table}", [path]).fetchall() == [("kept",)], (
            path
        )


def test_a_change_to_a_field_that_does_not_exist_is_an_error():
    with pytest.raises(ValidationError, match="doubt"):
        Doubt(doubt=())
    with pytest.raises(TypeError, match="Terms has no field 'finale'"):
        Terms().but(finale=False)


def test_the_type_checker_refuses_a_wrong_change_a_wrong_request_and_a_wrong_answer(tmp_path):
    lines = [
        "from counterfoil.core.facts import Facts",
        "from counterfoil.engine.requests.context import Context, handles",
        "from counterfoil.model.op_record import Doubt, Op",
        "from counterfoil.model.protocol.verbs import GetInbox, GetStats",
        "def change(f: Facts, op: Op) -> None:",
        "    f.put(op, Doubt(attempts=()))",
        "    op.but(doubt=())  # wrong",
        "    f.put(op, Doubt(atempts=()))  # wrong",
        "    f.put(op, Doubt(pending='yes'))  # wrong",
        "    GetInbox(limt=3)  # wrong",
        "@handles(GetStats)  # wrong",
        "async def stats(c: Context, r: GetStats) -> str:",
        "    return ''",
    ]
    (tmp_path / "change.py").write_text("\n".join(lines))
    said = type_check(tmp_path, "change.py")
    found = {int(each.split(":")[1]) for each in said.splitlines() if ": error:" in each}
    assert found == {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}, said


def test_a_row_that_a_released_worker_would_get_wrong_has_a_role_that_it_refuses():
    with Desk(lambda backend: [backend.setter(), backend.repeatable(), tool("wire", "irreversible")]) as d:
        d.set("pro", "a"), d.refund(5, "b"), d.run(plan("wire"))
        rows = d._cluster.ledger.database.connection.execute("SELECT body FROM counterfoil_operations")
        rows = {row["tool"]: row for row in (json.loads(body) for (body,) in rows)}
    assert {name: row.get("role") for name, row in rows.items()} == {
        "set_plan": "step.2",
        "refund": "step.2",
        "wire": None,
    }
    assert [*map(stored_again, rows.values())] == [*rows.values()]
