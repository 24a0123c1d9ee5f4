"""An optional step that has committed and is then lost, and the steps that need it or repeat it."""

import pytest

from counterfoil.model import limits
from tests.core.lifecycle.test_optional_steps import batch, optional
from tests.support.provider import LOST_REQUEST
from tests.support.world import DECLINED, HOUR, World, hold, plan, result_of, step, tool


def reverse_first(w):
    w.client.evidence(w.report().receipts[0].key, outcome="reversed")


@pytest.mark.parametrize(
    ("later", "status"),
    [
        ([step("card", id="again")], "compensated"),
        ([optional("card", id="again"), optional("pack", link=result_of("again.id"))], "committed"),
        ([optional("card", id="again")], "committed"),
    ],
)
def test_a_hold_is_released_alone_unless_a_required_step_was_given_its_receipt(later, status):
    with World(hold("card"), tool("pack")) as w:
        w.provider.next("capture_card", DECLINED)
        report = w.run(plan(optional("card"), *later))
        assert (report.status, report.done, len(w.provider.live)) == (status, 0, 0)


@pytest.mark.parametrize(
    ("how", "status"), [("recall", "compensated"), ("undone", "compensated"), ("accept", "closed")]
)
def test_a_plan_goes_no_further_without_an_item_whose_receipt_a_required_step_has(how, status):
    with World(tool("card"), tool("ship", delay=600)) as w:
        w.start(plan(optional("card"), step("card", id="again"), "ship"))
        w.advance(5)
        if how == "recall":
            preview = w.client.preview_recall(tool="card")
            assert [each.step for each in preview.unsent] == ["ship"]
            w.client.recall(preview, by="dana")
        else:
            w.client.evidence(w.report().receipts[0].key, outcome="reversed")
            w.resolve(how)
        w.advance(3600)
        assert (w.report().status, w.provider.made("ship")) == (status, [])


def test_accepting_the_unknown_undo_of_such_an_items_duplicate_closes_the_plan():
    with World(tool("card", undo={"lookup": None}), tool("ship", delay=86400)) as w:
        w.provider.always("undo_card", LOST_REQUEST)
        w.start(plan(optional("card"), step("card", id="again"), "ship"))
        w.advance(5)
        w.client.evidence(w.report().receipts[0].key, outcome="executed", reference="another")
        w.resolve("compensate")
        w.advance(7200)
        assert (w.resolve("accept").status, w.provider.made("ship")) == ("closed", [])


@pytest.mark.parametrize("doubled", [0, 7])
def test_a_row_that_is_listed_twice_fails_alone(doubled):
    steps = []
    for n, ref in enumerate(map(str, [*range(10), doubled])):
        steps += [
            optional("card", ref, id=f"c{n}", after=[]),
            optional("pack", ref, id=f"p{n}", after=[f"c{n}"]),
        ]
    with World(hold("card"), tool("pack")) as w:
        w.provider.next("capture_card", *[None] * doubled, DECLINED)
        report = w.run(plan(*steps))
        assert (report.status, report.done) == ("committed", 18)
        assert [len(w.provider.made(each)) for each in ("capture_card", "undo_pack", "undo_card")] == [
            9,
            1,
            1,
        ]


def test_nothing_irreversible_leaves_while_an_item_that_a_required_step_repeats_is_in_question():
    with World(tool("card"), tool("ship", "irreversible", gate="plan", residue="gone", delay=600)) as w:
        w.start(plan(optional("card"), step("card", id="again"), "ship"))
        w.client.approve(w.gate().id, by="dana")
        w.advance(5)
        reverse_first(w)
        w.advance(HOUR)
        assert not w.provider.made("ship")
        assert (w.resolve("executed").status, len(w.provider.made("ship"))) == ("committed", 1)


@pytest.mark.parametrize("needed", ["card", "again"])
@pytest.mark.parametrize("has_started", [False, True])
@pytest.mark.parametrize("how", ["lapse", "recall", "undone", "accept", "executed"])
def test_a_step_is_sent_only_while_what_it_needs_stands(how, has_started, needed):
    card = hold("card", within=60) if how == "lapse" else tool("card")
    pack = optional("pack", after=[needed, *["wait"] * (not has_started)])
    with World(card, tool("wait", delay=600), tool("pack", delay=600)) as w:
        w.start(plan(optional("card"), optional("card", id="again"), step("wait", after=[]), pack))
        w.advance(5)
        if how == "recall":
            preview = w.client.preview_recall(tool="card")
            assert [each.step for each in preview.unsent] == ["pack"]
            w.client.recall(preview, by="dana")
        elif how != "lapse":
            reverse_first(w)
            w.advance(HOUR)
            assert not w.provider.made("pack")
            w.resolve(how)
        w.advance(HOUR)
        assert w.report().status == ("closed" if how == "accept" else "committed")
        assert len(w.provider.made("pack")) == (how == "executed")


