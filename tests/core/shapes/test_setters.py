"""A setter ends at the last value that was asked for, and never overwrites what it didn't write."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr, StringConstraints

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from tests.support.backend import LAG, of, steps, to
from tests.support.world import DAY, HOUR, refused

ABA = ["pro", "basic", "pro"]


def in_plan(d, plans, **more):
    return d.run(steps("set_plan", *map(to, plans), **more)).receipts


def in_parallel(d, plans):
    return in_plan(d, plans, after=[])


def in_transaction(d, plans, wait=600):
    tx = d.client.begin("it", expires=DAY)
    for plan in plans:
        tx.call("set_plan", to(plan), wait=wait)
    return tx.commit(HOUR).receipts


def without_waiting(d, plans):
    return in_transaction(d, plans, wait=0)


def in_intents(d, plans):
    return [d.set(plan, f"intent-{n}") for n, plan in enumerate(plans)]


def in_scope(d, plans):
    box = Toolbox(d.async_client, d.client.tools(), "ticket", None, 600)
    return [d.wait(box.call(box.tools["set_plan"], to(plan))) for plan in plans]


def in_plans_of_a_scope(d, plans):
    box = Toolbox(d.async_client, d.client.tools(), "ticket", None, 600)
    started = (d.wait(box.submit(steps("set_plan", to(plan)))) for plan in plans)
    return [d.settle(tx.intent).receipts[0] for tx in started]


WAYS = [in_plan, in_parallel, in_transaction, without_waiting, in_intents, in_scope, in_plans_of_a_scope]


@pytest.mark.parametrize("lag", [0, LAG - 1])
@pytest.mark.parametrize("fault", [None, "lose_response", "lose_request", "land_late"])
@pytest.mark.parametrize("way", WAYS)
def test_pro_basic_pro_ends_at_pro_with_each_written_once(desk, way, fault, lag):
    d = desk()
    d.backend.lag = lag
    if fault:
        d.fail("set_plan", fault, times=3, seconds=30.5 if fault == "land_late" else None)
    receipts = way(d, ABA)
    d.advance(DAY)
    assert d.backend.writes == ABA
    assert [(each.current_state, each.before) for each in receipts] == [
        ("COMMITTED", {"plan": plan}) for plan in ["free", "pro", "basic"]
    ]
    assert d.client.inbox().cases == []


@pytest.mark.parametrize("way", [each for each in WAYS if each is not without_waiting])
def test_the_same_value_again_is_a_replay(desk, way):
    d = desk()
    first, again = way(d, ["pro", "pro"])
    assert (d.backend.writes, first.replayed, again.replayed) == (["pro"], False, True)
    assert again.before == {"plan": "free"}


@pytest.mark.parametrize("way", [in_scope, in_plans_of_a_scope])
def test_the_same_value_after_an_outside_write_is_written_again_in_a_scope(desk, way):
    d = desk()
    way(d, ["pro"])
    d.backend.plans["a"] = "theirs"
    [again] = way(d, ["pro"])
    assert (d.backend.plans["a"], again.replayed, again.before) == ("pro", False, {"plan": "theirs"})


def test_the_same_value_after_an_outside_write_is_written_again_in_one_transaction(desk):
    d = desk()
    tx = d.client.begin("it")
    tx.call("set_plan", to("pro"))
    d.backend.plans["a"] = "theirs"
    assert not tx.call("set_plan", to("pro")).replayed
    assert (tx.commit().status, d.backend.plans["a"]) == ("committed", "pro")


def test_a_retry_of_an_unsettled_write_gets_its_receipt(desk):
    d = desk()
    d.fail("set_plan", "lose_response")
    tx = d.client.begin("it")
    first, again = (tx.call("set_plan", to("pro"), wait=1) for _ in range(2))
    assert (again.operation_id, again.current_state) == (first.operation_id, "DISPATCHED")
    assert (tx.commit(600).status, d.backend.writes) == ("committed", ["pro"])


def test_another_transaction_waits_for_the_resource_and_not_for_others(desk):
    d = desk()
    d.client.begin("it").call("set_plan", to("pro"))
    with refused("busy", "held by the transaction 'it'"):
        d.set("basic", "other")
    assert d.set("basic", "elsewhere", account="b").current_state == "COMMITTED"


def test_a_write_that_changes_nothing_is_waited_out_before_the_next(desk):
    d = desk()
    d.fail("set_plan", "land_late", seconds=33)
    in_transaction(d, ["free", "pro"])
    d.advance(HOUR)
    assert d.backend.writes == ["free", "pro"]


@pytest.mark.parametrize("fault", ["lose_request", "lose_response"])
def test_a_third_value_after_a_lost_answer_is_a_case_and_is_never_overwritten(desk, fault):
    d = desk()
    d.fail("set_plan", fault)
    d.set("pro", "it", wait=1)
    d.backend.plans["a"] = "theirs"
    d.advance(60)
    assert (d.case().kind, "theirs" in d.case().summary) == ("unknown", True)
    d.backend.plans["a"] = "free"
    d.advance(DAY)
    assert (d.report().status, d.backend.plans["a"]) == ("needs_review", "free")
    d.backend.plans["a"] = "theirs"
    [receipt] = d.resolve("not_executed").receipts
    assert (receipt.current_state, d.backend.plans["a"]) == ("REJECTED", "theirs")
    assert "someone else has written" in receipt.reason


def test_a_resend_under_its_key_does_not_overwrite_either(desk):
    d = desk(lambda backend: [backend.setter(dedupes_for=DAY)])
    d.fail("set_plan", "lose_request")
    d.set("pro", "it", wait=1)
    d.backend.plans["a"] = "theirs"
    d.advance(HOUR)
    assert (d.backend.writes, d.case().kind) == ([], "unknown")


@pytest.mark.parametrize("lag", [0, LAG - 1])
@pytest.mark.parametrize("fault", [None, "lose_response", "lose_request"])
def test_abort_puts_each_value_back_in_turn(desk, fault, lag):
    d = desk()
    d.backend.lag = lag
    tx = d.client.begin("it")
    for plan in ABA:
        tx.call("set_plan", to(plan))
    if fault:
        d.fail("undo_set_plan", fault, times=3)
    assert tx.abort(HOUR).status == "compensated"
    assert d.backend.writes == [*ABA, "basic", "pro", "free"]


def test_a_write_whose_answer_was_lost_is_undone(desk):
    d = desk()
    d.fail("set_plan", "lose_response")
    d.fail("refund", "decline")
    written = steps("set_plan", to("pro"))
    written["steps"].append({"id": "r", "tool": "refund", "args": of(5)})
    assert (d.run(written).status, d.backend.writes) == ("compensated", ["pro", "free"])


@pytest.mark.parametrize("later", [["basic"], ["basic", "pro"], "outside"])
def test_undoing_an_older_write_overwrites_no_newer_one_and_the_preview_says_so(desk, later):
    d = desk()
    d.set("pro", "it")
    if later == "outside":
        d.backend.plans["a"] = "theirs"
    else:
        in_intents(d, later)
    standing, preview = d.backend.plans["a"], d.client.preview_undo("it")
    assert (preview.compensations, "a case would open" in preview.cannot[0].reason) == ([], True)
    d.client.undo("it", by="dana", preview=preview)
    d.advance(60)
    assert (d.case().kind, d.backend.plans["a"]) == ("undo_failed", standing)
    assert d.set("gold", "meanwhile").current_state == "COMMITTED"
    assert (d.resolve("retry").status, d.backend.plans["a"]) == ("needs_review", "gold")


def test_writes_are_undone_newest_first_across_transactions(desk):
    d = desk()
    in_intents(d, ABA)
    for n in (2, 1, 0):
        assert d.client.preview_undo(f"intent-{n}").cannot == []
        assert d.client.undo(f"intent-{n}", by="dana").result(600).status == "compensated"
    assert d.backend.plans["a"] == "free"


def test_an_undo_is_refused_if_the_value_has_changed_since_its_preview(desk):
    d = desk()
    in_plan(d, ABA)
    preview = d.client.preview_undo("it")
    assert (len(preview.compensations), preview.cannot) == (3, [])
    d.backend.plans["a"] = "theirs"
    with refused("conflict", "has changed since the preview"):
        d.client.undo("it", by="dana", preview=preview)


def test_a_later_write_is_never_taken_for_a_late_effect(desk):
    d = desk(lambda backend: [backend.setter(attempts=1)])
    d.fail("set_plan", "lose_request")
    assert d.set("pro", "it").current_state == "REJECTED"
    d.set("pro", "later")
    d.advance(DAY)
    assert (d.client.inbox().cases, d.client.audit(since=2 * DAY).discrepancies) == ([], [])


def test_an_audit_compares_only_the_newest_write(desk):
    d = desk()
    in_intents(d, ABA)
    d.advance(60)
    found = d.client.audit()
    assert ([each.compared for each in found.coverage], found.discrepancies) == ([1], [])
    d.backend.plans["a"] = "theirs"
    assert d.client.audit().discrepancies == []
    d.backend.plans["a"] = "basic"
    assert [(each.kind, each.intent) for each in d.client.audit().discrepancies] == [("missing", "intent-2")]


def test_a_receipt_that_is_given_again_says_that_it_has_been_replaced(desk):
    d = desk()
    _, basic = in_intents(d, ["pro", "basic"])
    again = d.set("pro", "intent-0")
    assert (again.replaced_by, "NO LONGER SO" in str(again)) == (basic.operation_id, True)


def test_nothing_is_sent_if_the_value_before_cannot_be_read(desk):
    d = desk()
    d.backend.reads_fail = True
    receipt = d.set("pro", "it")
    assert (receipt.current_state, d.backend.writes, d.backend.reads) == ("REJECTED", [], 5)
    assert "reads are down" in receipt.reason


@pytest.mark.parametrize(
    ("returned", "says"),
    [
        ({"tier": "free"}, "has no 'plan'"),
        ({"plan": "free", "seats": 1}, "has 'seats', which is no argument"),
        ("free", "is a str"),
        (None, "is a NoneType"),
        ({"plan": object()}, "has a object, which is not JSON"),
    ],
)
def test_a_current_hook_that_returns_the_wrong_fields_is_named_with_its_remedy(desk, returned, says):
    def make(backend):
        made = backend.setter()
        made._hooks["current"] = lambda: returned
        return [made]

    d = desk(make)
    refusal = d.set("pro", "it").refusal
    assert (says in refusal.message, d.backend.writes) == (True, [])
    assert "must return a dict of plan, as they stand" in refusal.remedy


def test_a_replay_needs_no_approval_and_a_value_that_has_changed_does(desk):
    d = desk(lambda backend: [backend.setter(residue="The invoice shows both plans")])
    d.set("pro", "it", wait=1)
    d.approve()
    assert d.set("pro", "again").replayed
    d.backend.plans["a"] = "theirs"
    assert (d.set("pro", "third", wait=60).gate is not None, d.backend.writes) == (True, ["pro"])
    assert (d.approve("third").status, d.backend.plans["a"]) == ("committed", "pro")
    assert d.client.preview_undo("third").residue == ["The invoice shows both plans"]


def test_check_and_dry_run_tell_a_replay_from_a_write(desk):
    d = desk()
    d.set("pro", "first")
    written = steps("set_plan", *map(to, ABA))
    assert [each.forecast for each in d.client.check(written).envelopes] == ["replay", "send", "send"]
    assert [each.forecast for each in d.client.dry_run(written).envelopes] == ["replay", "send", "send"]
    d.backend.plans["a"] = "theirs"
    envelopes = d.client.dry_run(written).envelopes
    assert [(each.forecast, each.before) for each in envelopes][:2] == [
        ("send", {"plan": "theirs"}),
        ("send", None),
    ]
    assert d.backend.writes == ["pro"]


def patching(user, clears):
    @cf.tool(effect="compensatable", sets=[])
    def update(name: str | None = None, pin: SecretStr | None = None) -> None:
        given = {"name": name, "pin": pin and pin.get_secret_value()}
        user.update({key: value for key, value in given.items() if clears or value is not None})

    update.current(visible_within=1)(lambda: user | {"_version": 3})
    return lambda backend: [update]


@pytest.mark.parametrize("fault", ["lose_request", "lose_response"])
@pytest.mark.parametrize(("clears", "pin"), [(True, None), (False, "s3cret")])
def test_none_may_clear_a_value_or_leave_it_alone(desk, clears, pin, fault):
    d = desk(patching(user := {"name": "Ann", "pin": "s3cret"}, clears))
    d.fail("update", fault)
    tx = d.client.begin("it")
    receipt = tx.call("update", {"name": "Bo"}, wait=600)
    assert (receipt.current_state, user) == ("COMMITTED", {"name": "Bo", "pin": pin})
    assert receipt.before == {"name": "Ann", "pin": "**********"}
    assert (tx.abort(600).status, user) == ("compensated", {"name": "Ann", "pin": "s3cret"})


def test_an_undo_that_could_not_put_a_none_back_is_a_case(desk):
    d = desk(patching({"name": None, "pin": None}, clears=False))
    tx = d.client.begin("it")
    tx.call("update", {"name": "Bo"})
    assert tx.abort(600).status == "needs_review"
    assert "'name' still has the value that update gave it" in d.case().summary


def test_a_lookup_and_a_compensation_of_the_users_take_the_place_of_the_derived_ones(desk):
    looked = []

    def make(backend):
        made = backend.setter()

        @made.lookup(visible_within=1)
        def in_log(plan: str):
            looked.append(plan)
            return [{"id": "change-1"}] * (plan in backend.writes)

        @made.compensation(residue=None)
        def downgrade(account: str, before):
            backend.write(account, f"{before.plan} again")

        return [made]

    d = desk(make)
    d.fail("set_plan", "lose_response")
    tx = d.client.begin("it")
    assert tx.call("set_plan", to("pro"), wait=600).provider_reference == "change-1"
    assert (tx.abort(600).status, d.backend.writes, looked) == ("compensated", ["pro", "free again"], ["pro"])


def test_an_undo_waits_for_a_later_write_that_may_yet_come_to_nothing(desk):
    d = desk(lambda backend: [backend.setter(gate="plan")])
    d.set("pro", "it", wait=1), d.approve()
    d.set("basic", "later", wait=1)
    with refused("busy", "A later write"):
        d.client.undo("it", by="dana")
    d.deny("later")
    assert (d.client.undo("it", by="dana").result().status, d.backend.writes) == (
        "compensated",
        ["pro", "free"],
    )


def test_a_plan_that_cannot_run_twice_is_refused_once_its_value_has_been_replaced(desk):
    note = cf.tool(effect="idempotent", identity="transaction", dedupes_for=DAY, residue=None, name="note")
    d = desk(lambda backend: [backend.setter(), note(lambda: None)])
    box = Toolbox(d.async_client, d.client.tools(), "ticket", None, 600)

    def submit(plan):
        written = steps("set_plan", to(plan))
        written["steps"].append({"id": "note", "tool": "note"})
        return d.settle(d.wait(box.submit(written)).intent)

    first = submit("pro")
    assert submit("pro").id == first.id
    submit("basic")
    with refused("conflict", "call set_plan by itself"):
        submit("pro")
    assert "since replaced by a later write" in str(d.report(first.intent))


def test_the_preview_knows_of_an_outside_write_between_two_of_its_own(desk):
    d = desk()
    tx = d.client.begin("it")
    tx.call("set_plan", to("pro"))
    d.backend.plans["a"] = "theirs"
    tx.call("set_plan", to("basic"))
    tx.commit()
    preview = d.client.preview_undo("it")
    assert [[each.step for each in part] for part in (preview.compensations, preview.cannot)] == [
        ["set_plan-2"],
        ["set_plan-1"],
    ]
    d.client.undo("it", by="dana", preview=preview)
    assert (d.settle("it").status, d.backend.plans["a"]) == ("needs_review", "theirs")


def test_a_value_that_was_cleared_and_has_come_back_is_cleared_again(desk):
    d = desk(patching(user := {"name": "Ann", "pin": "s3cret"}, clears=True))
    d.client.call("update", {"name": "Bo"}, intent="a")
    user["pin"] = "s3cret"
    d.client.call("update", {"name": "Bo"}, intent="b")
    assert user == {"name": "Bo", "pin": None}


def test_a_patch_that_changed_nothing_is_neither_missing_nor_someone_elses(desk):
    d = desk(patching({"name": "Ann", "pin": "s3cret"}, clears=False))
    d.client.call("update", {"name": "Ann"}, intent="it")
    d.advance(60)
    assert d.client.audit().discrepancies == []
    assert d.client.undo("it", by="dana").result(600).status == "compensated"


class Login(BaseModel):
    user: str = Field(min_length=3)
    password: SecretStr
    level: int = Field(default=0, exclude=True)


@pytest.mark.parametrize(
    ("kind", "was", "asked"),
    [
        (Annotated[SecretStr, Field(min_length=12)], "OLD-SECRET", "a-longer-new-one"),
        (Login, {"user": "x", "password": "OLD-SECRET"}, {"user": "bob", "password": "new-one"}),
        (Login, Login(user="ann", password="OLD-SECRET", level=7), {"user": "bob", "password": "new-one"}),
        (Annotated[str, StringConstraints(to_lower=True)], "Ann@X.com", "bo@x.com"),
        (dict[int, Decimal], {1: Decimal("1.10")}, {"2": 3}),
    ],
)
def test_the_value_before_is_put_back_as_it_was_and_its_secrets_stay_hidden(desk, kind, was, asked):
    held = {"value": was}

    @cf.tool(effect="compensatable", sets=[])
    def put(value: kind):
        held["value"] = value

    put.current(visible_within=1)(lambda: held)
    d = desk(lambda backend: [put])
    d.fail("put", "lose_response")
    tx = d.client.begin("it")
    assert tx.call("put", {"value": asked}, wait=600).current_state == "COMMITTED"
    report = tx.abort(600)
    assert (report.status, held["value"]) == ("compensated", was)
    assert "OLD-SECRET" not in report.model_dump_json() + str(tx.journal())


def test_a_retry_after_a_lost_request_has_the_newest_version(desk):
    held = {"value": "old", "_version": 1}

    @cf.tool(effect="compensatable", sets=[])
    def put(op, value: str):
        if op.before["_version"] != held["_version"]:
            raise cf.NotExecuted("it has changed")
        held["value"] = value

    put.current(visible_within=1)(lambda: held)
    d = desk(lambda backend: [put])
    d.fail("put", "lose_request")
    d.client.call("put", {"value": "new"}, intent="it", wait=1)
    held["_version"] = 2
    [receipt] = d.settle("it").receipts
    assert (held["value"], receipt.attempts, receipt.before) == ("new", 2, {"value": "old"})


def test_an_alternate_that_equals_the_standing_value_does_not_keep_the_first_choice_from_being_tried(desk):
    d = desk()
    d.set("basic", "first")
    d.run(steps("set_plan", to("pro"), otherwise=[{"tool": "set_plan", "args": to("basic")}]))
    assert d.backend.writes == ["basic", "pro"]


def of_document(held, kind=dict, merges=False, **options):
    @cf.tool(effect="compensatable", sets=[], **options)
    def put(value: kind):
        held["value"] = (held["value"] if merges else {}) | dict(value)

    put.current(visible_within=1)(lambda: held)
    return lambda backend: [put]


def test_an_undo_that_a_merging_provider_ignores_is_a_case(desk):
    d = desk(of_document({"value": {"env": "prod"}}, merges=True))
    tx = d.client.begin("it")
    tx.call("put", {"value": {"env": "prod", "team": "a"}})
    assert (tx.abort(600).status, d.case().kind) == ("needs_review", "partial")


def test_a_nested_field_that_an_undo_would_drop_is_refused_before_the_write(desk):
    d = desk(of_document(held := {"value": {"user": "ann", "password": "p", "apt": 4}}, Login))
    receipt = d.client.call("put", {"value": {"user": "bob", "password": "q"}}, intent="it")
    assert ("has 'apt' within 'value'" in receipt.refusal.message, held["value"]["user"]) == (True, "ann")


def test_a_nested_field_that_is_shown_as_null_is_one_that_was_not_given(desk):
    d = desk(of_document(held := {"value": {"city": "A", "apt": None}}, merges=True))
    d.fail("put", "lose_response")
    tx = d.client.begin("it")
    assert tx.call("put", {"value": {"city": "B"}}, wait=600).current_state == "COMMITTED"
    assert (tx.abort(600).status, held["value"]["city"]) == ("compensated", "A")


def test_a_request_is_not_resent_under_its_key_once_its_version_is_stale(desk):
    d = desk(of_document(held := {"value": {}, "_version": 1}, dedupes_for=DAY))
    d.fail("put", "lose_request")
    d.client.call("put", {"value": {"a": 1}}, intent="it", wait=1)
    held["_version"] = 2
    assert (d.settle("it").status, [op.before["_version"] for op in d.calls("put")]) == ("committed", [2])


def test_a_setter_of_the_same_group_that_sets_another_field_replaces_nothing(desk):
    held = {"mail": "old"}

    def make(backend):
        @cf.tool(effect="compensatable", sets=["account"], identity_group="account")
        def set_mail(account: str, mail: str):
            held["mail"] = mail

        set_mail.current(visible_within=1)(lambda: held)
        return [backend.setter(identity_group="account"), set_mail]

    d = desk(make)
    d.set("pro", "it")
    d.client.call("set_mail", {"account": "a", "mail": "new"}, intent="later")
    assert d.set("pro", "it").replaced_by is None
    assert d.client.undo("it", by="dana").result(600).status == "compensated"
    assert (d.backend.plans["a"], held) == ("free", {"mail": "new"})


@pytest.mark.parametrize("lags", [False, True])
@pytest.mark.parametrize("notes", [("A", None), (None, "A")])
def test_a_write_waits_for_the_last_only_while_that_does_not_show_whatever_each_leaves_out(
    world, notes, lags
):
    stored = {"address": "0", "note": "old"}
    shown = dict(stored) if lags else stored

    @cf.tool(effect="compensatable", sets=[])
    def move(address: str, note: str | None = None):
        stored.update({"address": address} | ({"note": note} if note else {}))

    @move.current(visible_within=60)
    def now(note: str | None):
        return {"address": shown["address"], "note": note and shown["note"]}

    w = world(move)
    for address, note in zip("12", notes, strict=True):
        w.client.call(move, {"address": address, "note": note}, intent=address)
    assert stored["address"] == ("1" if lags else "2")


@pytest.mark.parametrize("at_first", ["old", None])
@pytest.mark.parametrize("between", [(), (None,), (None, None), ("C", None), (None, "C")])
def test_a_write_that_left_a_field_out_does_not_vouch_for_an_earlier_write_to_it(world, at_first, between):
    stored, notes = {"address": "0"}, [(-30, at_first)]

    @cf.tool(effect="compensatable", sets=[])
    def move(address: str, note: str | None = None):
        stored["address"] = address
        notes.extend([(w._loop.time(), note)] if note else [])

    @move.current(visible_within=60)
    def now(note: str | None):
        return stored | {"note": note and [each for at, each in notes if at + 30 <= w._loop.time()][-1]}

    w = world(move)
    for address, note in zip("1234", ["A", *between, "B"], strict=False):
        w.client.call(move, {"address": address, "note": note}, intent=address, wait=300)
    assert w.client.undo(address, by="dana").result(900).status == "compensated"
    assert (stored["address"], notes[-1][1]) == (str(int(address) - 1), "C" if "C" in between else "A")
