"""A repeat is deliberate only if it cites the last receipt."""

import re
from itertools import product

import pytest

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox, explained
from counterfoil.engine.upgrades import Migration, check_tools
from tests.support.backend import of, steps, to
from tests.support.world import DAY, HOUR, refused, result_of, step, tool


def test_a_citation_makes_one_more_and_an_operation_has_one_successor(desk):
    d = desk()
    tx = d.client.begin("it")
    first = tx.call(d.tools[1], of(1000))
    assert tx.call("refund", of(1000)).operation_id == first.operation_id
    second = tx.call("refund", of(1000), another=first.operation_id)
    assert tx.call("refund", of(1000), another=first.operation_id).operation_id == second.operation_id
    with refused("conflict") as caught:
        tx.call("refund", of(5), another=first.operation_id)
    assert caught.value.operation_id == second.operation_id
    tx.commit()
    assert d.refund(1000, "other", another=first.operation_id).result == second.result
    assert (d.backend.refunded, second.provider_reference, second.before) == ([1000, 1000], "1", 1)


def test_a_receipt_that_was_replayed_can_be_cited_as_its_original(desk):
    d = desk()
    d.refund(1000, "a")
    replay = d.refund(1000, "b")
    assert "If you were retrying, stop" in str(replay)
    assert not d.refund(5, "c", another=replay.operation_id).replayed
    assert d.backend.refunded == [1000, 5]


def test_nothing_invites_one_more_while_the_outcome_is_unknown(desk):
    d = desk()
    d.fail("refund", "lose_response")
    d.fail("refund", "lookup_down", times=3)
    tx = d.client.begin("it")
    unknown = tx.call("refund", of(1000), wait=1)
    with refused("busy") as reworded:
        tx.call("refund", of(999))
    said = [str(unknown), str(tx.call("refund", of(1000), wait=0)), str(tx.report()), str(reworded.value)]
    assert ["another" in each for each in said] == [False] * 4
    d.advance(14.5)
    with refused("busy", "can't be cited"):
        # It is about to be settled, and to wait for that would pay twice.
        tx.call("refund", of(1000), another=unknown.operation_id)
    assert (tx.commit(600).status, d.backend.refunded) == ("committed", [1000])


@pytest.mark.parametrize("cited", ["op_nothing", "s0", 7, "of another order", "of another tenant"])
def test_a_citation_must_name_an_operation_of_the_series(desk, cited):
    d = desk()
    others = {
        "of another order": d.client.call("refund", of(1, "8"), intent="a"),
        "of another tenant": d.client.acting_as("agent", "them").call("refund", of(1), intent="a"),
    }
    with refused("invalid_args") as caught:
        d.refund(5, "it", another=others[cited].operation_id if cited in others else cited)
    assert (caught.value.field, d.backend.refunded) == ("another", [1, 1])


def test_a_tool_that_is_not_repeatable_refuses_a_citation(desk):
    d = desk(lambda backend: [backend.repeatable(repeatable=False)])
    first = d.refund(5, "a")
    assert "another" not in str(first)
    with refused("invalid_args", "isn't repeatable"):
        d.refund(5, "b", another=first.operation_id)


def test_a_successor_that_failed_or_was_undone_leaves_its_place_free(desk):
    d = desk()
    first = d.refund(1, "a")
    d.fail("refund", "decline")
    assert d.refund(2, "b", another=first.operation_id).current_state == "REJECTED"
    d.refund(3, "c", another=first.operation_id)
    d.client.undo("c", by="dana").result()
    d.refund(4, "d", another=first.operation_id)
    assert d.backend.refunded == [1, 4]


def model(ask, wishes):
    """It knows only the text that it is told, and wants one new effect for each wish."""
    cited, trail = None, []
    for number, cents in enumerate(wishes):
        # Some cite their last receipt at once, and some find out from the answer.
        told = ask(of(cents) | {"another": cited if number % 2 else None})
        trail.append(told)
        if told.startswith("REFUSED (conflict)"):
            trail.append(told := ask(of(cents) | {"another": re.search('another="(.*?)"', told)[1]}))
        cited = re.search('another="(.*?)"', told)[1]
    return [re.search('another="(.*?)"', each)[1] for each in trail]


