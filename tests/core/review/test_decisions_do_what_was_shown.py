"""P8: a person's decision does what they were shown, and no more."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

import counterfoil as cf
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, Slow
from tests.support.world import DECLINED, HOUR, hold, plan, refused, result_of, step, tool, usd

TRACE = {"residue": "Stays on the statement"}


def standing(up_to):
    return cf.Policy(standing=[cf.Standing(by="dana", tools=["charge"], up_to=up_to, currency="USD")])


def moved(w, *kinds):
    return sum(Decimal(each["cents"]) for each in w.provider.records if each["kind"] in kinds) / 100


@pytest.mark.parametrize(("up_to", "amounts", "own"), [(100, [1500] * 10, 4), (1000, [95000, 10000], 1)])
def test_a_plan_gate_lists_what_a_standing_approval_covers_too_with_the_total(world, up_to, amounts, own):
    w = world(tool("charge", undo=TRACE, amount=usd), policy=standing(up_to))
    steps = [step("charge", str(n), id=f"s{n}", cents=cents) for n, cents in enumerate(amounts)]
    (gate,) = w.run(plan(*steps)).gates
    assert w.provider.requests == []
    assert w.approve().status == "committed"
    shown = sorted((each.args["ref"], each.args["cents"]) for each in gate.steps)
    assert shown == [(each["ref"], each["cents"]) for each in w.provider.records]
    assert gate.totals == {"USD": moved(w, "charge")}
    covered = f"dana's standing approval of charge up to {up_to} USD"
    assert [each.passed_by for each in gate.steps] == [None] * own + [covered] * (len(amounts) - own)


def test_a_step_gate_lists_what_follows_it_as_far_as_the_next_gate(world):
    w = world(tool("post", gate="step", amount=usd), tool("fee", amount=usd), tool("look", "read_only"))
    steps = [
        step("post", "1"),
        "look",
        step("fee", "1"),
        step("post", "2", id="p2"),
        step("fee", "2", id="f2"),
    ]
    (gate,) = w.run(plan(*steps)).gates
    w.approve()
    assert [each.step for each in gate.steps] == ["post", "fee"]
    assert (w.provider.history, gate.totals) == (["post", "look", "fee"], {"USD": moved(w, "post", "fee")})


def test_a_gate_lists_the_holds_that_approving_confirms(world):
    w = world(hold("card", amount=usd), tool("ship", "irreversible"))
    (gate,) = w.run(plan(step("card", cents=4200), "ship")).gates
    assert ([each.tool for each in gate.confirms], gate.totals) == (["capture_card"], {"USD": 42})
    assert (w.approve().status, w.provider.history) == ("committed", ["card", "capture_card", "ship"])


def test_a_total_counts_the_dearest_way_of_a_step_and_says_what_is_not_known(world):
    w = world(tool("charge", undo=TRACE, amount=usd), tool("fee", amount=usd))
    either = step("charge", cents=500, otherwise=[step("charge", "2", cents=900)])
    (gate,) = w.run(plan(either, step("fee", cents=result_of("charge.cents")))).gates
    assert (gate.totals, [each.amount_known for each in gate.steps]) == ({"USD": 9}, [True, True, False])


def test_a_step_that_was_to_be_replayed_is_not_sent_on_an_approval_that_never_showed_it(world):
    w = world(tool("fee", amount=usd, identity_for=60), tool("charge", undo=TRACE))
    w.run(plan("fee", intent="earlier"))
    (gate,) = w.run(plan("charge", "fee")).gates
    w.advance(HOUR)
    (second,) = w.approve().gates
    assert ([each.step for each in gate.steps], w.provider.history) == (["charge"], ["fee", "charge"])
    assert (second.step, second.rule) == ("fee", "fee is not as the last approval showed it")
    assert (w.approve().status, w.provider.history) == ("committed", ["fee", "charge", "fee"])


def test_a_confirm_with_no_compensation_is_a_point_of_no_return(world):
    card = tool("card", gate="plan")
    card.confirm(name="capture")(lambda op: op.deps.send("capture", op.key))
    w = world(card, hold("undoable"), tool("wire", "irreversible"))
    assert w.client.check(plan("undoable")).point_of_no_return is None
    assert w.client.check(plan("undoable", "card", "wire")).point_of_no_return == "card"
    assert w.run(plan("card")).gates[0].steps[0].irreversible


def unknown_charge(w, *later):
    w.provider.next("charge", LOST_RESPONSE)
    (case,) = w.run(plan(step("charge", "2"), *later)).cases
    return case


@pytest.mark.parametrize("result", [None, "charge-1", {"id": "charge-1"}])
def test_executed_is_refused_without_what_later_steps_take(world, result):
    w = world(tool("charge", lookup=None), tool("book"))
    case = unknown_charge(w, step("book", link=result_of("charge.id"), cents=result_of("charge.cents")))
    with refused("invalid_args", "Later steps need .*'cents'.* from the result of 'charge'"):
        w.resolve("executed", result=result)
    assert sorted(case.needs) == ["cents", "id"]
    assert w.resolve("executed", result={"id": "charge-1", "cents": 100}).status == "committed"
    assert (w.provider.live, w.provider.made("book")[0]["link"]) == (["charge-1", "book-1"], "charge-1")


@pytest.mark.parametrize("way", ["with retry", "as evidence"])
def test_a_missing_reference_can_be_given_later(world, way):
    @cf.tool(effect="compensatable", identity=["ref"])
    async def charge(op, ref: str):
        return await op.deps.send("charge", op.key)

    @charge.compensation(residue=None)
    async def refund(op):
        return await op.deps.send("refund", op.key, of=op.undoes.result.id)

    refund.lookup(visible_within=1)(lambda op: op.deps.find("refund", op.key))
    w = world(charge, tool("book"))
    w.provider.next("book", DECLINED)
    unknown_charge(w, "book")
    (case,) = w.resolve("executed").cases
    assert (case.kind, "It has no reference" in case.summary) == ("undo_failed", True)
    if way == "as evidence":
        w.client.evidence(case.key, outcome="executed", reference="charge-1")
    report = w.resolve("retry", result={"id": "charge-1"} if way == "with retry" else None)
    assert (report.status, w.provider.live) == ("compensated", [])


def test_the_reference_of_another_charge_is_refused(world):
    w = world(tool("charge", lookup=None))
    w.run(plan("charge", intent="other"))
    unknown_charge(w)
    with refused("conflict", "'charge-1' is the reference of another charge, in 'other'"):
        w.resolve("executed", result={"id": "charge-1"})
    w.resolve("executed", result={"id": "charge-2"})
    w.client.undo("it", by="dana").result()
    assert w.provider.live == ["charge-1"]


def test_an_undo_is_refused_once_a_window_has_lapsed_since_its_preview(world):
    w = world(tool("charge", undo={"within": HOUR}), tool("book"))
    w.run(plan("charge", "book"))
    preview = w.client.preview_undo("it")
    w.advance(2 * HOUR)
    with refused("conflict", "would now run: undo_book for book[.]"):
        w.client.undo("it", by="dana", preview=preview)
    assert w.provider.live == ["charge-1", "book-1"]
    w.client.undo("it", by="dana", preview=w.client.preview_undo("it")).result()
    assert w.provider.live == ["charge-1"]


def test_an_undo_is_refused_once_a_webhook_has_settled_more_than_its_preview_showed(world):
    w = world(tool("book"), tool("charge", lookup=None))
    w.provider.next("charge", LOST_RESPONSE)
    w.run(plan("book", "charge"))
    w.resolve("accept")
    preview = w.client.preview_undo("it")
    w.client.evidence(w.key("charge"), outcome="executed", reference="charge-1")
    w.settle("it")
    with refused("conflict", "changed since the preview"):
        w.client.undo("it", by="dana", preview=preview)
    assert ([each.step for each in preview.compensations], w.provider.live) == (
        ["book"],
        ["book-1", "charge-1"],
    )


def test_a_preview_undoes_its_own_step_and_no_other_transaction(world):
    w = world(tool("charge"), tool("book"))
    w.run(plan("charge", "book"))
    preview = w.client.preview_undo("it", step="book")
    with refused("invalid_args", "another transaction, or of another step"):
        w.client.undo("it", by="dana", step="charge", preview=preview)
    w.client.undo("it", by="dana", preview=preview).result()
    assert w.provider.live == ["charge-1"]


def test_a_choice_about_one_duplicate_does_not_settle_a_second_that_came_since(world):
    w = world(tool("charge"))
    w.run(plan("charge"))
    cases = []
    for _ in range(2):
        doubled(w)
        cases.append(w.case())
    with refused("conflict", "a new case stands in its place.*charge-3"):
        w.client.resolve(cases[0].id, "undone", by="dana")
    assert ("charge-2" in cases[1].summary, "charge-3" in cases[1].summary) == (True, True)
    w.resolve("compensate")
    assert w.provider.live == ["charge-1"]


def as_reviewer(w, *roles):
    """As `serve` decides for a reviewer whose roles the worker's policy doesn't list."""
    return w.async_client._for_person(roles)


def past_no_return(world):
    tools = [
        tool("charge", undo={"authority": "finance"}),
        tool("fax", "irreversible", pivot=True),
        tool("book"),
    ]
    w = world(*tools)
    w.provider.next("book", DECLINED)
    w.run(plan("charge", "fax", "book"))
    assert w.approve().cases[0].kind == "no_return"
    return w


def test_a_reviewer_without_a_compensations_role_cannot_choose_to_compensate(world):
    w = past_no_return(world)
    with refused("not_allowed", "'omar' lacks the role 'finance'"):
        w.wait(as_reviewer(w, "support").resolve(w.case().id, "compensate", by="omar"))
    assert w.provider.live == ["charge-1", "fax-1"]
    w.wait(as_reviewer(w, "finance").resolve(w.case().id, "compensate", by="dana"))
    assert (w.settle("it").status, w.provider.live) == ("closed", ["fax-1"])


def test_a_reviewers_roles_still_hold_for_an_effect_that_was_unknown_when_they_chose(world):
    tools = [
        tool("charge", lookup=HOUR, resolve_within=9 * HOUR, undo={"authority": "finance"}),
        tool("book"),
    ]
    w = world(*tools, tool("fax", "irreversible", pivot=True))
    w.provider.next("book", DECLINED)
    w.provider.next("charge", LOST_RESPONSE)
    w.provider.lookups_work = False
    w.run(plan("fax", step("charge", after=["fax"]), step("book", after=["fax"])))
    w.client.approve(w.gate().id, by="dana")
    w.advance(60)
    w.wait(as_reviewer(w).resolve(w.case().id, "compensate", by="omar"))
    w.provider.lookups_work = True
    assert (w.settle("it").cases[0].kind, w.provider.live) == ("undo_authority", ["fax-1", "charge-1"])


def test_a_reviewer_without_a_corrective_tools_role_cannot_run_it(world):
    w = world(
        tool("charge", lookup=None, outcomes={"credited": "credit"}), tool("credit", authority="finance")
    )
    case = unknown_charge(w)
    with refused("not_allowed", "lacks the role 'finance', which credit needs"):
        w.wait(as_reviewer(w).resolve(case.id, "credited", by="omar"))
    assert w.provider.history == ["charge"]


def test_a_step_that_was_to_be_replayed_is_not_sent_on_a_steps_approval_either(world):
    w = world(tool("fee", identity_for=60), tool("post", gate="step"))
    w.run(plan("fee", intent="earlier"))
    w.run(plan("post", "fee"))
    w.advance(HOUR)
    assert (w.approve().gates[0].step, w.provider.history) == ("fee", ["fee", "post"])


def test_approving_a_call_confirms_no_hold_that_was_made_after_its_gate_opened(world):
    w = world(hold("card"), tool("wire", "irreversible"))
    tx = w.client.begin("it")
    tx.call("card", {"ref": "1"})
    gate = tx.call("wire", {"ref": "1"}, stop_at_gate=True).gate
    tx.call("card", {"ref": "2"})
    assert [each.args["ref"] for each in w.gate().confirms] == ["1"]
    w.client.approve(gate, by="dana")
    w.settle("it")
    assert (w.provider.history[2:], w.provider.made("capture_card")[0]["hold"]) == (
        ["capture_card", "wire"],
        "card-1",
    )
    assert (tx.commit().status, len(w.provider.made("capture_card"))) == ("committed", 2)


def test_a_gate_says_that_a_step_it_lists_waits_for_another_too(world):
    w = world(tool("post", gate="step"), tool("fee"))
    steps = [step("post", each, id=each, after=[]) for each in "ab"]
    gates = {each.step: each for each in w.run(plan(*steps, step("fee", after=["a", "b"]))).gates}
    assert gates["a"].steps[1].passed_by == "it needs no approval of its own; it also waits for step b"


def test_a_hold_cannot_be_executed_without_the_reference_that_its_confirm_reads(world):
    card = tool("card", lookup=None)
    card.confirm(name="capture")(lambda op: op.deps.send("capture", op.key, hold=op.confirms.reference))
    w = world(card)
    w.provider.next("card", LOST_RESPONSE)
    assert w.run(plan("card")).cases[0].needs == ["id"]
    with refused("invalid_args", "'id'"):
        w.resolve("executed")
    w.resolve("executed", result={"id": "card-1"})
    assert w.provider.made("capture")[0]["hold"] == "card-1"


def test_executed_does_not_need_what_only_an_alternate_takes(world):
    w = world(tool("charge", lookup=None), tool("book"))
    alternate = step("book", "2", link=result_of("charge.absent"))
    assert unknown_charge(w, step("book", link=result_of("charge.id"), otherwise=[alternate])).needs == ["id"]


class Charge(BaseModel):
    id: str
    cents: int


def refundable():
    """Its refund is declined unless the provider has a charge with that id."""

    @cf.tool(effect="compensatable", identity=["ref"])
    async def charge(op, ref: str) -> Charge:
        return await op.deps.send("charge", op.key, cents=100)

    @charge.compensation(residue=None)
    async def refund(op):
        if op.undoes.reference not in op.deps.live:
            raise DECLINED
        return await op.deps.send("refund", op.key, of=op.undoes.result.id)

    return charge


def test_an_id_that_a_person_mistyped_can_be_corrected_when_the_undo_fails(world):
    w = world(refundable())
    unknown_charge(w)
    w.resolve("executed", result={"id": "typo"})
    w.client.undo("it", by="dana")
    assert w.settle("it").cases[0].kind == "undo_failed"
    assert (w.resolve("retry", result={"id": "charge-1"}).status, w.provider.live) == ("compensated", [])


def test_the_true_id_after_a_mistyped_one_is_not_called_a_duplicate_for_certain(world):
    w = world(refundable())
    unknown_charge(w)
    w.resolve("executed", result={"id": "typo"})
    w.client.evidence(w.key("charge"), outcome="executed", reference="charge-1")
    assert "dana gave typo as the id of charge, but the provider shows charge-1" in w.case().summary
    report = w.resolve("executed")
    assert (report.cases, report.receipts[0].provider_reference, w.provider.live) == (
        [],
        "charge-1",
        ["charge-1"],
    )
    w.client.undo("it", by="dana").result()
    assert w.provider.live == []


def test_an_id_that_the_provider_gave_cannot_be_changed_by_a_person(world):
    w = world(refundable())
    w.run(plan("charge"))
    w.provider.next("refund", DECLINED)
    w.client.undo("it", by="dana")
    w.settle("it")
    with refused("conflict", "reference for 'charge' is 'charge-1'"):
        w.resolve("retry", result={"id": "charge-9"})


def test_a_result_from_a_person_is_of_the_tools_kind_and_the_provider_can_complete_it(world):
    w = world(refundable())
    unknown_charge(w)
    with refused("invalid_args", "charge returns an object"):
        w.resolve("executed", result="charge-1")
    assert "return type" in w.resolve("executed", result='{"id": "charge-1"}').receipts[0].result_problem
    w.client.evidence(w.key("charge"), outcome="executed", result={"id": "charge-1", "cents": 100})
    (receipt,) = w.report().receipts
    assert (receipt.result["cents"], receipt.result_problem, w.provider.live) == (100, "", ["charge-1"])


def doubled(w):
    surplus = w.provider.land("charge", w.key("charge"))
    w.client.evidence(w.key("charge"), outcome="executed", reference=surplus["id"])


@pytest.mark.parametrize("undo", [DECLINED, LOST_REQUEST], ids=["undo failed", "undo unknown"])
def test_accepting_a_case_about_an_undo_does_not_accept_a_duplicate_that_it_never_showed(world, undo):
    w = world(tool("charge", undo={"lookup": None}))
    w.run(plan("charge"))
    w.provider.next("undo_charge", undo)
    w.client.undo("it", by="dana")
    w.settle("it")
    doubled(w)
    (case,) = w.resolve("accept").cases
    assert (case.kind, "charge-2" in case.summary) == ("duplicate", True)


def test_undoing_one_duplicate_does_not_undo_another_that_comes_meanwhile(world):
    w = world(tool("charge"))
    w.run(plan("charge"))
    doubled(w)
    w.provider.next("undo_charge", Slow(10))
    w.client.resolve(w.case().id, "compensate", by="dana")
    w.advance(1)
    doubled(w)
    w.advance(60)
    assert (w.provider.live, "charge-3" in w.case().summary) == (["charge-1", "charge-3"], True)
