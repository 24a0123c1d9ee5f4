"""A recall undoes what its preview showed, each effect once, and nothing else."""

import itertools
import json
import sqlite3

import pytest

import counterfoil as cf
from counterfoil.ledger.shared import Shared
from counterfoil.model import limits, signing
from counterfoil.views.export import verified
from tests.support.backend import of
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, Slow
from tests.support.world import DAY, DECLINED, HOUR, hold, plan, refused, result_of, step, tool, usd


def refs(listed):
    return [each.args["ref"] for each in listed]


def standing(w):
    writes = (each for each in w.provider.records if "ref" in each and each["kind"] != "quote")
    return [each["ref"] for each in writes if each["id"] in w.provider.live]


def undone(w):
    by_id = {each["id"]: each.get("ref") for each in w.provider.records}
    return [by_id[each["of"]] for each in w.provider.records if "of" in each]


def credit(w, *names, client=None, **args):
    for ref in names:
        w.advance(1)
        (client or w.client).call("credit", {"ref": ref, **args}, intent=ref)


def recall(w, preview=None, wait=DAY, **filters):
    preview = preview or w.client.preview_recall(**filters or {"tool": "credit"})
    return w.client.recall(preview, by="dana").result(wait)


@pytest.fixture
def w(world):
    credits = tool("credit", amount=usd, undo={"residue": "The statement shows both"})
    return world(
        credits,
        tool("move"),
        tool("email", "irreversible"),
        tool("quote", "read_only"),
        hold("card"),
        policy=cf.Policy(standing=[cf.Standing(by="cfo", tools="credit")]),
    )


def test_it_undoes_one_prompts_work_newest_first_in_one_workflow_and_leaves_the_rest(w):
    bad = w.client.acting_as("bot", labels={"prompt": "v42"})
    credit(w, "good", client=w.client.acting_as("bot", labels={"prompt": "v41"}))
    credit(w, "a", "b", client=bad, cents=250)
    bad.submit(plan("quote", step("credit", "c"), step("move", "address"))).result()
    preview = w.client.preview_recall(labels={"prompt": "v42"}, tool="credit")
    assert (refs(preview.undo), preview.cannot, preview.unsent) == (["c", "b", "a"], [], [])
    assert (preview.totals, preview.residue) == ({"USD": 6}, ["The statement shows both"])
    assert undone(w) == []

    runs = dict(w._cluster.runs)
    report = recall(w, preview)
    assert (undone(w), standing(w)) == (["c", "b", "a"], ["good", "address"])
    assert (report.status, refs(report.undone), report.failed) == ("completed", ["c", "b", "a"], [])
    assert (report.totals, report.residue, report.finished) == (preview.totals, preview.residue, 3)
    assert all(each.checked for each in report.undone)
    assert w._cluster.runs == runs
    assert [w.report(each).status for each in ("a", "it")] == ["compensated", "closed"]
    assert "RECALLED by" in str(w.report("a").receipts[0])
    assert [each.id for each in w.client.recalls().recalls] == [preview.id]


def test_steps_that_took_a_recalled_result_are_in_the_preview_and_go_first(w):
    taking = step("move", "taker", id="taker", link=result_of("quote.id"))
    mail = step("email", "mail", link=result_of("credit.id"))
    w.run(plan("credit", step("quote", link=result_of("credit.id")), taking, step("move", "later"), mail))
    w.approve()
    preview = w.client.preview_recall(tool="credit")
    assert (refs(preview.undo), refs(preview.cannot)) == (["taker", "1"], ["mail"])
    assert "rests on the step 'credit'" in preview.undo[0].reason
    report = recall(w, preview)
    assert (undone(w), standing(w), refs(report.cannot)) == (["taker", "1"], ["later", "mail"], ["mail"])