def door(d, name, scoped, period=""):
    tx = None if scoped else d.wait(d.async_client.begin(name, expires=DAY))
    box = Toolbox(d.async_client, d.client.tools(), name, tx, 600, period)

    def ask(args):
        try:
            return str(d.wait(box.call(box.tools["refund"], args)))
        except cf.Refused as error:
            return explained(error)

    return ask


@pytest.mark.parametrize("fault", [None, "lose_response", "lose_request"])
@pytest.mark.parametrize("scoped", [True, False])
def test_an_agent_that_runs_again_from_the_top_causes_nothing_new(desk, scoped, fault):
    d = desk()
    d.refund(2, "earlier", another=d.refund(1, "earliest").operation_id)
    if fault:
        d.fail("refund", fault, times=4)
    wishes = [500, 500, 300, 500]
    runs = [model(door(d, "ticket", scoped), wishes[:count]) for count in (1, 4, 4)]
    assert (d.backend.refunded, runs[1], runs[1][:2]) == ([1, 2, *wishes], runs[2], runs[0])


def test_a_later_conversation_is_told_to_cite_the_newest(desk):
    d = desk()
    last = None
    for n in range(40):
        last = d.refund(n, f"earlier-{n}", another=last and last.operation_id)
    with refused("conflict", f'another="{last.operation_id}"'):
        d.refund(0, "it")


def test_a_conflict_is_not_kept_once_its_operation_has_been_undone(desk):
    d = desk()
    d.refund(1, "a")
    with refused("conflict"):
        d.refund(2, "it")
    d.client.undo("a", by="dana").result()
    d.refund(2, "it")
    assert d.backend.refunded == [2]


@pytest.mark.parametrize("order", [{}, {"after": []}])
def test_two_steps_of_a_plan_are_two_effects_under_any_intent(desk, order):
    d = desk()
    d.fail("refund", "lose_response", times=None)
    written = steps("refund", of(5), of(5), of(9), **order)
    assert [each.forecast for each in d.client.dry_run(written).envelopes] == ["send"] * 3
    assert [d.run(written, intent=intent).status for intent in ("it", "it", "other")] == ["committed"] * 3
    assert d.backend.refunded == [5, 5, 9]
    assert [each.forecast for each in d.client.check(written, intent="new").envelopes] == ["replay"] * 3


def test_a_step_cites_and_the_later_ones_follow_it(desk):
    d = desk()
    first = d.refund(5, "a")
    written = steps("refund", of(5), of(5))
    written["steps"][0]["another"] = first.operation_id
    d.run(written)
    d.run(written, intent="again")
    assert d.backend.refunded == [5, 5, 5]
    with refused("conflict", "differs in what step 's0' cites"):
        d.run(steps("refund", of(5), of(5)))


def test_steps_whose_key_comes_from_a_result_are_still_two_effects(desk):
    d = desk()
    later = of(5, result_of("s0.cents"))
    assert d.run(steps("refund", of(7, "1"), later, of(5), later, after=[])).status == "committed"
    assert d.backend.refunded == [7, 5, 5, 5]


def test_steps_behind_one_that_waits_for_a_result_follow_it_and_a_dry_run_says_so(desk):
    d = desk(lambda backend: [backend.repeatable(), tool("quote", "read_only")])
    written = steps("refund", of(result_of("quote.cents")), of(5), of(7))
    written["steps"][0]["another"] = d.refund(7, "first").operation_id
    written["steps"].insert(0, step("quote"))
    for intent, forecast in (("it", "send"), ("again", "replay")):
        envelopes = d.client.dry_run(written | {"intent": intent}).envelopes
        assert [each.forecast for each in envelopes[1:]] == [forecast] * 3
        assert d.run(written, intent=intent).status == "committed"
        assert d.backend.refunded == [7, 100, 5, 7]


def grouped(**options):
    return lambda backend: [
        backend.repeatable(name, identity_group="money_back", **options) for name in ("refund", "credit")
    ]


@pytest.mark.parametrize("repeatable", [False, True])
def test_what_is_unknown_through_one_tool_of_a_group_cannot_be_done_through_another(desk, repeatable):
    d = desk(grouped(repeatable=repeatable))
    d.fail("refund", "lose_response")
    d.refund(5, "card", wait=1)
    with refused("busy"):
        d.refund(5, "store", "credit")
    d.settle("card")
    with refused("conflict", "credit is another way to the same effect") as caught:
        d.refund(5, "store", "credit")
    if repeatable:
        d.refund(5, "store", "credit", another=caught.value.operation_id)
    assert [each["by"] for each in d.backend.refunds] == ["refund", "credit"][: 1 + repeatable]


