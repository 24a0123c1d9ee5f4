"""P7: what was asked for is done or refused, and what a provider said is kept."""

import asyncio
from contextlib import suppress
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import Field, SecretStr

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.core import decide
from counterfoil.core.lifecycle import outcomes
from counterfoil.engine import upgrades, upkeep
from tests.support.provider import LOST_REQUEST, Slow
from tests.support.world import DAY, DECLINED, HOUR, plan, refused, step, tool


def scope(w):
    return Toolbox(w.async_client, w.client.tools(), "chat-7", None, 20)


@pytest.mark.parametrize("identity", [["ref"], "transaction"])
def test_a_call_repeated_after_identity_for_is_new_in_an_open_transaction(world, identity):
    w = world(tool("ping", identity=identity, identity_for=60))
    tx, replayed = w.client.begin("it"), []
    for pause in (0, 30, 600, 30):
        w.advance(pause)
        replayed.append(tx.call("ping", {"ref": "1"}).replayed)
    assert (replayed, tx.commit().status) == ([False, True, False, True], "committed")
    w.advance(600)
    # Once it has ended, it only gives its receipts again.
    assert tx.call("ping", {"ref": "1"}).replayed
    assert w.provider.live == ["ping-1", "ping-2"]


@pytest.mark.parametrize("identity", [["ref"], "transaction"])
def test_a_call_repeated_after_identity_for_is_new_in_a_scope(world, identity):
    w = world(tool("ping", identity=identity, identity_for=60))
    box = scope(w)
    for day in range(1, 8):
        first, second = (w.wait(box.call(box.tools["ping"], {"ref": "1"})) for _ in range(2))
        assert (first.replayed, second.replayed, len(w.provider.live)) == (False, True, day)
        w.advance(DAY)
    assert w.client.undo(first.intent, by="dana").result().status == "compensated"


def test_a_plan_repeated_after_identity_for_does_only_what_has_lapsed(world):
    w = world(tool("ping", identity_for=60), tool("book"))
    for pause in (1, DAY, 1):
        w.settle(w.wait(scope(w).submit(plan("ping", "book"))).intent)
        w.advance(pause)
    assert w.provider.history == ["ping", "book", "ping"]


def test_a_frameworks_call_that_is_run_again_after_identity_for_is_still_that_call(world):
    w = world(tool("ping", identity_for=60))
    box = scope(w)
    calls = [
        ("a", 1, 1),
        ("joined", 1, DAY),
        ("joined", 1, 1),
        ("a", 1, 1),
        ("b", 2, DAY),
        ("a", 2, 1),
        ("b", 2, 1),
    ]
    for call_id, effects, pause in calls:
        w.wait(box.call(box.tools["ping"], {"ref": "1"}, call_id))
        assert len(w.provider.live) == effects
        w.advance(pause)


def test_calls_that_differ_only_in_a_secret_lapse_each_in_its_own_time(world):
    @cf.tool(effect="idempotent", identity="transaction", identity_for=60, dedupes_for=HOUR, residue=None)
    async def text(op, code: SecretStr):
        return await op.deps.send(code.get_secret_value(), op.key)

    w = world(text)
    box = scope(w)
    for code, pause in (("a", 55), ("b", 10), ("b", 60), ("b", 0)):
        w.wait(box.call(box.tools["text"], {"code": code}))
        w.advance(pause)
    assert w.provider.history == ["a", "b", "b"]


def test_an_answer_is_stored_even_if_a_rule_fails_on_it_and_the_harness_says_so_at_once(world):
    w = world(tool("charge", lookup=None), tool("book"))
    go_forward, began = decide.go_forward, w.now

    def faulty(f, agenda):
        if f.current("charge").outcome.result:
            raise ZeroDivisionError
        go_forward(f, agenda)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decide, "go_forward", faulty)
        with pytest.raises(ZeroDivisionError):
            w.run(plan("charge", "book"))
        assert (w.now - began).total_seconds() < 1
    w.advance(60)
    report = w.settle("it")
    assert (report.status, w.provider.history) == ("committed", ["charge", "book"])
    assert (report.receipts[0].provider_reference, report.receipts[0].attempts) == ("charge-1", 1)


