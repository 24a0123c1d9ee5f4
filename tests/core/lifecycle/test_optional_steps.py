import pytest

import counterfoil as cf
from tests.support.provider import LOST_REQUEST, After, Slow
from tests.support.world import DECLINED, World, hold, plan, refused, result_of, step, tool, usd


def optional(*given, **args):
    return step(*given, **args) | {"optional": True}


def batch(name, count, **more):
    return [optional(name, str(each), id=f"item-{each}", **more) for each in range(count)]


def counts(report):
    return report.status, report.done, report.failed, report.skipped


@pytest.mark.parametrize("after", [None, []])
def test_one_closed_card_stops_nothing_else_in_a_batch_with_one_approval(after):
    with World(tool("pay", amount=usd, undo={"residue": "fees"})) as w:
        w.provider.next("pay", *[None] * 16, cf.Rejected("the card is closed"))
        w.run(plan(*batch("pay", 300, after=after)))
        assert (len(w.gate().steps), w.gate().totals, w.gate().send_back_undoes) == (300, {"USD": 300}, False)
        report = w.approve()
        assert (counts(report), len(w.provider.live)) == (("committed", 299, 1, 0), 299)
        first, heading, failure = str(report).splitlines()[:3]
        assert (first, heading) == (
            'Transaction "it" is committed. 299 of 300 steps done, 1 failed.',
            "Failed:",
        )
        assert "the card is closed" in failure


def test_a_failure_skips_what_needs_it_and_not_what_merely_follows():
    written = plan(
        optional("pay"),
        step("note", "a", id="takes", link=result_of("pay.id")),
        step("note", "b", id="names", after=["takes"]),
        step("note", "c", id="follows"),
    )
    with World(tool("pay"), tool("note")) as w:
        w.provider.next("pay", DECLINED)
        report = w.run(written)
        assert (counts(report), [each["ref"] for each in w.provider.records]) == (
            ("committed", 1, 1, 2),
            ["c"],
        )
        assert [each.step for each in report.receipts if each.skipped] == ["takes", "names"]


def test_a_dry_run_goes_on_past_an_optional_failure_as_the_plan_would():
    pay = tool("pay")
    pay.precondition(lambda op: False)
    with World(pay, tool("note")) as w:
        written = plan(optional("pay"), step("note", "a", id="needs", after=["pay"]), step("note", "b"))
        assert [each.forecast for each in w.client.dry_run(written).envelopes] == ["rejected", "skip", "send"]


def test_an_item_in_conflict_or_over_a_budget_fails_alone_and_keeps_the_order():
    with World(
        tool("pay"), tool("slow"), policy=cf.Policy(budgets=[cf.Budget(name="b", tools="pay", limit=2)])
    ) as w:
        w.client.call("pay", {"ref": "0", "cents": 5}, intent="other")
        w.provider.next("slow", Slow(9))
        written = plan("slow", *batch("pay", 3))
        assert [each.forecast for each in w.client.check(written).envelopes] == [
            "send",
            "conflict",
            "send",
            "limit",
        ]
        report = w.run(written)
        assert [each.refusal and each.refusal.code for each in report.receipts] == [
            None,
            "conflict",
            None,
            "limit",
        ]
        assert (counts(report), w.provider.history) == (("committed", 2, 2, 0), ["pay", "slow", "pay"])


def test_an_item_that_normalize_refuses_fails_alone():
    pay = tool("pay")

    @pay.normalize
    def known(op):
        if op.args.ref == "1":
            raise cf.Rejected("no such card")

    with World(pay) as w:
        assert counts(w.run(plan(*batch("pay", 3)))) == ("committed", 2, 1, 0)


def test_an_alternate_is_tried_first_and_a_required_failure_undoes_the_optional_steps_too():
    with World(tool("pay"), tool("wire"), tool("note")) as w:
        w.provider.next("pay", DECLINED)
        w.provider.next("note", DECLINED)
        report = w.run(plan(optional("pay", otherwise=[step("wire")]), "note", step("pay", "2", id="never")))
        assert (counts(report), w.provider.history) == (("compensated", 0, 1, 1), ["wire", "undo_wire"])


