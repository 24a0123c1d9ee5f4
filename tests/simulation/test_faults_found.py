"""Each fault that a seed has shown, as the shortest story that shows it. Seeds change with the code."""

from unittest.mock import Mock

import pytest

import counterfoil as cf
from counterfoil.core.lifecycle import reconcile
from counterfoil.engine.requests import amendments
from counterfoil.model.protocol.verbs import Approve, Pause
from tests.support.backend import Desk


def plan(intent, *calls):
    steps = [{"id": f"s{n}", "tool": tool, "args": {"item": item}} for n, (tool, item) in enumerate(calls)]
    return {"intent": intent, "steps": steps}


def undoable(name, live, **options):
    """A tool with no keys and a lookup, whose provider's records are `live`."""

    @cf.tool(effect="compensatable", identity=["item"], name=name, **options)
    def tool(op, item: str):
        live.append({"id": f"{name}-{item}-{op.key[-4:]}-{op.attempt}", "key": op.key})
        return live[-1]

    @tool.compensation(residue=None, name=f"un{name}")
    def undo(op):
        live[:] = [each for each in live if each["id"] != op.undoes.reference]

    tool.lookup(visible_within=10)(lambda op: [each for each in live if each["key"] == op.key])
    return tool


def test_two_steps_of_one_plan_may_want_the_same_lock(cf_harness):
    live = []
    harness = cf_harness(cf.Runtime([undoable("reserve", live, locks=lambda args: ["stock"])]))
    assert harness.run(plan("first", ("reserve", "a"), ("reserve", "b"))).status == "committed"
    assert harness.run(plan("second", ("reserve", "c"))).status == "committed"
    assert len(live) == 3


def test_a_pause_that_is_delivered_again_does_not_undo_its_resume(cf_harness):
    live = []
    harness = cf_harness(cf.Runtime([undoable("reserve", live)]))
    sender = harness.async_client._sender
    pause = sender.message(Pause(tool="reserve", by="dana"))
    harness.wait(sender.transport.ask(pause))
    harness.client.resume("reserve", by="dana")
    harness.wait(sender.transport.ask(pause))
    harness.client.call("reserve", {"item": "a"}, intent="it")
    assert len(live) == 1


def test_a_refusal_of_an_unanswered_attempt_is_no_refusal_of_the_pending_one(cf_harness):
    @cf.tool(effect="idempotent", identity=["item"], dedupes_for=1, residue=None)
    def transfer(op, item: str):
        raise TimeoutError if op.attempt == 1 else cf.Pending("tr_2")

    transfer.lookup(visible_within=1)(lambda op: [])
    harness = cf_harness(cf.Runtime([transfer]))
    receipt = harness.client.call("transfer", {"item": "a"}, intent="it", wait=120)
    assert (receipt.attempts, receipt.observed_status) == (2, "pending")
    harness.client.evidence(receipt.key, outcome="rejected")
    assert harness.client.get("it").report().status == "reconciling"
    harness.client.evidence(reference="tr_2", outcome="rejected")
    assert harness.settle("it").status == "compensated"


def test_an_old_case_cannot_send_a_second_undo_while_the_first_is_unknown(cf_harness):
    undos = []

    @cf.tool(effect="compensatable", identity=["item"])
    def post(op, item: str):
        pass

    @post.compensation(residue=None, authority="finance")
    def unpost(op):
        undos.append(op.key)
        raise ConnectionError

    harness = cf_harness(cf.Runtime([post]))
    tx = harness.client.begin("it")
    tx.call("post", {"item": "a"})
    [authority] = tx.abort(wait=1).cases
    harness.client.resolve(authority.id, "compensate", by="dana")
    [unknown] = harness.settle("it").cases
    harness.client.resolve(unknown.id, "accept", by="dana")
    with pytest.raises(cf.Refused, match="decided already"):
        harness.client.resolve(authority.id, "compensate", by="dana")
    assert (harness.settle("it").status, len(undos)) == ("closed", 1)


def test_a_lookup_that_sees_only_an_earlier_refusal_does_not_reject_the_retry(cf_harness):
    sent_at = []

    @cf.tool(effect="idempotent", identity=["item"], dedupes_for=1, residue=None)
    def transfer(op, item: str):
        sent_at.append(harness.now)
        raise ConnectionError

    @transfer.lookup(visible_within=60)
    def find(op):
        if len(sent_at) == 1:
            return []
        if (harness.now - sent_at[1]).total_seconds() < 50:
            raise cf.Rejected("the first was refused")
        return [{"id": "tr_2"}]

    harness = cf_harness(cf.Runtime([transfer]))
    report = harness.run(plan("it", ("transfer", "a")))
    assert (report.status, report.receipts[0].provider_reference, len(sent_at)) == ("committed", "tr_2", 2)


