"""Stripe gives a hold and its capture one id, and names only that in a dispute."""

import counterfoil as cf
from tests.support.provider import After
from tests.support.world import hold, plan, states


def test_chargeback_of_a_captured_hold_opens_a_case_though_both_have_its_reference(world):
    w = world(hold("card", lookup=None))
    w.provider.next("capture_card", After(cf.Pending("card-1")))
    w.start(plan("card"))
    w.client.evidence(w.key("capture_card"), outcome="executed", reference="card-1")
    assert [each.provider_reference for each in w.settle("it").receipts] == ["card-1", "card-1"]

    assert not w.client.evidence(reference="card-1", outcome="rejected").matched
    assert w.client.evidence(reference="card-1", outcome="reversed").matched
    assert (w.case().kind, w.case().tool) == ("reversed", "card")
    assert states(w.resolve("undone")) == {"card": "COMPENSATED", "capture_card": "COMPENSATED"}
    assert w.provider.history == ["card", "capture_card"]


def test_the_refund_of_a_capture_whose_duplicate_was_accepted_opens_no_case(world):
    w = world(hold("card"))
    w.run(plan("card"))
    w.client.evidence(w.key("capture_card"), outcome="executed", reference="another")
    w.resolve("accept")
    w.client.recall(w.client.preview_recall(tool="card"), by="dana").result(3600)
    assert w.client.evidence(w.key("capture_card"), outcome="reversed").matched
    assert (states(w.report())["card"], w.report().cases) == ("COMPENSATED", [])