def test_one_failure_opens_a_case_and_stops_only_what_depends_on_it(w):
    credit(w, "unrelated", "named")
    w.advance(1)
    w.run(
        plan(
            step("credit", "before", id="x"),
            step("credit", "source"),
            step("move", link=result_of("credit.id")),
        )
    )
    w.advance(1)
    w.client.call("move", {"ref": "naming", "link": "credit-2"}, intent="copied by the model")
    w.provider.always("undo_move", DECLINED)
    report = recall(w, agent="agent")
    assert (report.status, undone(w)) == ("incomplete", ["before", "unrelated"])
    assert {each.args["ref"]: bool(each.case) for each in report.failed} == {
        "naming": True, "1": True, "source": False, "named": False
    }  # fmt: skip
    w.provider.always("undo_move", None)
    w.resolve("retry")
    assert refs(recall(w, text="it").undone) == ["source"]


def test_it_withdraws_what_a_halted_agent_had_queued(w):
    w.client.pause("credit", by="dana")
    w.start(plan("credit"))
    w.client.halt("agent", by="dana")
    w.client.resume("credit", by="dana")
    preview = w.client.preview_recall(agent="agent")
    assert (refs(preview.unsent), refs(recall(w, preview).withdrawn)) == (["1"], ["1"])
    assert w.client.release("agent", by="dana").count == 0
    assert (w.settle("it").status, w.provider.requests) == ("rejected", [])


def test_an_open_transaction_stays_open_and_its_agent_must_learn_of_it_before_committing(w):
    tx = w.client.begin("it")
    for name in ("credit", "move"):
        tx.call(name, {"ref": name})
    assert refs(recall(w).undone) == ["credit"]
    for despite in (None, []):
        with refused("conflict", "recalled by dana"):
            tx.commit(despite=despite)
    assert "(recalled by" in str(tx.report())
    assert (tx.commit().status, standing(w)) == ("committed", ["move"])


def test_an_agent_that_runs_again_from_the_top_is_told_of_the_recall_before_it_can_repeat_the_call(w):
    tx = w.client.begin("it")
    tx.call("credit", {"ref": "1"})
    recall(w)
    assert (tx.call("credit", {"ref": "1"}).recalled_by, standing(w)) == ("dana", [])
    assert (tx.call("credit", {"ref": "1"}).recalled_by, standing(w)) == (None, ["1"])


def test_a_running_plan_goes_no_further_and_the_preview_says_so(world):
    w = world(tool("credit"), tool("move"), hold("card"), tool("ship", gate="step"))
    w.run(plan(step("move", "address"), step("card", "hold"), "credit", step("ship", "parcel")))
    preview = w.client.preview_recall(tool="credit")
    assert (refs(preview.undo), refs(preview.unsent)) == (["1", "hold"], ["parcel"])
    assert refs(recall(w, preview).withdrawn) == ["parcel"]
    report = w.settle("it")
    assert (report.status, report.gates, standing(w)) == ("closed", [], ["address"])
    with refused("prohibited", "stopped by a recall"):
        w.client.cancel("it")


def test_a_batch_goes_on_without_a_recalled_step(world):
    w = world(tool("credit"), tool("ship", gate="step"))
    steps = [step("credit", ref, id=ref) | {"optional": True} for ref in "ab"]
    w.run(plan(*steps, step("ship", "parcel")))
    assert refs(recall(w, text="a").undone) == ["a"]
    assert (w.approve().status, standing(w)) == ("committed", ["b", "parcel"])