@pytest.mark.parametrize("repeatable", [False, True])
def test_an_alternate_of_the_same_group_is_the_same_effect(desk, repeatable):
    d = desk(grouped(repeatable=repeatable))
    cited = d.refund(1, "first").operation_id if repeatable else None
    d.fail("refund", "decline")
    written = steps("refund", of(5), another=cited, otherwise=[{"tool": "credit", "args": of(5)}])
    assert [d.run(written, intent=intent).status for intent in "ab"] == ["committed"] * 2
    assert [each["by"] for each in d.backend.refunds if each["cents"] == 5] == ["credit"]


def test_a_lookup_by_the_value_before_is_not_asked_again_once_others_may_have_written(desk):
    d = desk()
    d.fail("refund", "lose_request")
    d.refund(6, "b", another=d.refund(5, "a").operation_id)
    d.advance(DAY)
    assert (d.client.inbox().cases, d.client.audit(since=2 * DAY).discrepancies) == ([], [])


def test_only_a_repeatable_tool_offers_another(desk):
    setter, repeatable = desk().client.tools()
    assert [*setter.args_schema["properties"]] == ["account", "plan"]
    assert [*repeatable.args_schema["properties"]] == ["order", "cents", "another"]
    assert (setter.shape, repeatable.shape, setter.warnings) == ("setter", "repeatable", [])


def test_a_long_plan_still_sees_the_effect_that_its_first_step_replays(desk):
    d = desk()
    d.refund(5, "first")
    assert d.run(steps("refund", *[of(5)] * 40)).status == "committed"
    assert d.backend.refunded == [5] * 40


def test_a_run_from_the_top_retraces_its_conflicts_after_the_commit(desk):
    d = desk()
    first = model(door(d, "ticket", scoped=False), [500, 500, 300])
    d.client.get("ticket").commit()
    assert (model(door(d, "ticket", scoped=False), [500, 500, 300]), d.backend.refunded) == (
        first,
        [500, 500, 300],
    )


def test_a_scope_that_never_ends_keeps_its_answers_from_one_period_to_the_next(desk):
    d = desk()
    for period in ("10", "11"):
        model(door(d, "mcp/agent", scoped=True, period=period), [1000, 500, 300])
    assert d.backend.refunded == [1000, 500, 300]


def test_a_plan_that_runs_again_for_its_setter_repeats_nothing(desk):
    d = desk()
    box = Toolbox(d.async_client, d.client.tools(), "ticket", None, 600)
    written = steps("refund", of(1000))
    written["steps"].append({"id": "set", "tool": "set_plan", "args": to("pro")})
    for _ in range(2):
        first = d.settle(d.wait(box.submit(written)).intent).receipts[0]
        d.wait(box.call(box.tools["refund"], of(500) | {"another": first.operation_id}))
    assert d.backend.refunded == [1000, 500]


def test_a_later_step_of_a_plan_cannot_cite_what_does_not_exist(desk):
    written = steps("refund", of(5), of(5))
    written["steps"][1]["another"] = "s0"
    with refused("invalid_args", "two steps are two effects"):
        desk().run(written)


def test_an_undo_and_another_effect_of_its_series_never_overlap(desk):
    d = desk()
    second = d.refund(2, "b", another=d.refund(1, "a").operation_id)
    d.fail("refund", "lose_response")
    third = d.refund(3, "c", another=second.operation_id, wait=1)
    with refused("busy", "'c'"):
        d.client.undo("a", by="dana")
    d.settle("c")
    d.client.pause("void_refund", by="dana")
    undoing = d.client.undo("a", by="dana")
    with refused("busy", "'a'"):
        d.client.undo("b", by="dana")
    with refused("busy", "'a'"):
        d.refund(4, "d", another=third.operation_id)
    d.client.resume("void_refund", by="dana")
    undoing.result(600)
    d.refund(4, "d", another=third.operation_id)
    assert d.backend.refunded == [2, 3, 4]


