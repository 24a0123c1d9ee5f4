"""A form that is sent twice counts once. One that differs from what was recorded never passes for it."""

from tests.support.provider import LOST_RESPONSE
from tests.support.world import plan, tool
from tests.web.test_incidents import run


def test_a_corrected_id_is_refused_and_the_same_one_again_is_not(world):
    w = world(tool("fax", lookup=None))
    w.provider.next("fax", LOST_RESPONSE)
    [case] = w.run(plan("fax")).cases

    async def story(door):
        form = {"csrf": await door.sign_in("dana"), "choice": "executed"}
        sent = [form | {"entry.executed.id": each} for each in ("fax-9", "fax-9", "fax-1")]
        answers = [await door.http.post(f"/cases/{case.id}", data=each) for each in sent]
        assert [each.status_code for each in answers] == [303, 303, 409]

    run(w, story)
    assert w.report().receipts[0].provider_reference == "fax-9"


def test_an_amendment_is_known_again_by_what_was_typed_before_it_was_normalized(world):
    pay = tool("pay", gate="step")
    pay.normalize(lambda op: {"ref": op.args.ref.upper()})
    w = world(pay)
    [gate] = w.run(plan("pay")).gates

    async def story(door):
        form = {"csrf": await door.sign_in("dana"), "verb": "amend"}
        sent = [{"arg.ref": "a"}, {"arg.ref": "a", "only_look": "maybe"}, {"arg.ref": "b"}]
        answers = [
            await door.http.post(f"/gates/{gate.id}/amend?step=pay", data=form | each) for each in sent
        ]
        assert [each.status_code for each in answers] == [303, 303, 409]

    run(w, story)
    w.settle("it")
    assert [each["ref"] for each in w.provider.records] == ["A"]
