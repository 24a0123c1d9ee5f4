"""Looking before a plan runs, and undoing it afterwards."""

import pytest

import counterfoil as cf
from tests.support.provider import LOST_RESPONSE, Slow
from tests.support.world import DAY, DECLINED, HOUR, hold, plan, refused, result_of, step, tool, usd


def forecasts(preview):
    return {each.tool: each.forecast for each in preview.envelopes}


def test_check_shows_envelopes_gates_residue_and_the_point_of_no_return(world):
    charge = tool("charge", amount=usd, escalate_to="finance", undo={"residue": "A fee", "within": 90 * DAY})

    @charge.precondition
    def has_funds(op):
        return op.deps.send("checked", op.key)

    w = world(tool("read", "read_only"), charge, tool("wire", "irreversible", authority="treasury"))
    preview = w.client.check(plan("read", step("charge", "INV-1"), "wire"))
    assert preview.envelopes[1].model_dump(exclude={"args", "after", "alternate", "reason", "result"}) == {
        "step": "charge",
        "tool": "charge",
        "effect": "compensatable",
        "intent": "charge",
        "operation_identity": "charge(ref=INV-1)",
        "authority": "any approver approves the plan, since charge can't be undone without a trace",
        "preconditions": "has_funds",
        "idempotency": "sent again only once a lookup proves that it didn't happen",
        "postconditions": "none",
        "verification": "its response, or a lookup that is exact after 60 s",
        "compensation": "undo_charge, within 90 days; leaves: A fee",
        "resolution_deadline": "15 min after its outcome becomes unknown",
        "audit_evidence": "its arguments, each attempt and its answer, each lookup, "
        "what its checks return, its approval",
        "escalation": "a case for finance",
        "gate": "plan",
        "residue": "A fee",
        "amount": 1,
        "currency": "USD",
        "forecast": "send",
        "shape": "once",
        "before": None,
        "optional": False,
    }
    assert preview.approvals == [
        "the plan: charge can't be undone without a trace",
        "step wire: treasury approves it, since wire can't be undone",
    ]
    assert (preview.residue, preview.point_of_no_return, w.provider.requests) == (["A fee"], "wire", [])


def test_dry_run_reads_and_simulates_but_sends_and_claims_nothing(world):
    charge = tool("charge", amount=usd, locks=lambda args: ["account"])
    charge.simulate(lambda op: {"id": f"for {op.args.cents}"})
    policy = cf.Policy(budgets=[cf.Budget(name="one", tools=["charge"], limit=1)])
    w = world(tool("read", "read_only"), charge, tool("book"), tool("last"), policy=policy)
    written = plan(
        step("read", cents=7),
        step("charge", cents=result_of("read.cents")),
        step("book", link=result_of("charge.id")),
        step("last", link=result_of("book.id")),
    )
    preview = w.client.dry_run(written)
    assert forecasts(preview) == {"read": "read", "charge": "send", "book": "send", "last": "unknown"}
    assert preview.envelopes[2].args["link"] == "for 7"
    assert (w.provider.history, w.client.list().transactions) == (["read"], [])
    assert w.run(written).status == "committed"


def test_dry_run_shows_what_would_be_replayed_and_what_would_conflict(world):
    w = world(tool("a"), tool("b"), tool("c"))
    w.run(plan("a", "b", intent="first"))
    written = plan("a", step("b", cents=5), step("c", link=result_of("a.id")))
    preview = w.client.dry_run(written)
    assert forecasts(preview) == {"a": "replay", "b": "conflict", "c": "send"}
    assert (preview.refusal.step, preview.envelopes[2].args["link"]) == ("b", "a-1")
    with refused("conflict"):
        w.client.check(written)
    assert w.client.check(plan("a", "b", intent="first")).joins == "committed"


def test_dry_run_replays_for_as_long_as_admission_would(world):
    w = world(tool("a", identity_for=60), tool("b"))
    w.run(plan("a", intent="first"))
    w.replace_worker(tool("a"), tool("b"), after=DAY)
    preview = w.client.dry_run(plan("a", step("b", link=result_of("a.id"))))
    assert (forecasts(preview), preview.envelopes[1].args["link"]) == ({"a": "replay", "b": "send"}, "a-1")


