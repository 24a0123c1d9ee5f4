"""One intention has one live effect, in whatever words it is asked for."""

import asyncio
from decimal import Decimal

import pytest

import counterfoil as cf
from tests.support.provider import LOST_RESPONSE, Slow
from tests.support.world import DAY, DECLINED, HOUR, hold, plan, refused, result_of, step, tool


def test_reworded_request_gets_the_first_receipt(world):
    charge = tool("charge")
    charge.normalize(lambda op: {"ref": {"ABC": "vendor-481"}.get(op.args.ref, op.args.ref)})
    w = world(charge)
    first = w.client.call("charge", {"ref": "ABC"}, intent="a")
    again = w.client.acting_as("other").call("charge", {"ref": "vendor-481", "memo": "retry"}, intent="b")
    assert [each["ref"] for each in w.provider.requests] == ["vendor-481"]
    assert (first.replayed, again.replayed, again.result) == (False, True, first.result)
    assert "NOTHING NEW HAPPENED" in str(again)


def test_one_number_in_any_spelling_and_keys_in_any_order_are_one_intention(world):
    w = world(tool("charge", identity=["ref", "link"]))
    spellings = [
        {"ref": 500, "cents": 5, "link": {"a": 1, "b": 2.5}},
        {"ref": 500.0, "cents": 5.0, "link": {"b": 2.50, "a": 1.0}},
        {"link": {"b": Decimal("2.5"), "a": "1"}, "cents": "5", "ref": "500"},
    ]
    receipts = [w.client.call("charge", args, intent=f"try-{n}") for n, args in enumerate(spellings)]
    assert [each.replayed for each in receipts] == [False, True, True]
    assert w.provider.live == ["charge-1"]


def test_instalments_in_the_identity_are_two_payments(world):
    w = world(tool("charge", identity=["ref", "link"]))
    receipts = [
        w.client.call("charge", {"ref": "INV-1", "link": instalment}, intent=f"pay-{n}")
        for n, instalment in enumerate([1, 2, 2])
    ]
    assert ["NOTHING NEW HAPPENED" in str(each) for each in receipts] == [False, False, True]
    assert [each["link"] for each in w.provider.records] == [1, 2]


def test_other_material_arguments_conflict_until_the_first_is_undone(world):
    w = world(tool("charge"))
    w.run(plan("charge"))
    with refused("conflict", "already exists in 'it', with cents=100") as caught:
        w.client.call("charge", {"ref": "1", "cents": 999}, intent="more")
    assert caught.value.field == "cents"

    w.client.undo("it", by="dana").result()
    w.client.call("charge", {"ref": "1", "cents": 999}, intent="more")
    assert w.provider.live == ["charge-2"]


def test_twenty_requests_at_once_charge_once(world):
    w = world(tool("charge"))
    w.provider.always("charge", Slow(1))

    async def race():
        ask = w.async_client.call
        return await asyncio.gather(*(ask("charge", {"ref": "1"}, intent=f"try-{n}") for n in range(20)))

    receipts = w.wait(race())
    assert w.provider.live == ["charge-1"]
    assert sorted(each.replayed for each in receipts) == [False] + [True] * 19


def test_identity_that_is_still_unknown_is_busy_after_a_bounded_wait(world):
    w = world(tool("charge", lookup=None), busy_wait=10)
    w.provider.next("charge", LOST_RESPONSE)
    w.start(plan("charge"))
    began = w.now
    with refused("busy", "held by the transaction 'it'"):
        w.client.submit(plan("charge", intent="second"))
    assert 10 <= (w.now - began).total_seconds() < 12
    assert len(w.provider.requests) == 1


def test_second_request_never_holds_a_receipt_for_a_charge_that_is_then_refunded(world):
    w = world(tool("charge"), tool("book"))
    w.provider.dedupes.add("charge")
    w.provider.next("book", Slow(5, DECLINED))
    w.start(plan("charge", "book"))
    receipt = w.client.call("charge", {"ref": "1"}, intent="second")
    assert not receipt.replayed
    assert w.provider.live == [receipt.provider_reference] == ["charge-2"]


def test_identity_is_busy_while_its_undo_may_yet_land(world):
    w = world(tool("charge", undo={"lookup": None}), tool("book"))
    w.provider.next("book", DECLINED)
    w.provider.next("undo_charge", LOST_RESPONSE)
    w.run(plan("charge", "book"))
    with refused("busy"):
        w.client.submit(plan("charge", intent="second"))


def test_rejected_identity_gets_a_new_key(world):
    w = world(tool("charge"))
    w.provider.next("charge", DECLINED)
    w.run(plan("charge"))
    assert w.run(plan(step("charge", cents=5), intent="second")).status == "committed"
    assert len({each["key"] for each in w.provider.requests}) == 2