def test_a_corrective_that_a_person_chose_is_one_more(desk):
    def make(backend):
        ship = cf.tool(effect="irreversible", identity=["order"], outcomes={"lost": "refund"}, name="ship")
        return [backend.repeatable(), ship(lambda order, cents: None)]

    d = desk(make)
    d.refund(5, "earlier")
    d.fail("ship", "lose_response")
    d.run(steps("ship", of(5))), d.approve()
    d.resolve("lost")
    assert d.backend.refunded == [5, 5]


def test_steps_that_took_their_alternates_are_replayed_under_another_intent(desk):
    d = desk()
    written = steps("refund", of(13), of(13), otherwise=[{"tool": "refund", "args": of(10)}])
    d.tools[1].precondition(lambda cents: cents != 13)
    d.replace_worker(*d.tools)
    assert [d.run(written, intent=intent).status for intent in "abc"] == ["committed"] * 3
    assert d.backend.refunded == [10, 10]


def test_tools_that_become_a_group_keep_the_order_of_their_effects_and_their_answers(desk):
    d = desk(lambda backend: [backend.repeatable(name) for name in ("refund", "credit")])
    d.refund(1, "monday", "credit")
    d.advance(DAY)
    before = model(door(d, "ticket", scoped=True), [10, 20, 30])
    d.wait(check_tools(d._cluster.engine))
    d.replace_worker(*(d.backend.repeatable(name, identity_group="refund") for name in ("refund", "credit")))
    d.wait(check_tools(d._cluster.engine, Migration(["credit"])))
    assert model(door(d, "ticket", scoped=True), [10, 20, 30]) == before
    d.refund(1, "tuesday", "credit", another=before[-1])
    assert d.backend.refunded == [1, 10, 20, 30, 1]


def test_a_repeatable_tool_with_no_key_is_one_series(world):
    reboots = []

    def reboot():
        reboots.append(len(reboots))

    contract = {"effect": "idempotent", "identity": [], "dedupes_for": 60, "residue": None}
    w = world(cf.tool(**contract, repeatable=True)(reboot))
    first = w.client.call("reboot", intent="a")
    assert (w.client.call("reboot", intent="b").replayed, reboots) == (True, [0])
    for intent in "cd":
        w.client.call("reboot", intent=intent, another=first.operation_id)
    assert reboots == [0, 1]
    with pytest.raises(cf.SetupError, match="no identity="):
        cf.Runtime([cf.tool(**contract)(reboot)])


@pytest.mark.parametrize("is_open", [False, True])
def test_a_rerun_that_cites_the_original_of_a_replay_gets_its_receipt(desk, is_open):
    d = desk()
    first, replay = d.refund(1000, "a"), d.refund(1000, "b")
    tx = d.client.begin("c") if is_open else None

    def citing(receipt):
        another = receipt.operation_id
        return tx.call("refund", of(5), another=another) if tx else d.refund(5, "c", another=another)

    second = citing(replay)
    if tx:
        tx.commit()
    assert (citing(first).operation_id, d.backend.refunded) == (second.operation_id, [1000, 5])
    with pytest.raises(cf.Refused):
        citing(second)


@pytest.fixture
def putting(world):
    """A world, what it has written, and a model's call of `put("p")` in a scope."""
    written = []

    def put(path: str):
        written.append(path)

    w = world(cf.tool(effect="irreversible", identity=["path"], repeatable=True)(put))
    box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20)
    return w, written, lambda **more: w.wait(box.call(box.tools["put"], {"path": "p", **more}))


def test_one_more_can_follow_a_call_that_was_amended_to_another_key(putting):
    w, written, call = putting
    w.client.approve(call().gate, by="dana", args={"path": "q"})
    amended = call()
    assert (written, "another" in amended.permitted) == (["q"], True)
    w.client.approve(call(another=amended.operation_id).gate, by="dana")
    w.advance(HOUR)
    assert call(another=amended.operation_id).replayed
    assert w.client.call("put", {"path": "p"}, intent="other", another=amended.operation_id).replayed
    assert written == ["q", "p"]


def test_citing_an_amended_call_leads_on_to_its_own_keys_last_and_that_has_one_successor(putting):
    w, written, call = putting

    def put(intent, **more):
        if gate := w.client.call("put", {"path": "p"}, intent=intent, stop_at_gate=True, **more).gate:
            w.client.approve(gate, by="dana")
        return w.settle(intent).receipts[0]

    w.client.approve(call().gate, by="dana", args={"path": "q"})
    amended, other = call(), put("other")
    replay = call(another=amended.operation_id)
    assert replay.replays == other.operation_id
    assert [put(name, another=replay.operation_id).replayed for name in "abc"] == [False, True, True]
    assert written == ["q", "p", "p"]


