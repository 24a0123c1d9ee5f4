"""After a decision, a person is told what came of it, and not what was chosen."""

from counterfoil.model.protocol import verbs
from tests.core.review.test_cases import undo_failed, unknown
from tests.support.provider import LOST_RESPONSE
from tests.support.reviewing import opened, shown
from tests.support.world import DECLINED, hold, plan, refused, step, tool


def came_of(w, item):
    found = opened(w, item).aftermath
    return found.verdict, found.text, [each.id for each in found.links]


def gated(world):
    w = world(tool("book"), tool("order", gate="step"))
    return w, w.run(plan("book", "order")).gates[0]


def test_an_approval_is_good_only_while_its_step_stands(world):
    w, gate = gated(world)
    assert opened(w, gate).aftermath is None
    w.approve()
    assert came_of(w, gate) == ("done", "It is done. The provider's reference is order-1.", [])
    w.client.evidence(w.key("order"), outcome="reversed", source="bank")
    said = "It needs a person: bank says that order was reversed after it had been confirmed."
    assert came_of(w, gate) == ("needs_person", said, [w.case().id])


def test_an_approved_order_that_is_refused_is_not_done(world):
    w, gate = gated(world)
    w.provider.next("order", DECLINED)
    w.approve()
    assert came_of(w, gate) == ("not_done", "It was not done: declined", [])


def test_a_denial_says_how_far_undoing_got_and_is_not_its_own_earlier_denial(world):
    w, gate = gated(world)
    w.provider.next("undo_book", DECLINED)
    w.deny(note="No")
    assert came_of(w, gate) == (
        "needs_person",
        "It was not sent. Undoing needs a person: 0 of 1 step undone.",
        [w.case().id],
    )
    w.resolve("retry")
    assert came_of(w, gate)[:2] == ("undone", "It was not sent. All that it had done is undone: 1 step.")
    assert opened(w, gate).item.earlier_denials == []

    [again] = w.run(plan("book", "order"), again=True).gates
    w.deny(note="No")
    assert opened(w, again).item.earlier_denials == ["Step 'order' was denied by dana: No"]
    assert came_of(w, gate)[0] == "undone"


def test_a_case_that_a_chargeback_closed_leads_to_the_new_case(world):
    w = unknown(world)
    case = w.case()
    w.client.evidence(w.key("fax"), outcome="reversed")
    verdict, _, links = came_of(w, case)
    assert (verdict, links, w.case().kind) == ("needs_person", [w.case().id], "reversed")


def test_a_retry_that_fails_leads_to_the_new_case_even_once_that_is_closed(world):
    w = undo_failed(world)
    first = w.case()
    w.provider.next("undo_charge", DECLINED)
    w.advance(1)
    second = w.resolve("retry").cases[0]
    assert came_of(w, first)[::2] == ("needs_person", [second.id])
    w.resolve("accept")
    assert came_of(w, first)[::2] == ("left", [second.id])


def test_an_undo_that_fails_or_leaves_something_is_never_called_done(world):
    w = world(tool("a"), tool("b"), tool("mail", "irreversible"))
    w.run(plan("a", "b", "mail"))
    w.approve()
    w.provider.next("undo_a", DECLINED)
    w.client.undo("it", by="dana")
    assert w.settle("it").reason == "dana asked for an undo."
    found = shown(w, verbs.GetDecisions(intent="it"))
    assert (found.last_undo.by, found.turned_back.text) == (
        "dana",
        "Undoing needs a person: 1 of 3 steps undone.",
    )
    w.resolve("retry")
    after = shown(w, verbs.GetDecisions(intent="it")).turned_back
    assert (after.verdict, after.details) == ("left", ["Mail: cents 100, ref 1. It still stands."])
    assert w.provider.live == ["mail-1"]