def test_failure_never_undoes_an_effect_that_it_only_replayed(world):
    w = world(tool("charge"), tool("book"))
    w.run(plan("charge", intent="first"))
    w.provider.next("book", DECLINED)
    assert w.run(plan("charge", step("book", link=result_of("charge.id")))).status == "compensated"
    assert w.provider.asked("book")[0]["link"] == "charge-1"
    assert w.provider.live == ["charge-1"]


def test_same_step_twice_in_a_plan_is_sent_once_and_undone_once(world):
    w = world(tool("charge"), tool("book"))
    w.provider.next("book", DECLINED)
    w.run(plan("charge", step("charge", id="again", memo="twice"), "book"))
    assert w.provider.history == ["charge", "undo_charge"]


def test_hold_that_was_never_confirmed_is_not_replayed_as_a_payment(world):
    w = world(hold("card", within=HOUR), tool("ship", "irreversible"))
    w.run(plan("card", "ship"))
    w.advance(2 * HOUR)
    assert w.resolve("accept").status == "closed"
    with refused("conflict", "never confirmed"):
        w.client.submit(plan("card", "ship", intent="second"))

    w.client.undo("it", by="dana").result()
    w.run(plan("card", "ship", intent="second"))
    w.approve("second")
    assert w.provider.live == ["card-2", "capture_card-1", "ship-1"]


def test_transaction_identity_is_the_intent_and_the_material_arguments(world):
    w = world(tool("mail", identity="transaction"))
    w.run(plan("mail", step("mail", id="same", memo="x"), step("mail", id="other", cents=2)))
    w.run(plan("mail", intent="second"))
    assert [each["cents"] for each in w.provider.records] == [100, 2, 100]


def test_identity_lapses_after_identity_for(world):
    w = world(tool("top_up", identity_for=DAY))
    replayed = []
    for n, wait in enumerate([0, DAY - 60, 120, 60]):
        w.advance(wait)
        replayed.append(w.client.call("top_up", {"ref": "1"}, intent=f"try-{n}").replayed)
    assert replayed == [False, True, False, True]
    assert len({each["key"] for each in w.provider.records}) == 2


def test_reads_are_never_replayed(world):
    w = world(tool("read", "read_only"))
    for intent in "ab":
        w.run(plan("read", intent=intent))
    assert w.provider.history == ["read", "read"]


def test_same_plan_in_other_words_joins_its_transaction(world):
    w = world(tool("charge"), tool("book"))
    w.provider.next("charge", Slow(5))
    w.start(plan("charge", step("book", link=result_of("charge.id"))))
    reworded = plan(step("charge", id="a", memo="again"), step("book", id="b", link=result_of("a.id")))
    assert w.run(reworded).id == w.run(reworded | {"goal": "once more"}).id
    assert w.provider.live == ["charge-1", "book-1"]


@pytest.mark.parametrize(
    ("other", "says"),
    [
        (plan("charge"), "another number of steps"),
        (plan("book", "charge"), "has charge as its step"),
        (plan("charge", step("book", after=[])), "another order"),
        (plan("charge", step("book", "2")), "differs in ref of step 'book'"),
    ],
)
def test_materially_different_plan_under_the_same_intent_conflicts(world, other, says):
    w = world(tool("charge"), tool("book"))
    w.run(plan("charge", "book"))
    with refused("conflict", says):
        w.client.submit(other, again=True)
    assert len(w.provider.requests) == 2


def test_again_reruns_only_a_transaction_that_turned_back(world):
    w = world(tool("charge"), tool("book"))
    w.provider.next("book", DECLINED)
    written = plan("charge", "book")
    statuses = [w.run(written, again=again).status for again in (False, False, True, True)]
    assert statuses == ["compensated", "compensated", "committed", "committed"]
    assert w.provider.live == ["charge-2", "book-1"]


def test_tenants_share_neither_identities_nor_receipts(world):
    w = world(tool("charge"))
    acme, zeta = (w.client.acting_as("agent", name) for name in ("acme", "zeta"))
    receipts = [each.call("charge", {"ref": "1"}, intent="it") for each in (acme, zeta)]
    assert [each.provider_reference for each in receipts] == w.provider.live == ["charge-1", "charge-2"]
    assert receipts[0].key != receipts[1].key
    assert [each.tenant for each in acme.list().transactions] == ["acme"]
    assert not zeta.evidence(receipts[0].key, outcome="reversed").matched
    with refused("not_found"):
        w.client.get("it")


def test_new_argument_with_a_default_makes_no_conflict(world):
    @cf.tool(effect="idempotent", name="flag", identity=["ref"], dedupes_for=DAY, residue=None)
    async def newer(op, ref: str, cents: int = 100, region: str = "eu"):
        return await op.deps.send("flag", op.key)

    w = world(tool("flag", "idempotent", dedupes_for=DAY, residue=None))
    w.run(plan("flag"))
    w.replace_worker(newer)
    assert w.client.call("flag", {"ref": "1"}, intent="second").replayed
    with refused("conflict", "region"):
        w.client.call("flag", {"ref": "1", "region": "us"}, intent="third")
    assert len(w.provider.requests) == 1