def test_an_unknown_irreversible_item_holds_up_no_other_and_accepting_it_stops_none():
    with World(
        tool("wire", "irreversible", gate="plan", residue="it is gone", lookup=None), tool("note")
    ) as w:
        w.provider.next("wire", LOST_REQUEST)
        w.run(
            plan(
                *batch("wire", 3, after=[]),
                optional("note", after=None, link=result_of("item-0.id")),
                optional("wire", "last"),
            )
        )
        w.approve()
        assert len(w.provider.live) == 2
        assert (counts(w.resolve("accept")), len(w.provider.live)) == (("closed", 3, 0, 1), 3)


def test_an_item_that_happened_wrongly_is_undone_alone_even_past_the_point_of_no_return():
    with World(tool("buy", "irreversible", pivot=True), tool("pay")) as w:
        w.provider.next("pay", After(cf.PartlyExecuted("short", {"id": "pay-1"})))
        w.run(plan("buy", *batch("pay", 2)))
        assert (counts(w.approve()), w.provider.live) == (("committed", 2, 1, 0), ["buy-1", "pay-2"])


def test_a_hold_that_cannot_be_confirmed_is_released_alone():
    with World(hold("card")) as w:
        w.provider.next("capture_card", None, DECLINED)
        assert counts(w.run(plan(*batch("card", 3)))) == ("committed", 2, 1, 0)
        assert [each["of"] for each in w.provider.made("undo_card")] == ["card-2"]


@pytest.mark.parametrize("declined", range(3))
@pytest.mark.parametrize("packing", [0, 9])
def test_what_rests_on_a_hold_that_cannot_be_confirmed_goes_with_it_and_nothing_else(declined, packing):
    tools = hold("card"), tool("pack"), tool("ship", "irreversible", gate="plan", residue="it is gone")
    steps = batch("card", 3, after=[])
    steps += [
        optional(name, str(n), id=f"{name}-{n}", after=[f"item-{n}"])
        for name in ("pack", "ship")
        for n in range(3)
    ]
    with World(*tools) as w:
        w.provider.next("capture_card", *[None] * declined, DECLINED)
        w.provider.always("pack", Slow(packing))
        w.run(plan(*steps))
        assert w.approve().status == "committed"
        live = {
            (each["kind"], each["ref"])
            for each in w.provider.records
            if each["id"] in w.provider.live and "ref" in each
        }
        assert live == {(name, str(n)) for name in ("card", "pack", "ship") for n in {0, 1, 2} - {declined}}
        assert [each for each in w.provider.history if "undo" in each] == ["undo_pack", "undo_card"]


def test_a_batch_of_repeats_that_is_submitted_again_repeats_nothing():
    steps = [optional("tip", id=f"tip-{n}", cents=cents) for n, cents in enumerate((20, 10, 20))]
    with World(tool("tip", repeatable=True)) as w:
        w.provider.next("tip", None, DECLINED)
        w.run(plan(*steps))
        again = w.run(plan(*steps, intent="again"))
        assert [each.replayed or each.refusal.code for each in again.receipts] == [True, "conflict", True]
        assert [each["cents"] for each in w.provider.made("tip")] == [20, 20]


def test_an_item_in_a_currency_that_has_no_budget_fails_alone():
    policy = cf.Policy(budgets=[cf.Budget(name="b", limit=999, currency="USD")])
    with World(tool("pay", amount=lambda args: (1, args.ref)), policy=policy) as w:
        assert counts(w.run(plan(optional("pay", "EUR", id="a"), optional("pay", "USD")))) == (
            "committed",
            1,
            1,
            0,
        )


def test_sending_a_batch_back_fails_only_its_gated_items():
    with World(tool("pay", gate="plan"), tool("note")) as w:
        w.run(plan(*batch("pay", 2), "note"))
        w.client.send_back(w.gate().id, by="dana", note="Not this week")
        assert (counts(w.settle("it")), w.provider.history) == (("committed", 1, 2, 0), ["note"])


def test_the_same_steps_with_another_optional_are_another_plan():
    with World(tool("pay")) as w:
        w.run(plan("pay"))
        assert w.run(plan(step("pay") | {"optional": False})).status == "committed"
        with refused("conflict"):
            w.run(plan(optional("pay")))