@pytest.mark.parametrize(
    ("act", "ending", "history"),
    [(LOST_RESPONSE, "undone", ["credit", "undo_credit"]), (LOST_REQUEST, "skipped", [])],
    ids=["it happened", "it didn't"],
)
def test_it_waits_for_an_unknown_outcome_and_holds_nothing_else_up(w, act, ending, history):
    w.client.call("move", {"ref": "older"}, intent="older")
    w.advance(1)
    w.provider.next("credit", act)
    w.provider.lookups_work = False
    w.start(plan("credit"))
    handle = w.client.recall(w.client.preview_recall(agent="agent"), by="dana")
    so_far = handle.result(120)
    assert (so_far.status, refs(so_far.pending), undone(w)) == ("running", ["1"], ["older"])
    assert "isn't known" in so_far.pending[0].reason
    w.provider.lookups_work = True
    assert "1" in refs(getattr(handle.result(DAY), ending))
    assert [each for each in w.provider.history if "credit" in each] == history
    assert len(w.provider.asked("credit")) == 1


def test_what_has_changed_since_the_preview_is_left(w):
    credit(w, "reversed", "relied on", "same")
    w.run(plan(step("email", "gated"), intent="gated"))
    preview = w.client.preview_recall(agent="agent")
    w.approve("gated")
    w.client.evidence(reference="credit-1", outcome="reversed")
    w.client.acting_as("other").call("credit", {"ref": "relied on"}, intent="again")
    credit(w, "new")
    report = recall(w, preview)
    assert (undone(w), sorted(refs(report.failed))) == (["same"], ["gated", "relied on", "reversed"])
    assert all("changed since the preview" in each.reason for each in report.failed)


def test_a_hold_that_was_confirmed_since_is_not_refunded_unseen(w):
    tx = w.client.begin("it")
    tx.call("card", {"ref": "1"})
    preview = w.client.preview_recall(tool="card")
    tx.commit()
    assert (refs(recall(w, preview).failed), w.provider.history) == (["1"], ["card", "capture_card"])
    assert [each.compensation for each in recall(w, text="capture_card-1").undone] == ["undo_capture_card"]


def test_a_recalled_hold_that_was_in_flight_is_released_and_never_confirmed(w):
    w.provider.next("card", Slow(20))
    tx = w.client.begin("it")
    tx.call("card", {"ref": "1"}, wait=1)
    handle = w.client.recall(w.client.preview_recall(tool="card"), by="dana")
    w.advance(1)
    with refused("conflict", "recalled by dana"):
        tx.commit(wait=0)
    tx.commit(wait=0, despite="card-1")
    assert (refs(handle.result(DAY).undone), w.provider.history) == (["1"], ["card", "undo_card"])
    assert w.settle("it").status == "committed"


@pytest.mark.parametrize("asked", ["before the preview", "after it"])
def test_no_irreversible_call_is_sent_on_the_ground_of_a_recalled_one(w, asked):
    tx = w.client.begin("it")
    tx.call("card", {"ref": "hold"})
    early = w.client.preview_recall(tool="card")
    tx.call("email", {"ref": "shipped"}, stop_at_gate=True)
    if asked == "after it":
        assert "email, which can't be undone" in recall(w, early).failed[0].reason
        assert w.provider.history == ["card"]
    else:
        assert refs(recall(w, tool="card").withdrawn) == ["shipped"]
        assert (tx.report().gates, w.provider.history) == ([], ["card", "undo_card"])


def test_a_hold_in_flight_goes_with_the_plan_that_can_no_longer_confirm_it(w):
    w.provider.next("card", Slow(20))
    w.start(plan("credit", step("card", "hold"), step("move", "unsent")))
    assert (sorted(refs(recall(w).undone)), standing(w)) == (["1", "hold"], [])


def test_a_recall_sends_nothing_again_not_even_under_its_key(world):
    w = world(tool("credit", lookup=None, dedupes_for=cf.FOREVER))
    w.provider.next("credit", Slow(5, LOST_REQUEST))
    w.start(plan("credit"))
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    assert handle.result(HOUR).pending[0].case == w.case().id
    w.resolve("not_executed")
    assert (refs(handle.result(HOUR).skipped), len(w.provider.requests)) == (["1"], 1)