def test_a_case_that_was_accepted_unsettled_is_linked_until_it_is_settled(world):
    w = unknown(world)
    case = w.case()
    w.resolve("accept")
    assert [(each.id, each.is_unsettled) for each in shown(w, verbs.GetDecisions(intent="it")).decided] == [
        (case.id, True)
    ]
    assert came_of(w, case)[0] == "left"
    w.client.resolve(case.id, "executed", by="dana")
    assert not shown(w, verbs.GetDecisions(intent="it")).decided[0].is_unsettled


def test_a_batch_counts_its_steps_and_names_those_that_went_wrong(world):
    w = world(tool("pay", gate="plan", lookup=None))
    w.provider.next("pay", None, DECLINED, LOST_RESPONSE)
    [gate] = w.run(plan(*(step("pay", n, id=f"p{n}", after=[]) | {"optional": True} for n in "123"))).gates
    w.approve()
    found = opened(w, gate).aftermath
    assert (found.text, len(found.details)) == ("Of 3 steps: 1 waiting for a person, 1 not done, 1 done.", 2)


def test_the_note_of_whoever_loses_a_race_is_in_the_journal(world):
    w, gate = gated(world)
    w.approve()
    with refused("conflict"):
        w.client.deny(gate.id, by="femi", note="That vendor is a fraud")
    assert w.client.get("it").journal()[-1].text.endswith("Their note: That vendor is a fraud")


def test_a_finished_transaction_with_a_chargeback_needs_review_until_that_is_settled(world):
    w = world(tool("pay"))
    w.run(plan(step("pay", "0"), intent="fine"))
    w.run(plan("pay"))
    w.client.evidence(w.key("pay"), outcome="reversed")
    [listed] = w.client.list(status="needs_review").transactions
    assert (listed.intent, listed.status, listed.open_cases, w.report().open_cases) == (
        "it",
        "committed",
        1,
        1,
    )
    w.resolve("executed")
    assert w.client.list(status="needs_review").transactions == []


def test_sending_back_an_optional_step_does_not_hide_that_the_rest_was_sent(world):
    w = world(tool("mail", gate="plan"), tool("pay"))
    [gate] = w.run(plan(step("mail") | {"optional": True}, step("pay", after=[]))).gates
    w.client.send_back(gate.id, by="dana", note="Rude")
    w.advance(60)
    assert (came_of(w, gate)[1], w.provider.live) == ("Of 2 steps: 1 not done, 1 done.", ["pay-1"])


def test_a_hold_whose_confirm_is_unknown_is_never_called_unconfirmed(world):
    w = world(hold("card", gate="step"))
    [gate] = w.run(plan("card")).gates
    w.provider.next("capture_card", LOST_RESPONSE)
    w.provider.lookups_work = False
    w.approve()
    w.resolve("accept")
    assert came_of(w, gate)[:2] == ("left", "It was held, and may have been confirmed too.")


def test_an_alternate_is_named_and_so_is_the_first_try_if_it_lands_late(world):
    w = world(tool("a", gate="plan"), tool("b"))
    w.provider.next("a", DECLINED)
    [gate] = w.run(plan(step("a", otherwise=[step("b")]))).gates
    w.approve()
    verdict, text, _ = came_of(w, gate)
    assert verdict == "left" and text.startswith("a was not done, so an alternate took its place: B:")
    w.client.undo("it", by="dana")
    w.settle("it")
    w.client.evidence(w.key("a"), outcome="executed", reference=w.provider.land("a", w.key("a"))["id"])
    assert came_of(w, gate)[0] == "needs_person"
    w.resolve("accept")
    assert shown(w, verbs.GetDecisions(intent="it")).turned_back.verdict == "left"


def test_a_chargeback_of_another_step_is_no_failure_of_a_finished_undo(world):
    w = world(tool("a"), tool("b"))
    w.run(plan("a", "b"))
    w.client.undo("it", by="dana", step="b")
    w.settle("it")
    w.client.evidence(w.key("a"), outcome="reversed")
    assert shown(w, verbs.GetDecisions(intent="it")).turned_back.text.startswith("Partly undone: 1 of 2")
