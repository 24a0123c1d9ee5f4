"""What was erased or pruned is still known to have been done."""

from decimal import Decimal

import pytest

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from counterfoil.engine.upgrades import Migration, check_tools, hold_after_restore
from tests.support.backend import of, to
from tests.support.erasing import ANN, dump, rows
from tests.support.provider import LOST_RESPONSE
from tests.support.world import DAY, DECLINED, HOUR, hold, plan, refused, result_of, step, tool, usd

CHARGE = {"ref": "INV-7", "cents": 500, "memo": ANN}


def charged(world, *more, **options):
    w = world(tool("charge", amount=usd), *more, **options)
    w.first = w.client.call("charge", CHARGE, intent=f"bill {ANN}")
    return w


@pytest.mark.parametrize("intent", [f"bill {ANN}", "another intent"])
@pytest.mark.parametrize("memo", [ANN, "in other words"])
def test_the_same_charge_gets_a_receipt_that_says_so(world, forget, intent, memo):
    w = charged(world)
    assert forget(w).transactions == 1
    again = w.client.call("charge", CHARGE | {"memo": memo}, intent=intent)
    assert w.provider.history == ["charge"]
    assert (again.current_state, again.replayed, again.erased) == ("COMMITTED", True, True)
    assert (again.args, again.result, again.amount, again.key) == ({}, None, 5, w.first.key)
    assert (again.provider_reference, again.requested_at) == ("charge-1", w.first.requested_at)
    assert "ALREADY DONE" in str(again) and "erased" in str(again)
    assert ANN not in dump(w) and "inv-7" not in dump(w)


@pytest.mark.parametrize("intent", [f"bill {ANN}", "another intent"])
@pytest.mark.parametrize("change", [{"cents": 501}, {"link": "x"}, {"cents": 100}])
def test_other_arguments_are_still_a_conflict(world, forget, intent, change):
    w = charged(world)
    forget(w)
    with refused("conflict"):
        w.client.call("charge", CHARGE | change, intent=intent)
    assert w.provider.history == ["charge"]


def test_a_tool_may_gain_an_argument_or_change_a_default(world, forget):
    def charge(default):
        async def send(op, ref: str, cents: int = default, memo: str = "", rush: bool = False):
            return await op.deps.send("charge", op.key)

        return cf.tool(
            effect="idempotent",
            name="charge",
            identity=["ref"],
            cosmetic=["memo"],
            dedupes_for=DAY,
            residue=None,
        )(send)

    w = world(tool("charge"))
    w.client.call("charge", {"ref": "1", "memo": ANN}, intent="a")
    forget(w)
    w.replace_worker(charge(200))
    assert w.client.call("charge", {"ref": "1"}, intent="b").replayed
    with refused("conflict"):
        w.client.call("charge", {"ref": "1", "cents": 200}, intent="c")


def test_what_was_undone_is_done_again_under_a_new_key(world, forget):
    w = charged(world)
    w.client.undo(f"bill {ANN}", by="dana").result()
    for _ in range(2):
        forget(w)
        assert w.client.call("charge", CHARGE, intent=f"bill {ANN}").current_state == "COMPENSATED"
        assert not w.client.call("charge", CHARGE, intent=f"bill {ANN}", again=True).replayed
        w.client.undo(f"bill {ANN}", by="dana").result()
    assert len({each["key"] for each in w.provider.made("charge")}) == 3
    assert w.client.stats().transactions == {"compensated": 3}


def test_an_identity_still_lapses(world, forget):
    w = world(tool("charge", identity_for=DAY))
    w.client.call("charge", CHARGE, intent="a")
    forget(w)
    assert w.client.call("charge", CHARGE, intent="b").replayed
    w.advance(DAY + 1)
    assert not w.client.call("charge", CHARGE, intent="c").replayed
    assert len({each["key"] for each in w.provider.made("charge")}) == 2


def test_an_open_transaction_that_runs_again_retraces_its_receipts(world, forget):
    w = world(tool("charge"), tool("note", identity="transaction"))

    def agent():
        tx = w.client.begin(f"chat {ANN}")
        return [tx.call("charge", CHARGE), tx.call("note", {"ref": ANN}, call_id="7")], tx.commit()

    first, _ = agent()
    forget(w)
    again, report = agent()
    assert [each.operation_id for each in again] == [each.operation_id for each in first]
    assert (report.status, w.provider.history) == ("committed", ["charge", "note"])
    with refused("prohibited"):
        w.client.begin(f"chat {ANN}").call("note", {"ref": "new"})