def test_the_confirm_of_a_recalled_hold_is_not_sent_again(world):
    card = tool("card")

    @card.confirm(dedupes_for=cf.FOREVER)
    async def capture(op):
        return await op.deps.send("capture", op.key)

    capture.lookup(visible_within=60)(lambda op: op.deps.find("capture", op.key))
    w = world(card)
    w.provider.next("capture", Slow(5, LOST_REQUEST))
    w.start(plan(step("card") | {"optional": True}))
    assert (refs(recall(w, tool="card").undone), w.provider.history) == (["1"], ["card", "undo_card"])


def test_an_alternate_that_took_over_is_not_passed_off_as_nothing(w):
    w.provider.next("credit", Slow(5, DECLINED))
    w.start(plan(step("credit", otherwise=[step("move", "instead")])))
    preview = w.client.preview_recall(tool="credit")
    w.settle("it")
    assert "move has taken its place" in recall(w, preview).failed[0].reason


def test_two_recalls_that_overlap_undo_each_effect_once(w):
    credit(w, *"abcdef")
    w.provider.always("undo_credit", Slow(2))
    previews = [w.client.preview_recall(tool="credit", since=each) for each in (HOUR, 3.5)]
    reports = [each.result(DAY) for each in [w.client.recall(each, by="dana") for each in previews]]
    assert (sorted(undone(w)), len(w.provider.asked("undo_credit"))) == ([*"abcdef"], 6)
    assert sorted(refs(reports[0].undone + reports[1].undone)) == [*"abcdef"]
    assert [(each.status, len(each.undone + each.skipped)) for each in reports] == [
        ("completed", 6),
        ("completed", 4),
    ]


def test_the_handle_that_submitted_it_tells_of_the_recall(w):
    asked, never_asked = (w.client.submit(plan(step("credit", each), intent=each)) for each in "ab")
    assert asked.result().status == "committed"
    w.advance(2)
    recall(w)
    assert (asked.result().status, never_asked.result().status) == ("compensated", "compensated")


def test_asking_again_joins_the_recall_and_another_person_is_told_of_it(w):
    credit(w, "a")
    preview = w.client.preview_recall(tool="credit")
    assert recall(w, preview) == recall(w, preview.id) == w.client.get_recall(preview.id).report()
    with refused("conflict", "dana has started"):
        w.client.recall(preview, by="fay")
    assert undone(w) == ["a"]


def test_it_outlives_its_worker_and_its_workflow(w):
    credit(w, *"abcd")
    w.provider.always("undo_credit", Slow(3))
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    w.advance(4)
    for run in w._cluster.recall_runs.values():
        run.task.cancel()
    w.replace_worker()
    assert (len(handle.result(DAY).undone), sorted(undone(w))) == (4, [*"abcd"])


def test_a_transactions_workflow_that_wakes_during_a_recalls_send_causes_no_second(w):
    credit(w, "a")
    w.provider.always("undo_credit", Slow(3))
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    w.advance(1)
    again = w.client.call("credit", {"ref": "a"}, intent="a")
    assert (again.current_state, handle.result().status, undone(w)) == ("COMPENSATED", "completed", ["a"])


def test_a_cancelled_recall_finishes_what_it_began_and_leaves_the_rest_as_it_was(w):
    credit(w, *"abc")
    w.advance(1)
    w.provider.next("credit", Slow(20))
    w.client.begin("open").call("credit", {"ref": "slow"}, wait=0)
    w.advance(1)
    w.provider.always("undo_credit", Slow(3))
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    w.advance(1)
    with refused("not_allowed"):
        handle.cancel(by="Agent")
    assert handle.cancel(by="fay").status == "cancelling"
    report = handle.result(DAY)
    assert (report.status, refs(report.undone), refs(report.pending)) == (
        "cancelled",
        ["c"],
        ["slow", "b", "a"],
    )
    assert w.client.get("open").commit(60).receipts[0].recalled_by is None
    assert standing(w) == ["a", "b", "slow"]