def test_narrowing_a_transactions_tools_stops_a_step_that_has_not_left(cf_harness):
    live = []
    harness = cf_harness(cf.Runtime([undoable("reserve", live, gate="step"), undoable("post", live)]))
    gate = harness.client.begin("it").call("reserve", {"item": "a"}, wait=1).gate
    tx = harness.client.begin("it", tools=["post"])
    harness.advance(1)
    assert gate
    assert (tx.report().receipts[0].refusal.code, live) == ("not_allowed", [])


def test_a_second_look_that_runs_twice_does_not_use_up_a_later_one(cf_harness, monkeypatch):
    rechecked = reconcile.apply_second_look
    monkeypatch.setattr(
        reconcile, "apply_second_look", lambda f, op, found: rechecked(f, rechecked(f, op, found), found)
    )
    harness = cf_harness(cf.Runtime([undoable("reserve", [])]))
    harness.fail("reserve", "lose_request")
    harness.run(plan("it", ("reserve", "a")))
    harness.advance(3600)
    looks = [each.at for each in harness.client.get("it").journal() if each.kind == "second_look"]
    assert len({*looks}) == len(looks) == 3


def test_giving_up_on_second_looks_is_told(cf_harness, caplog):
    sent = []

    @cf.tool(effect="idempotent", identity=["item"], residue=None)
    def tag(op, item: str):
        sent.append(item)

    @tag.lookup(visible_within=10)
    def find(op):
        if sent:
            raise ConnectionError("down")
        return []

    harness = cf_harness(cf.Runtime([tag]))
    harness.fail("tag", "lose_request")
    assert harness.run(plan("it", ("tag", "a"))).status == "committed"
    harness.advance(30 * 86400)
    kinds = [each.kind for each in harness.client.get("it").journal()]
    assert kinds[-21:] == ["second_look"] * 20 + ["hook_failed"]
    assert "a late effect would now go unnoticed" in caplog.text


def test_narrowing_a_transactions_tools_stops_a_resend_under_its_key(cf_harness):
    live = []
    harness = cf_harness(cf.Runtime([undoable("reserve", live, dedupes_for=3600), undoable("post", live)]))
    harness.fail("reserve", "lose_request")
    harness.client.begin("it").call("reserve", {"item": "a"}, wait=0.1)
    tx = harness.client.begin("it", tools=["post"])
    harness.advance(600)
    assert (tx.report().receipts[0].current_state, live) == ("REJECTED", [])


def test_the_reading_that_checks_an_undo_may_come_again_after_an_erasure(monkeypatch):
    applied, seen = reconcile.apply_restored, []
    monkeypatch.setattr(reconcile, "apply_restored", lambda *args: seen.append(args) or applied(*args))
    with Desk() as d:
        d.set("pro", "it", account="ann@example.com")
        assert d.client.undo("it", by="dana").result(600).status == "compensated"
        assert d.client.erase("ann@example.com", by="dana").transactions == 1
        [(was, undo, reading)], engine = seen, d._cluster.engine
        d.wait(engine.record(engine.by_id(was.tx.id), lambda f: applied(f, f.ops[undo.id], reading)))
        assert d.report().status == "compensated"


@pytest.fixture
def amending(cf_harness):
    """A harness, what its provider holds, and a message that amends a call to an item which is held."""
    live = []
    gated = cf.Policy(rules=[cf.Rule(name="all", tools=["reserve"], role="buyer")])
    harness = cf_harness(cf.Runtime([undoable("reserve", live)], policy=gated))
    harness.client.begin("holder").call("reserve", {"item": "b"}, wait=1)
    gate = harness.client.begin("it").call("reserve", {"item": "a"}, wait=1).gate
    request = Approve(input={"gate": gate, "by": "dana", "args": {"item": "b"}})
    return harness, live, harness.async_client._sender.message(request)


def test_a_decision_that_was_refused_isnt_taken_when_it_is_delivered_again(amending):
    harness, live, message = amending
    deliver = harness.async_client._sender.transport.ask
    assert harness.wait(deliver(message))["refusal"]["code"] == "busy"
    harness.client.cancel("holder")
    harness.advance(60)
    assert "refused when it first came" in harness.wait(deliver(message))["refusal"]["message"]
    harness.advance(60)
    assert live == []
    assert "answer" in harness.wait(deliver(message | {"id": "anew"}))
    harness.advance(60)
    assert len(live) == 1


def test_a_decision_that_was_taken_isnt_refused_when_it_is_delivered_again(amending, monkeypatch):
    harness, _, message = amending
    deliver = harness.async_client._sender.transport.ask
    harness.client.cancel("holder")
    harness.advance(60)
    assert "answer" in harness.wait(deliver(message))
    monkeypatch.setattr(amendments, "work_out", Mock(side_effect=cf.Refused("busy", "Held.", "Wait.")))
    assert "The request was stored" in harness.wait(deliver(message))["unavailable"]
    assert all(each.kind != "ignored" for each in harness.client.get("it").journal())
