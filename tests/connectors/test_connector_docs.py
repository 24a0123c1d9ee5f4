"""Runs the examples of docs/connectors.md."""

import asyncio
import json
import runpy
import sys

import pytest

from counterfoil.connectors.conformance import check
from tests.connectors.calls import call, run_plan, sent
from tests.connectors.documents import Documents
from tests.connectors.rigs import save_examples, tools_of


@pytest.fixture
def load(tmp_path, monkeypatch):
    if not (tmp_path / "worker.py").exists():
        save_examples(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def load(name, env):
        for variable, value in env.items():
            monkeypatch.setenv(variable, value)
        return runpy.run_path(str(tmp_path / name))

    yield load
    if books := sys.modules.pop("books", None):
        books.database.engine.dispose()


def test_documented_plan_charges_posts_and_mails_and_can_be_undone(example, load):
    plan = json.loads((example.folder / "plan.json").read_text())
    pay, book, _ = run_plan(tools_of(example.folder / "worker.py", example.env), plan)
    assert example.payments() == [(5000, "succeeded", [])]
    assert example.entries() == [("cash", 5000), ("revenue", -5000)]
    assert [message["To"] for message in example.mailbox.messages] == ["ada@example.com"]
    assert book.op.args.source == pay.op.reference

    book.undo().send()
    pay.undo().send()
    assert example.entries()[2:] == [("cash", -5000), ("revenue", 5000)]
    assert example.payments() == [(5000, "succeeded", [5000])]


def test_documented_conformance_test_passes(example, load):
    asyncio.run(load("test_books.py", example.env)["test_posting_keeps_its_contract"]())
    assert sorted(cents for _, cents in example.entries()) == [-100, -100, 100, 100]


def test_documented_rest_tool_sends_finds_and_undoes(scripted, load):
    step = sent(
        load("seats.py", {"SEATS_URL": scripted.url, "SEATS_TOKEN": "t"})["add_seat"], team="a", user="b"
    )
    scripted.answer(200, [{"id": "made"}])
    assert step.lookup() == [step.op.result]
    step.undo().send()
    assert [f"{request.method} {request.target}" for request in scripted.requests] == [
        "POST /teams/a/seats",
        f"GET /teams/a/seats?request_key={step.op.key}",
        "DELETE /teams/a/seats/made",
    ]


def test_documented_setter_sets_and_restores(load):
    with Documents({"/accounts/acme": {"plan": "free", "owner": "ada"}}) as server:
        set_plan = load("accounts.py", {"ACCOUNTS_URL": server.url})["set_plan"]
        args = {"account": "acme", "plan": "pro"}
        assert asyncio.run(check(set_plan, args, records=lambda: server.writes))
    assert server.writes == [{"plan": "pro", "owner": "ada"}, {"plan": "free", "owner": "ada"}]


def test_documented_repeatable_tool_tells_its_effects_apart(load):
    with Documents({"/accounts/acme/credits": []}) as server:
        add_credit = load("accounts.py", {"ACCOUNTS_URL": server.url})["add_credit"]
        args = {"account": "acme", "cents": 5}
        assert asyncio.run(check(add_credit, args, records=lambda: server.writes))
    assert [each["credit_id"] for each in server.documents["/accounts/acme/credits"]] == ["c1", "c2"]


def test_documented_hand_written_tool_sorts_its_outcomes(scripted, load):
    step = call(load("pager.py", {"PAGER_URL": scripted.url})["page"], incident="1")
    for status in (429, 500, 200):
        scripted.answer(status, {})
    assert [step.outcome() for _ in range(3)] == ["NotExecuted", "unknown", "executed"]


def test_documented_bucket_writes_under_its_prefix(s3_rig, load):
    put, *_ = load("reports.py", s3_rig.env)["tools"]
    assert ("reports/june.csv", sent(put, path="june.csv", content="a,b").op.reference) in s3_rig.records()