def test_a_keyed_resend_waits_for_a_call_that_cannot_be_cancelled(world):
    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=60, timeout=3, residue=None)
    async def charge(op, ref: str):
        if op.attempt == 1:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(HOUR)
            await asyncio.sleep(120)
        # This provider has forgotten the key by now.
        return await op.deps.send("charge", op.key)

    w = world(charge)
    assert w.run(plan(step("charge"))).status == "committed"
    w.advance(HOUR)
    assert w.provider.history == ["charge"]


def test_a_keyed_resend_leaves_once_that_call_has_ended(world):
    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=HOUR, timeout=3, residue=None)
    async def charge(op, ref: str):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(HOUR * (op.attempt == 1))
        await asyncio.sleep(20 * (op.attempt == 1))
        return await op.deps.send("charge", op.key)

    w = world(charge)
    w.provider.next("charge", LOST_REQUEST)
    assert (w.run(plan(step("charge"))).status, w.provider.history) == ("committed", ["charge"])


@pytest.mark.parametrize(
    ("ending", "sends"), [("not yet", 0), ("told", 1), ("a week", 1), ("filed before", 0)]
)
def test_evidence_stands_in_for_a_send_only_if_it_was_filed_during_a_restore(world, ending, sends):
    w = world(tool("wire", "irreversible"), policy=cf.Policy(gate_expires=30 * DAY))
    w.wait(upgrades.hold_after_restore(w._cluster.engine))
    w.client.resume("wire", by="dana")
    key = w.run(plan("wire")).receipts[0].key
    if ending == "told":
        w.client.end_restore(by="dana")
    w.advance(8 * DAY if ending == "a week" else 1)
    w.client.evidence(key, outcome="executed", reference="wire-1")
    w.advance(8 * DAY if ending == "filed before" else 1)
    assert (w.approve().status, len(w.provider.requests)) == ("committed", sends)


def test_a_restore_that_never_was_cannot_be_ended(world):
    with refused("prohibited", "never been restored"):
        world(tool("wire")).client.end_restore(by="dana")


def failed_unseen(world):
    w = world(tool("book"), tool("charge"))
    w.provider.next("charge", DECLINED)
    w.client.pause("charge", by="dana")
    tx = w.client.begin("it")
    tx.call("book", {"ref": "1"})
    failed = tx.call("charge", {"ref": "1"}, wait=0).step
    w.client.resume("charge", by="dana")
    w.advance(60)
    return w, tx, failed


@pytest.mark.parametrize("polled", [False, True])
@pytest.mark.parametrize(
    ("named", "ending", "live"), [(True, "committed", ["book-1"]), (False, "compensated", [])]
)
def test_commit_despite_accepts_just_the_failures_that_it_names(world, polled, named, ending, live):
    w, tx, failed = failed_unseen(world)
    if polled:
        w.report()
    assert (tx.commit(despite=[failed] * named).status, w.provider.live) == (ending, live)


def test_commit_despite_needs_no_name_for_a_failure_that_was_made_good(world):
    w, tx, _ = failed_unseen(world)
    tx.call("charge", {"ref": "1"})
    assert (tx.commit(despite=[]).status, w.provider.live) == ("committed", ["book-1", "charge-1"])


def test_commit_despite_a_step_that_does_not_exist_leaves_the_transaction_open(world):
    w, tx, failed = failed_unseen(world)
    with refused("invalid_args", f"no step 'charge'.*{failed}"):
        tx.commit(despite=["charge"])
    assert (w.settle("it").status, w.provider.live) == ("open", ["book-1"])