def test_a_cancel_lets_go_of_a_step_that_its_agent_has_begun_to_take_back(w):
    w.provider.next("credit", Slow(5))
    w.client.pause("undo_credit", by="dana")
    (tx := w.client.begin("open")).call("credit", {"ref": "a"}, wait=0)
    w.advance(1)
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    w.advance(60)
    assert tx.report().receipts[0].recalled_by == "dana"
    tx.undo("credit-1", wait=0)
    handle.cancel(by="fay")
    assert (refs(handle.result(60).pending), tx.report().receipts[0].recalled_by) == (["a"], None)


def test_a_paused_compensation_is_not_begun(w):
    credit(w, "a")
    w.client.pause("undo_credit", by="dana")
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    assert "paused by dana" in handle.result(HOUR).pending[0].reason
    assert w.report("a").status == "committed"
    w.client.resume("undo_credit", by="dana")
    assert refs(handle.result(HOUR).undone) == ["a"]


def test_a_lock_is_waited_for_but_not_for_ever(world):
    w = world(tool("credit", locks=lambda args: [args.memo]), tool("move", locks=lambda args: [args.memo]))
    for name in ("soon", "never"):
        credit(w, name, memo=name)
        w.client.begin(f"holds {name}").call("move", {"ref": name, "memo": name})
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    w.advance(10)
    w.client.get("holds soon").commit()
    report = handle.result(HOUR)
    assert (refs(report.undone), undone(w)) == (["soon"], ["soon"])
    assert "'holds never' holds the lock" in report.failed[0].reason


def test_a_lock_is_waited_for_calmly_just_after_another_workflow_was_woken(world):
    locking = {"locks": lambda args: ["stock"]}
    w = world(tool("credit", **locking), tool("move", **locking), tool("mail", "irreversible"))
    credit(w, "a")
    w.client.acting_as("other").begin("holder").call("move", {"ref": "1"})
    w.advance(1)
    w.client.begin("gated").call("mail", {"ref": "1"}, wait=1)
    report = w.client.recall(w.client.preview_recall(agent="agent"), by="dana").result(HOUR)
    assert (len(report.withdrawn), undone(w)) == (1, [])
    assert "'holder' holds the lock" in report.failed[0].reason


def test_a_lock_that_its_own_slow_undo_holds_fails_no_other(world):
    w = world(tool("credit", locks=lambda args: ["account"]))
    credit(w, *"ab")
    w.provider.next("undo_credit", LOST_REQUEST)
    assert refs(recall(w).undone) == ["b", "a"]


def test_an_undo_that_the_provider_does_not_show_fails_with_a_case(w):
    credit(w, "a", "b")
    w.provider.next("undo_credit", None, Slow(2))
    handle = w.client.recall(w.client.preview_recall(tool="credit"), by="dana")
    w.advance(1)
    w.provider.records.pop()
    report = handle.result(DAY)
    assert (report.status, refs(report.undone), refs(report.failed)) == ("incomplete", ["a"], ["b"])
    assert report.failed[0].case == w.case("b").id
    assert w.report("b").receipts[0].account == "in_transit"
    w.resolve("retry", "b")
    assert "undone since" in handle.report().failed[0].reason
    assert standing(w) == []


def test_a_second_effect_that_the_check_finds_opens_a_case(w):
    credit(w, "a")
    w.provider.land("credit", w.key("credit"), ref="twin")
    (failed,) = recall(w).failed
    assert (failed.case, w.case("a").kind) == (w.case("a").id, "late_effect")


def test_what_could_not_be_checked_is_not_called_checked(world):
    w = world(tool("credit"), tool("move", undo={"lookup": None}))
    credit(w, "a")
    w.client.call("move", {"ref": "b"}, intent="b")
    w.provider.lookups_work = False
    reasons = {each.tool: (each.checked, each.reason) for each in recall(w, agent="agent").undone}
    assert reasons == {
        "credit": (False, "the lookup of undo_credit failed: ConnectionError: search is down"),
        "move": (False, "undo_move can't be looked up, so only its own answer says so"),
    }


