"""Each fault that the simulator's world of shapes has shown, as the shortest story that shows it."""

import asyncio

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from tests.support.backend import LAG, of, steps, to
from tests.support.world import DAY, HOUR, refused


def now():
    return asyncio.get_running_loop().time()


def lagging_refund(backend, lookup_takes=0):
    def shown():
        return [each for each in backend.refunds if each["at"] + backend.lag <= now()]

    @cf.tool(effect="idempotent", identity=["order"], repeatable=True, residue=None)
    def refund(order: str, cents: int) -> dict:
        backend.refunds.append({"id": len(backend.refunds), "cents": cents, "at": now(), "void": False})
        return backend.refunds[-1]

    @refund.current
    def count():
        return len(shown())

    @refund.lookup(visible_within=LAG)
    async def since(before: int):
        await asyncio.sleep(lookup_takes)
        return shown()[before:]

    return [refund]


def test_a_lost_repeat_is_not_mistaken_for_the_effect_before_it_which_showed_late(desk):
    d = desk(lagging_refund)
    d.backend.lag = LAG - 1
    first = d.refund(10, "first")
    d.fail("refund", "lose_request")
    second = d.refund(10, "second", another=first.operation_id)
    assert (second.current_state, d.backend.refunded) == ("COMMITTED", [10, 10])


def test_a_repeat_does_not_wait_once_the_effect_before_it_shows(desk):
    d = desk(lagging_refund)
    d.run(steps("refund", of(10), of(10)))
    first, second = d.backend.refunds
    assert second["at"] - first["at"] < 1


def test_a_write_whose_undoing_waits_for_a_person_is_not_replayed(desk):
    d = desk()
    tx = d.client.begin("first")
    tx.call("set_plan", to("pro"))
    d.fail("undo_set_plan", "decline")
    assert tx.abort(60).status == "needs_review"
    again = d.set("pro", "second")
    assert (again.current_state, again.replayed) == ("COMMITTED", False)
    d.client.resolve(d.client.inbox().cases[0].id, "retry", by="dana")
    d.advance(HOUR)
    assert d.backend.plans["a"] == "pro"


def test_an_undo_does_not_take_a_stale_read_for_its_own_write(desk):
    d = desk()
    tx = d.client.begin("it")
    tx.call("set_plan", to("pro"))
    d.backend.plans["a"] = "theirs"
    tx.call("set_plan", to("pro"))
    d.advance(2 * LAG)
    d.backend.lag = LAG - 1
    assert tx.abort(600).status == "needs_review"
    assert d.backend.plans["a"] == "theirs"


def test_a_version_is_not_read_before_a_write_that_changed_nothing_shows(desk):
    landed = []

    @cf.tool(effect="compensatable", sets=["account"])
    def set_plan(op, account: str, plan: str) -> None:
        if op.before["_version"] != len(landed):
            raise cf.Rejected("it has changed")
        landed.append((now(), plan))

    @set_plan.current(visible_within=LAG)
    def plan_now():
        shown = ["free", *(plan for at, plan in landed if at + LAG - 1 <= now())]
        return {"plan": shown[-1], "_version": len(shown) - 1}

    d = desk(lambda _: [set_plan])
    assert d.run(steps("set_plan", to("free"), to("pro"))).status == "committed"
    assert [plan for _, plan in landed] == ["free", "pro"]


def test_a_repeat_that_is_still_being_checked_does_not_land_on_a_later_write(desk):
    d = desk()
    d.set("pro", "first")
    d.backend.reads_fail = True
    d.set("pro", "repeat", wait=0.1)
    d.backend.reads_fail = False
    d.set("basic", "later")
    d.advance(DAY)
    assert d.backend.writes == ["pro", "basic"]


def test_a_replayed_write_holds_its_resource_until_its_transaction_ends(desk):
    d = desk()
    d.set("pro", "first")
    tx = d.client.begin("open")
    assert tx.call("set_plan", to("pro")).replayed
    with refused("busy"):
        d.set("basic", "other")
    assert (tx.commit().status, d.backend.plans["a"]) == ("committed", "pro")
    assert d.set("basic", "other").current_state == "COMMITTED"


def test_a_stale_read_of_a_write_that_was_undone_replays_nothing(desk):
    d = desk()
    d.set("pro", "first")
    d.backend.plans["a"] = "theirs"
    tx = d.client.begin("undone")
    tx.call("set_plan", to("pro"))
    d.advance(2 * LAG)
    d.backend.lag = LAG - 1
    assert tx.abort().status == "compensated"
    assert not d.set("pro", "again").replayed
    assert d.backend.plans["a"] == "pro"


def test_a_plan_whose_repeat_takes_a_result_adds_nothing_under_another_intent(desk):
    d = desk()
    plan = steps("refund", of(10), of({"$from": "s0.cents"}), of({"$from": "s0.cents"}, order="8"))
    assert [d.run(plan, intent=intent).status for intent in ("first", "second")] == ["committed"] * 2
    assert d.backend.refunded == [10, 10, 10]


def test_a_scope_sets_a_value_again_while_the_undoing_of_its_first_write_waits(desk):
    d = desk()
    box = Toolbox(d.async_client, d.client.tools(), "ticket", None, 600)
    first = d.wait(box.call(box.tools["set_plan"], to("pro")))
    d.backend.plans["a"] = "theirs"
    d.client.undo(first.intent, by="dana")
    assert d.settle(first.intent).status == "needs_review"
    assert d.wait(box.call(box.tools["set_plan"], to("pro"))).current_state == "COMMITTED"
    assert d.backend.plans["a"] == "pro"


def test_a_lookup_that_answers_late_does_not_take_the_next_repeat_for_a_duplicate(desk):
    d = desk(lambda backend: lagging_refund(backend, lookup_takes=20))
    d.fail("refund", "lose_response")
    first = d.refund(10, "first", wait=1)
    d.advance(31)
    d.client.evidence(first.key, outcome="executed", reference="0")
    d.refund(10, "second", another=first.operation_id)
    d.advance(HOUR)
    assert (d.backend.refunded, d.client.inbox().cases) == ([10, 10], [])