def test_a_skipped_step_leaves_no_gate_open():
    with World(tool("card"), tool("ship", "irreversible", residue="gone")) as w:
        w.run(plan(optional("card"), optional("ship", after=["card"])))
        assert w.gate().step == "ship"
        reverse_first(w)
        report = w.resolve("undone")
        assert (report.status, report.skipped, w.client.inbox().gates) == ("committed", 1, [])


@pytest.mark.parametrize(
    ("repeat", "lost", "left"), [(step, ["ship", "again"], []), (optional, ["again"], ["ship"])]
)
def test_a_recall_withdraws_a_repeat_that_would_do_it_again(repeat, lost, left):
    with World(tool("card"), tool("wait", delay=60), tool("ship")) as w:
        w.start(plan(optional("card"), "wait", repeat("card", id="again"), "ship"))
        w.advance(5)
        preview = w.client.preview_recall(text="card-1")
        assert [each.step for each in preview.unsent if each.step != "wait"] == lost
        assert w.client.recall(preview, by="dana").result(HOUR).status == "completed"
        w.advance(HOUR)
        assert [each for each in w.provider.history if each != "wait"] == ["card", "undo_card", *left]


def test_a_recall_of_one_row_leaves_the_other_rows_a_step_that_they_share():
    steps = []
    for n in "012":
        steps += [optional("refund", n, id=f"r{n}", after=[]), optional("tell", id=f"t{n}", after=[f"r{n}"])]
    with World(tool("refund"), tool("tell", delay=600)) as w:
        w.start(plan(*steps))
        w.advance(5)
        preview = w.client.preview_recall(text=w.report().receipts[0].key)
        assert [each.step for each in preview.unsent] == ["t0"]
        w.client.recall(preview, by="dana")
        w.advance(HOUR)
        assert len(w.provider.made("tell")) == 1


def test_steps_that_wait_for_a_case_before_they_start_hold_up_no_other():
    packs = batch("pack", limits.STEPS_AT_ONCE, after=["again", "wait"])
    with World(tool("card"), tool("wait", delay=60), tool("pack"), tool("note")) as w:
        first = optional("card"), optional("card", id="again"), step("wait", after=[])
        w.start(plan(*first, *packs, optional("note", after=["wait"])))
        w.advance(5)
        reverse_first(w)
        w.advance(HOUR)
        assert w.provider.history == ["card", "wait", "note"]
        assert w.resolve("executed").done == len(packs) + 4


def test_a_retried_step_starts_though_those_that_wait_for_it_have_all_the_room():
    mail = tool("mail", "irreversible", gate="plan", residue="it is sent")
    packs = batch("pack", limits.STEPS_AT_ONCE, after=["card", "mail"])
    with World(mail, tool("account"), tool("card"), tool("pack", delay=600)) as w:
        w.start(plan(optional("account"), step("card", after=["account"]), "mail", *packs))
        w.client.approve(w.gate().id, by="dana")
        w.advance(5)
        w.client.evidence(w.key("card"), outcome="reversed")
        for choice in ("undone", "retry"):
            w.client.resolve(w.case().id, choice, by="dana")
        w.advance(HOUR)
        assert (w.report().status, len(w.provider.made("pack"))) == ("committed", len(packs))


def test_an_item_that_was_excused_is_required_once_a_required_step_has_its_receipt():
    with World(tool("card"), tool("wait", delay=600), tool("ship", delay=HOUR)) as w:
        w.start(plan(optional("card"), "wait", step("card", id="again"), "ship"))
        w.advance(5)
        w.client.evidence(w.report().receipts[0].key, outcome="executed", reference="another")
        w.client.resolve(w.case().id, "accept", by="dana")
        w.advance(700)
        reverse_first(w)
        assert (w.resolve("undone").status, w.provider.made("ship")) == ("compensated", [])


@pytest.mark.parametrize(
    ("choice", "state", "sends"), [("undone", "COMPENSATED", 2), ("executed", "CLOSED", 1)]
)
def test_a_reversal_opens_a_case_after_a_duplicate_was_accepted(choice, state, sends):
    with World(tool("card")) as w:
        key = w.run(plan("card")).receipts[0].key
        w.client.evidence(key, outcome="executed", reference="another")
        w.resolve("accept")
        reverse_first(w)
        assert w.case().kind == "reversed"
        assert w.resolve(choice).receipts[0].current_state == state
        assert w.client.call("card", {"ref": "1"}, intent="later").replayed == (sends == 1)
        assert w.provider.history == ["card"] * sends