@pytest.mark.parametrize("view", ["watch", "a person's"])
def test_watching_excuses_no_failure(world, view):
    w, tx, _ = failed_unseen(world)

    async def look():
        if view == "watch":
            return await anext((await w.async_client.get("it")).watch())
        return await (await w.async_client._for_person().get("it")).report()

    assert w.wait(look()).receipts[1].current_state == "REJECTED"
    assert (tx.commit().status, w.provider.live) == ("compensated", [])


def test_what_a_tool_raises_is_logged_with_its_traceback_and_no_secret(world, caplog):
    @cf.tool(effect="irreversible", identity=["ref"])
    def wire(op, ref: str, pin: SecretStr):
        raise KeyError(f"{pin.get_secret_value()}\x1b[2J")

    w = world(wire)
    w.run(plan(step("wire", pin="s3cret")))
    w.approve()
    (logged,) = [each.getMessage() for each in caplog.records if "Traceback" in each.getMessage()]
    assert logged.startswith("The tool wire raised, in step 'wire' of 'it'")
    assert (f'File "{__file__}"' in logged, "KeyError: '**********" in logged) == (True, True)
    assert "s3cret" not in caplog.text


def test_a_dry_run_does_not_call_a_read_that_is_paused(world):
    w = world(tool("search", "read_only"))
    w.client.pause("search", by="dana")
    (envelope,) = w.client.dry_run(plan("search")).envelopes
    assert (envelope.forecast, envelope.reason, w.provider.requests) == (
        "unknown",
        "search is paused by dana",
        [],
    )


def test_a_dry_run_calls_no_more_reads_than_their_budget_has_left(world):
    budget = cf.Budget(name="searches", tools=["search"], limit=2)
    w = world(tool("search", "read_only"), policy=cf.Policy(budgets=[budget]))
    w.run(plan("search", intent="earlier"))
    preview = w.client.dry_run(plan(*(step("search", each, id=each) for each in "abc")))
    assert [each.forecast for each in preview.envelopes] == ["read", "limit", "limit"]
    assert [each["ref"] for each in w.provider.requests] == ["1", "a"]


# A bound on what is read must come after whatever picks the rows.


def test_a_chargeback_finds_its_charge_among_many_tenants_with_the_same_reference(world):
    w = world(tool("charge"))
    w.provider.land = lambda *_, **__: {"id": "1001"}
    tenants = [w.client.acting_as("agent", f"shop-{number}") for number in range(55)]
    for each in tenants:
        each.call("charge", {"ref": "1"}, intent="it")
    assert tenants[-1].evidence(reference="1001", outcome="reversed").matched
    assert [(each.tenant, each.kind) for each in w.client.inbox().cases] == [("shop-54", "reversed")]


def test_second_looks_of_a_removed_tool_hold_up_no_other(world, monkeypatch):
    monkeypatch.setattr(upkeep, "RECHECKS_PER_SWEEP", 4)
    removed, kept = (tool(name, attempts=1, lookup=300) for name in ("removed", "kept"))
    w = world(removed, kept)
    for name, number in [*(("removed", str(n)) for n in range(4)), ("kept", "it")]:
        w.provider.next(name, LOST_REQUEST)
        w.start(plan(step(name, number), intent=number))
    assert w.settle("it").status == "compensated"
    w.replace_worker(kept)
    w.provider.land("kept", w.key("kept"))
    w.advance(HOUR)
    assert w.case().kind == "late_effect"


def test_a_late_effect_is_seen_behind_many_refused_tries_of_its_identity(world):
    w = world(tool("charge"))
    w.provider.always("charge", DECLINED)
    keys = [w.client.call("charge", {"ref": "1"}, intent=f"try-{number}").key for number in range(40)]
    w.provider.always("charge", None)
    w.client.evidence(keys[0], outcome="executed", reference=w.provider.land("charge", keys[0])["id"])
    with refused("busy", "try-0"):
        w.client.call("charge", {"ref": "1"}, intent="it")
    assert w.provider.live == ["charge-1"]