def test_one_more_can_itself_be_amended_to_another_key(putting):
    w, written, call = putting
    w.client.approve(call().gate, by="dana")
    first = call().operation_id
    w.client.approve(call(another=first).gate, by="dana", args={"path": "q"})
    assert (call(another=first).amended_by, written) == ("dana", ["p", "q"])


@pytest.mark.parametrize("paths", ["".join(each) for each in product("pq", "pr", "ps", "pt")])
def test_a_rerun_causes_nothing_new_whichever_calls_were_amended_to_another_key(putting, paths):
    w, written, _ = putting

    def put(period, amended=None, **more):
        box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20, period)
        while (receipt := w.wait(box.call(box.tools["put"], {"path": "p", **more}))).gate:
            w.client.approve(receipt.gate, by="dana", args=amended)
        return receipt.operation_id

    for period in ("first", "second"):
        citing = {}
        for path in paths:
            citing = {"another": put(period, None if path == "p" else {"path": path}, **citing)}
        assert written == [*paths]


def test_citing_a_denied_call_asks_again_and_shows_the_denial(putting):
    w, written, call = putting
    w.client.deny(call().gate, by="dana", note="not now")
    denied = call()
    gate = call(another=denied.operation_id).gate
    assert "not now" in str(w.client.inbox().gates[0].earlier_denials)
    w.client.approve(gate, by="dana")
    assert call(another=denied.operation_id).current_state == "COMMITTED"
    assert (call().operation_id, written) == (denied.operation_id, ["p"])


def test_a_rerun_gets_no_receipt_of_an_amended_call_that_is_still_unsent(putting):
    w, written, call = putting
    gate = call().gate
    w.client.pause("put", by="dana")
    w.client.approve(gate, by="dana", args={"path": "q"})
    later = Toolbox(w.async_client, w.client.tools(), "chat", None, 20, "later")
    with pytest.raises(cf.Refused, match="busy"):
        w.wait(later.call(later.tools["put"], {"path": "p"}))
    w.client.resume("put", by="dana")
    assert (w.wait(later.call(later.tools["put"], {"path": "p"})).replayed, written) == (True, ["q"])


def test_an_amended_call_answers_its_scope_only_for_identity_for(world):
    def put(path: str): ...

    w = world(cf.tool(effect="irreversible", identity=["path"], repeatable=True, identity_for=600)(put))

    def call(period):
        box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20, period)
        return w.wait(box.call(box.tools["put"], {"path": "p"}))

    w.client.approve(call("first").gate, by="dana", args={"path": "q"})
    assert call("first").amended_by == "dana" and call("soon").replayed
    w.advance(700)
    assert call("later").gate


@pytest.mark.parametrize("paths", ["".join(each) for each in product("pq", "pr", "ps")])
def test_a_plans_amended_steps_keep_their_places_for_one_more_and_for_a_rerun(putting, paths):
    w, written, call = putting

    def submit(names, another):
        box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20)
        steps = [{"id": name, "tool": "put", "args": {"path": "p"}} for name in names]
        intent = w.wait(box.submit({"steps": [steps[0] | {"another": another}, *steps[1:]]})).intent
        for name, path in zip(names, paths, strict=True):
            w.advance(1)
            for gate in w.report(intent).gates:
                amended = {} if path == "p" else {"args": {"path": path}, "step": name}
                w.client.approve(gate.id, by="dana", **amended)
        return w.settle(intent).receipts

    w.client.approve(call().gate, by="dana")
    first = call().operation_id
    receipts = submit("abc", first)
    w.client.approve(call(another=receipts[-1].operation_id).gate, by="dana")
    w.advance(1)
    assert written == ["p", *paths, "p"]
    assert [each.args["path"] for each in submit("xyz", first)] == [*paths]
    assert written == ["p", *paths, "p"]


def test_an_approver_can_choose_a_key_that_the_agent_once_asked_for_in_vain(putting):
    w, written, call = putting
    w.client.approve(call(path="q").gate, by="dana", args={"path": "t"})
    w.client.approve(call().gate, by="dana", args={"path": "q"})
    assert (call().args, call(path="q").args, written) == ({"path": "q"}, {"path": "t"}, ["t", "q"])