def test_it_needs_the_roles_of_its_compensations_a_signature_and_someone_other_than_the_agent(world):
    keys = {name: signing.new_key() for name in ("dana", "fay", "agent")}
    people = [
        cf.Approver(name=name, keys=signing.public_key(key), roles=["finance"] * (name != "fay"))
        for name, key in keys.items()
    ]
    w = world(tool("credit", undo={"authority": "finance"}), policy=cf.Policy(approvers=people))
    credit(w, "a")
    preview = w.client.preview_recall(tool="credit")
    assert preview.roles == ["finance"]
    for by, key in (("dana", None), ("dana", keys["fay"]), ("fay", keys["fay"]), ("agent", keys["agent"])):
        with refused("not_allowed"):
            w.client.recall(preview, by=by, signing_key=key)
    assert w.client.recalls().recalls == []
    assert refs(w.client.recall(preview, by="dana", signing_key=keys["dana"]).result().undone) == ["a"]
    record = verified(
        json.dumps(w.client.export("a", signing_key=keys["dana"])).encode(), signing.public_key(keys["dana"])
    )
    assert [(each["subject"], bool(each["public_key"])) for each in record["decisions"]] == [
        (preview.id, True)
    ]


def test_a_tenant_recalls_and_sees_only_its_own(w):
    acme, globex = (w.client.acting_as("bot", each) for each in ("acme", "globex"))
    credit(w, "a", client=acme)
    credit(w, "g", client=globex)
    preview = acme.preview_recall(agent="bot")
    with refused("not_found"):
        globex.recall(preview, by="dana")
    acme.recall(preview, by="dana").result()
    assert (undone(w), globex.recalls().recalls) == (["a"], [])


def test_a_replay_undoes_nothing_of_anothers(w):
    credit(w, "a")
    w.client.acting_as("bot").call("credit", {"ref": "a"}, intent="again")
    assert "'again' asked for the same" in w.client.preview_recall(agent="agent").cannot[0].reason
    assert "only replayed" in w.client.preview_recall(agent="bot").cannot[0].reason
    preview = w.client.preview_recall(tool="credit")
    assert ([each.relied_on_by for each in preview.undo], preview.cannot) == ([["again"]], [])
    recall(w, preview)
    assert (
        w.client.preview_recall(agent="bot").cannot
        == w.client.find(agent="bot", state="committed").operations
        == []
    )
    (replay,) = w.client.find(agent="bot", state="compensated").operations
    assert replay.replays == preview.undo[0].operation_id


def test_an_unsent_step_that_turned_out_to_be_a_replay_is_no_failure(w):
    w.provider.next("move", Slow(5))
    w.start(plan("credit", "move", step("credit", id="again")))
    preview = w.client.preview_recall(tool="credit")
    w.settle("it")
    report = recall(w, preview)
    assert (report.status, len(report.undone), len(report.skipped)) == ("completed", 1, 1)


def test_a_recall_with_no_filter_too_large_empty_or_stale_is_refused(w, monkeypatch):
    credit(w, *"abc")
    for nothing in ({}, {"labels": {}}, {"agent": ""}):
        with refused("invalid_args"):
            w.client.preview_recall(**nothing)
    with refused("prohibited", "nothing to undo"):
        recall(w, agent="nobody")
    preview = w.client.preview_recall(tool="credit")
    monkeypatch.setattr(limits, "RECALL_OPERATIONS", 2)
    with refused("limit"):
        w.client.preview_recall(tool="credit")
    w.advance(DAY)
    with refused("conflict", "old"):
        recall(w, preview)
    w.advance(60)
    with refused("not_found"):
        recall(w, preview)
    assert undone(w) == []