def test_dry_run_follows_a_failed_precondition_to_the_alternate_or_stops(world):
    eu = tool("eu")
    eu.precondition(lambda op: False)
    w = world(eu, tool("us"), tool("last"))
    assert forecasts(w.client.dry_run(plan("eu", "last"))) == {"eu": "rejected", "last": "skip"}
    preview = w.client.dry_run(plan(step("eu", otherwise=[step("us")]), "last"))
    assert forecasts(preview) == {"eu": "rejected", "us": "send", "last": "send"}


def test_dry_run_does_not_make_a_gated_read(world):
    w = world(tool("read", "read_only", gate="step"))
    assert (w.client.dry_run(plan("read")).envelopes[0].gate, w.provider.requests) == ("step", [])


def test_undo_runs_in_reverse_order_days_later_and_only_once(world):
    w = world(tool("a"), hold("card"), tool("c"))
    w.run(plan("a", "card", "c"))
    w.replace_worker(after=40 * DAY)
    w.provider.next("undo_c", LOST_RESPONSE)
    previewed = [each.tool for each in w.client.preview_undo("it").compensations]
    report = w.client.undo("it", by="dana", note="withdrawn").result()
    assert (report.status, report.reason) == ("compensated", "dana asked for an undo: withdrawn")
    assert w.provider.history[4:] == previewed == ["undo_c", "undo_capture_card", "undo_a"]
    with refused("prohibited", "Nothing of 'it' is left"):
        w.client.undo("it", by="dana")


def test_undo_of_a_step_takes_those_that_depend_on_it(world):
    w = world(*map(tool, "abcd"))
    w.run(plan("a", "b", "c", step("d", after=["a"])))
    assert w.client.undo("it", by="dana", step="b").result().status == "closed"
    assert (w.provider.history[4:], w.provider.live) == (["undo_c", "undo_b"], ["a-1", "d-1"])
    assert (w.client.undo("it", by="dana").result().status, w.provider.live) == ("compensated", [])


def test_undo_preview_names_the_residue_and_what_can_no_longer_be_undone(world):
    w = world(
        tool("a", undo={"residue": "A fee"}), tool("b", undo={"within": HOUR}), tool("wire", "irreversible")
    )
    w.run(plan("a", "b", "wire"))
    w.approve()
    w.approve()
    w.advance(DAY)
    preview = w.client.preview_undo("it")
    assert (preview.residue, w.provider.history[3:]) == (["A fee"], [])
    assert {each.step: each.reason for each in preview.cannot} == {
        "b": "undo_b had to run within 60 min",
        "wire": "it has no compensation",
    }
    assert (w.client.undo("it", by="dana").result().status, w.provider.live) == ("closed", ["b-1", "wire-1"])


def test_undo_names_those_that_relied_on_the_effect_and_waits_for_them(world):
    w = world(tool("charge"), tool("book"))
    w.run(plan("charge"))
    w.provider.next("book", Slow(10))
    w.start(plan("charge", "book", intent="second"))
    assert w.client.preview_undo("it").relied_on_by == ["second"]
    with refused("busy", "'second' relies on"):
        w.client.undo("it", by="dana")

    w.settle("second")
    w.client.undo("second", by="dana").result()
    assert w.provider.live == ["charge-1"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"by": "agent"}, "not_allowed"),
        ({"by": "sam"}, "not_allowed"),
        ({"by": "dana", "step": "z"}, "invalid_args"),
    ],
)
def test_undo_needs_the_right_person_and_a_real_step(world, options, code):
    people = [cf.Approver(name="dana", roles=["finance"]), cf.Approver(name="sam")]
    w = world(tool("charge", undo={"authority": "finance"}), policy=cf.Policy(approvers=people))
    w.run(plan("charge"))
    with refused(code):
        w.client.undo("it", **options)
    assert w.provider.live == ["charge-1"]
    assert (w.client.undo("it", by="dana").result().status, w.provider.live) == ("compensated", [])


def test_running_transaction_cannot_be_undone(world):
    w = world(tool("a"), tool("wire", "irreversible"))
    w.run(plan("a", "wire"))
    with refused("busy", "Cancel"):
        w.client.undo("it", by="dana")


def test_undo_that_fails_opens_a_case(world):
    w = world(tool("a"))
    w.run(plan("a"))
    w.provider.next("undo_a", DECLINED)
    w.client.undo("it", by="dana")
    assert [each.kind for each in w.settle("it").cases] == ["undo_failed"]