def test_a_replay_is_shown_as_undone_however_often_its_identity_was_used_since(world):
    w = world(tool("charge"))
    for intent in ("first", "it"):
        w.client.call("charge", {"ref": "1"}, intent=intent)
    w.client.undo("first", by="dana").result()
    w.provider.always("charge", DECLINED)
    for number in range(40):
        w.client.call("charge", {"ref": "1"}, intent=f"try-{number}")
    assert w.report().receipts[0].current_state == "COMPENSATED"


def test_repeats_of_evidence_crowd_out_no_reversal(world):
    w = world(tool("charge"), tool("wire", "irreversible"))
    w.provider.next("charge", Slow(20))
    w.start(plan("charge"))
    for number in range(outcomes.MOST_PUT_ASIDE):
        w.client.evidence(w.key("charge"), outcome="executed", reference="charge-1", source=f"relay-{number}")
    w.client.evidence(w.key("charge"), outcome="reversed")
    w.advance(60)
    assert w.case().kind == "reversed"


def test_notices_that_keep_failing_hold_up_no_other(world):
    told = []

    def notify(gate):
        if gate.step != "last":
            raise ConnectionError
        told.append(gate.step)

    w = world(tool("post", gate="step"), notify=notify)
    names = [*(f"s{n}" for n in range(decide.NOTICES_AT_ONCE)), "last"]
    w.start(plan(*(step("post", name, id=name, after=[]) for name in names)))
    w.advance(10)
    assert told == ["last"]


def test_a_call_that_was_taken_is_not_refused_when_it_is_delivered_again(world):
    charge, turns = tool("charge"), [{}, ConnectionError()]

    @charge.normalize
    def once(op):
        if not turns[0]:
            return turns.pop(0)
        raise turns[0]

    w = world(charge)
    tx = w.client.begin("it")
    first, second = (tx.call("charge", {"ref": "1"}, call_id="one") for _ in range(2))
    assert (second.operation_id, w.provider.live) == (first.operation_id, ["charge-1"])


def test_evidence_that_was_stored_is_not_said_to_be_refused(world, monkeypatch):
    w = world(tool("charge"))
    w.run(plan("charge"))
    with monkeypatch.context() as patch, pytest.raises(cf.Unavailable, match="stored, but not answered"):
        patch.setattr("counterfoil.engine.engine.apply_evidence", lambda *_: 1 / 0)
        w.client.evidence(w.key("charge"), outcome="reversed")
    w.advance(60)
    assert w.case().kind == "reversed"


def test_commit_despite_knows_a_retry_whose_defaults_are_made_afresh(world):
    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=HOUR, residue=None)
    async def charge(op, ref: str, trace: Annotated[str, Field(default_factory=lambda: uuid4().hex)]):
        return await op.deps.send("charge", op.key)

    w = world(charge)
    w.provider.next("charge", DECLINED)
    tx = w.client.begin("it")
    assert [tx.call("charge", {"ref": "1"}).current_state for _ in range(2)] == ["REJECTED", "COMMITTED"]
    assert tx.commit(despite=[]).status == "committed"


def test_evidence_filed_during_a_restore_stands_in_for_a_request_that_comes_after_it(world):
    before, w = world(tool("charge")), world(tool("charge"))
    before.run(plan("charge"))
    before.client.undo("it", by="dana").result()
    w.wait(upgrades.hold_after_restore(w._cluster.engine))
    for each in before.provider.records:
        w.client.evidence(each["key"], outcome="executed", result={"id": each["id"]})
        w.client.resume(each["kind"], by="dana")
    w.advance(1)
    w.client.end_restore(by="dana")
    w.advance(60 * DAY)
    assert w.run(plan("charge")).receipts[0].provider_reference == "charge-1"
    assert (w.client.undo("it", by="dana").result().status, w.provider.requests) == ("compensated", [])