def test_a_scope_still_knows_a_call_that_only_its_intent_protects(world, forget):
    w = world(tool("note", identity="transaction", identity_for=DAY))
    box = Toolbox(w.async_client, w.client.tools(), f"ticket {ANN}", None, 60)
    for days, count in ((0, 1), (0, 1), (2, 2), (0, 2)):
        w.advance(days * DAY)
        w.wait(box.call(box.tools["note"], {"ref": "1"}))
        assert len(w.provider.records) == count
        forget(w)


def test_a_step_that_was_done_by_its_alternate_is_not_done_the_first_way(world, forget):
    w = world(tool("card"), tool("wire"))
    w.provider.next("card", DECLINED)
    written = step("card", memo=ANN, otherwise=[step("wire", memo=ANN)])
    w.run(plan(written, intent="a"))
    forget(w)
    assert w.run(plan(written, intent="b")).status == "committed"
    assert w.provider.history == ["wire"]


def test_the_agents_own_request_still_gets_the_amended_receipt(world, forget):
    w = world(tool("wire", "irreversible"))
    w.run(plan(step("wire", cents=900, memo=ANN)))
    w.approve(args={"cents": 400})
    forget(w)
    for cents in (900, 400):
        assert w.client.call("wire", {"ref": "1", "cents": cents}, intent=f"again {cents}").replayed
    assert "AMENDED" in str(w.report().receipts[0])
    assert [each["cents"] for each in w.provider.records] == [400]


def test_what_was_sent_back_still_meets_a_person(world, forget):
    w = world(tool("wire", "irreversible"))
    w.run(plan(step("wire", memo=ANN)))
    w.client.send_back(w.gate().id, by="dana", note=f"ask {ANN} first")
    w.settle("it")
    forget(w)
    assert w.run(plan("wire", intent="again")).status == "awaiting_approval"
    assert ANN not in dump(w)


def test_a_step_that_needs_an_erased_result_says_why_it_fails(world, forget):
    w = charged(world, tool("ship"))
    forget(w)
    report = w.run(plan(step("charge", "INV-7", cents=500), step("ship", link=result_of("charge.id"))))
    assert report.status == "rejected" and "has been erased" in report.reason
    assert w.provider.history == ["charge"]


def test_a_repeatable_tool_keeps_its_series(desk, forget):
    d = desk()
    first = d.refund(1000, f"a {ANN}")
    second = d.refund(5, f"b {ANN}", another=first.operation_id)
    forget(d)
    assert d.refund(5, "c").replays == second.operation_id
    assert d.refund(5, "d", another=first.operation_id).replays == second.operation_id
    with refused("conflict") as caught:
        d.refund(6, "e")
    assert not d.client.call(
        "refund", of(6), intent="f", another=caught.value.operation_id, wait=600
    ).replayed
    assert d.backend.refunded == [1000, 5, 6]


def test_a_setter_is_written_again_and_an_earlier_write_is_not_undone_over_it(desk):
    d = desk()
    d.set("pro", "first")
    d.set("basic", f"for {ANN}")
    d.client.erase(ANN, by="dana")
    assert "later write" in d.client.preview_undo("first").cannot[0].reason
    d.backend.plans["a"] = "someone else's"
    assert not d.client.call("set_plan", to("basic"), intent="again", wait=600).replayed
    assert d.backend.plans["a"] == "basic"


@pytest.mark.parametrize("by", ["key", "reference"])
@pytest.mark.parametrize("reference", ["charge-1", ANN])
def test_a_late_webhook_opens_no_case_and_brings_nothing_back(world, forget, by, reference):
    w = world(tool("charge", reference="id" if reference == "charge-1" else "memo"))
    first = w.client.call("charge", CHARGE, intent="it")
    forget(w)
    about = {"key": first.key} if by == "key" else {"reference": reference}
    for _ in range(2):
        filed = w.client.evidence(**about, outcome="executed", result=first.result, event_id="evt_1")
        assert filed.matched
    w.advance(HOUR)
    assert (w.client.inbox().cases, w.client.unmatched().evidence) == ([], [])
    assert (w.report().status, w.report().receipts[0].result) == ("committed", None)
    assert ANN not in dump(w)


def test_a_hold_and_its_confirm_are_still_one_effect(world, forget):
    w = world(hold("hold", amount=usd))
    w.run(plan(step("hold", memo=ANN)))
    forget(w)
    for each in w.provider.records:
        w.client.evidence(each["key"], outcome="executed", reference=each["id"])
    assert w.run(plan("hold", intent="again")).status == "committed"
    assert (w.provider.history, w.client.inbox().cases) == (["hold", "capture_hold"], [])
    assert w.client.exposure().balances[0].settled == 1


