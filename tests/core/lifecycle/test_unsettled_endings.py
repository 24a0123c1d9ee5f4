"""What was left unsettled is neither undone blindly nor passed off as done."""

import pytest

from tests.support.provider import LOST_RESPONSE, Slow
from tests.support.world import DECLINED, hold, plan, refused, tool


def test_cancel_never_releases_a_hold_whose_confirm_is_under_review(world):
    w = world(hold("card"))
    w.provider.next("capture_card", Slow(5, LOST_RESPONSE))
    w.start(plan("card"))
    w.provider.land("capture_card", w.key("capture_card"))
    w.settle("it")
    assert w.case().kind == "duplicate"

    w.cancel()
    assert w.provider.history == ["card", "capture_card", "capture_card"]

    assert w.resolve("compensate").status == "compensated"
    assert (w.provider.asked("undo_card"), w.provider.live) == ([], ["card-1"])


def test_hold_that_a_person_closed_unconfirmed_is_not_replayed_as_a_payment(world):
    w = world(hold("card"), tool("book"))
    w.provider.next("book", DECLINED)
    w.provider.next("undo_card", DECLINED)
    (case,) = w.run(plan("card", "book")).cases
    assert w.resolve("accept").status == "closed"

    with refused("busy", "without settling it"):
        w.run(plan("card", "book", intent="second"))
    assert w.provider.history == ["card"]

    w.client.resolve(case.id, "retry", by="dana")
    w.advance(1)
    assert w.run(plan("card", "book", intent="second")).status == "committed"
    assert w.provider.live == ["card-2", "book-1", "capture_card-1"]


@pytest.mark.parametrize("effect", ["compensatable", "irreversible"])
def test_undo_preview_names_a_step_that_was_closed_while_unknown(world, effect):
    w = world(tool("charge"), tool("wire", effect, lookup=None))
    w.provider.next("wire", LOST_RESPONSE)
    if w.run(plan("charge", "wire")).gates:
        w.approve()
    w.resolve("accept")

    (obstacle,) = w.client.preview_undo("it").cannot
    assert obstacle.step == "wire"
    assert "may have happened" in obstacle.reason


def test_undo_never_releases_a_hold_whose_confirm_was_closed_while_unknown(world):
    w = world(hold("card", lookup=None), tool("book"))
    w.provider.next("capture_card", LOST_RESPONSE)
    w.run(plan("card", "book"))
    w.resolve("accept")

    assert [each.step for each in w.client.preview_undo("it").cannot] == ["card"]
    w.client.undo("it", by="dana").result()
    assert w.provider.history == ["card", "book", "capture_card", "undo_book"]