def test_a_preview_whose_unit_is_run_again_loses_nothing(w, monkeypatch):
    w.run(
        plan(
            "credit",
            step("move", "taker", link=result_of("credit.id")),
            step("card", "hold", link=result_of("move.id")),
        )
    )
    replayers, calls = Shared.replayers, itertools.count()

    def failing_once(*args):
        if next(calls) == 2:
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise error
        return replayers(*args)

    whole = w.client.preview_recall(tool="credit")
    monkeypatch.setattr(Shared, "replayers", failing_once)
    again = w.client.preview_recall(tool="credit")
    assert (again.undo, again.unsent, next(calls) > 3) == (whole.undo, whole.unsent, True)


def test_a_preview_and_a_report_of_many_pages_are_whole(w, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 1500)
    credit(w, *"abcdefg")
    preview = w.client.preview_recall(tool="credit")
    report = recall(w, preview)
    assert refs(preview.undo) == refs(report.undone) == [*"gfedcba"]
    assert (report.totals, report.counts["undone"]) == ({"USD": 7}, 7)


def test_setters_are_set_back_through_a_chain_of_transactions(desk):
    d = desk()
    for name in ("pro", "team", "max"):
        d.set(name, name)
    preview = d.client.preview_recall(tool="set_plan")
    assert (len(preview.undo), preview.cannot) == (3, [])
    assert all(each.checked for each in recall(d, preview).undone)
    assert d.backend.writes[3:] == ["team", "pro", "free"]


@pytest.mark.parametrize("changed", ["before the preview", "after the preview", "by another agent"])
def test_a_setter_that_someone_has_changed_is_left_with_one_case(desk, changed):
    d = desk()
    d.set("pro", "first")
    d.set("team", "second")
    d.set("pro", "other account", account="b")
    d.advance(60)
    preview = d.client.preview_recall(agent="agent")
    if changed == "by another agent":
        d.client.acting_as("human").call("set_plan", {"account": "a", "plan": "theirs"}, intent="theirs")
    else:
        d.backend.plans["a"] = "theirs"
    if changed != "after the preview":
        preview = d.client.preview_recall(agent="agent")
        assert [each.intent for each in preview.cannot] == ["second", "first"]
    report = recall(d, preview)
    assert dict(d.backend.plans) == {"a": "theirs", "b": "free"}
    (case,) = d.client.inbox().cases
    assert (case.intent, report.failed[0].case, report.status) == ("second", case.id, "incomplete")
    assert d.set("next", "a later write goes on").current_state == "COMMITTED"


def test_repeats_that_only_their_order_tells_apart_are_undone_in_turn(desk):
    d, last = desk(), None
    for cents in (100, 200, 300):
        d.advance(10)
        last = d.refund(cents, f"{cents}", another=last).operation_id
    assert len(recall(d, tool="refund", since=15).undone) == 2
    assert d.backend.refunded == [100]


def test_two_such_repeats_of_one_open_transaction_are_both_undone(desk):
    d = desk()
    tx = d.client.begin("open")
    tx.call("refund", of(200), another=tx.call("refund", of(100)).operation_id)
    assert (len(recall(d, tool="refund").undone), d.backend.refunded) == (2, [])


def test_undo_of_only_one_step_leaves_those_after_it_and_names_any_that_took_its_result(w):
    w.run(
        plan("credit", step("move", "taker", link=result_of("credit.id")), step("move", "later", id="later"))
    )
    preview = w.client.preview_undo("it", step="credit", only=True)
    assert ([each.step for each in preview.compensations], preview.taken_by) == (["credit"], ["move"])
    with refused("invalid_args"):
        w.client.undo("it", by="dana", only=True)
    with refused("invalid_args"):
        w.client.undo("it", by="dana", only=True, preview=w.client.preview_undo("it", step="credit"))
    w.client.undo("it", by="dana", preview=preview).result()
    w.client.undo("it", by="dana", step="move", only=True).result()
    assert standing(w) == ["later"]