def test_a_real_chargeback_or_duplicate_still_opens_a_case_that_can_be_settled(world, forget):
    w = charged(world)
    forget(w)
    stats = w.client.stats()
    w.client.evidence(w.first.key, outcome="executed", reference="charge-2")
    duplicate = w.case(f"bill {ANN}")
    assert (duplicate.kind, duplicate.choices) == ("duplicate", ["undone", "accept"])
    w.resolve("undone", f"bill {ANN}")
    forget(w)
    assert w.client.stats().transactions == stats.transactions
    w.client.evidence(reference="charge-1", outcome="reversed")
    assert w.case(f"bill {ANN}").kind == "reversed"
    w.resolve("undone", f"bill {ANN}")
    (books,) = w.client.exposure().balances
    assert (books.origin, books.in_transit, books.settled) == (0, 0, 0)
    assert rows(w, "SELECT sum(amount) FROM counterfoil_v1_postings WHERE account = 'settled'") == [(0,)]
    decided = rows(w, "SELECT choice, decided_by FROM counterfoil_v1_decisions WHERE kind = 'case'")
    assert decided == [("undone", "dana")] * 2
    assert w.client.stats().operations == stats.operations
    assert not w.client.call("charge", CHARGE, intent="again").replayed


def test_a_chargeback_that_was_dealt_with_opens_no_case_when_it_is_delivered_again(world, forget):
    w, event = charged(world), {"reference": "charge-1", "outcome": "reversed", "event_id": "evt_1"}
    w.client.evidence(**event)
    w.resolve("executed", intent=f"bill {ANN}")
    assert forget(w).transactions == 1
    assert (w.client.evidence(**event).repeat, w.client.inbox().cases) == (True, [])


def test_what_only_evidence_knows_after_a_restore_is_not_sent_again(world, forget):
    forgotten = charged(world).first
    w = world(tool("charge", amount=usd))
    w.wait(hold_after_restore(w._cluster.engine))
    w.client.evidence(forgotten.key, outcome="executed", result=forgotten.result | {"memo": ANN})
    w.client.resume("charge", by="dana"), w.client.end_restore(by="dana")
    assert (forget(w).evidence, ANN in dump(w)) == (1, False)
    assert (w.client.call("charge", CHARGE, intent=f"bill {ANN}").key, w.provider.history) == (
        forgotten.key,
        [],
    )


def test_budgets_and_the_books_are_as_they_were(world, forget):
    budget = cf.Budget(name="daily", limit=8, currency="USD", window=DAY)
    w = charged(world, policy=cf.Policy(budgets=[budget]))
    w.provider.next("charge", LOST_RESPONSE)
    w.client.call("charge", {"ref": "2", "cents": 250, "memo": ANN}, intent="b")
    before = w.client.exposure(), w.client.stats()
    assert forget(w).transactions == 2
    assert (w.client.exposure(), w.client.stats()) == before
    assert before[0].balances[0].settled == Decimal("7.5")
    with refused("limit", "has 0.50 left"):
        w.client.call("charge", {"ref": "3"}, intent="c")


def test_it_can_no_longer_be_undone_recalled_or_audited(world, forget):
    w = charged(world)
    preview = w.client.preview_recall(tool="charge")
    assert forget(w).undos_ended == 1
    assert "erased" in w.client.preview_undo(f"bill {ANN}").cannot[0].reason
    with refused("prohibited"):
        w.client.undo(f"bill {ANN}", by="dana")
    (failed,) = w.client.recall(preview, by="dana").result().failed
    assert "erased" in failed.reason
    assert (w.client.audit().discrepancies, w.provider.history) == ([], ["charge"])


def test_an_undo_by_its_first_intent_says_that_it_is_erased(world, forget):
    forget(w := charged(world))
    with pytest.raises(cf.Refused, match="erased"):
        w.client.undo(f"bill {ANN}", by="dana", preview=w.client.preview_undo(f"bill {ANN}"))


def test_an_undo_still_warns_of_a_pruned_transaction_that_relies_on_it(world):
    w = world(tool("charge", undo={"within": DAY}))
    for intent in "ab":
        w.client.call("charge", CHARGE, intent=intent)
    assert w.client.prune(before=0, by="dana").transactions == 1
    assert w.client.preview_undo("a").relied_on_by == [w.report("b").intent]


def test_an_identity_is_not_changed_unawares(world, forget):
    w = charged(world)
    w.wait(check_tools(w._cluster.engine))
    forget(w)
    w.replace_worker(tool("charge", identity=["ref", "cents"]))
    with pytest.raises(cf.SetupError, match="--migrate-identity"):
        w.wait(check_tools(w._cluster.engine))
    with pytest.raises(cf.SetupError, match="--without-erased"):
        w.wait(check_tools(w._cluster.engine, Migration(["charge"])))
    w.wait(check_tools(w._cluster.engine, Migration(["charge"], without_erased=True)))
    assert not w.client.call("charge", CHARGE, intent="again").replayed
