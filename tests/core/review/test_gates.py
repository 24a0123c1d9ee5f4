"""Gates follow compensability, and what is sent is what was shown."""

import pytest
from pydantic import SecretStr

import counterfoil as cf
from tests.support.provider import Slow
from tests.support.world import DAY, DECLINED, HOUR, plan, refused, result_of, step, tool, usd

TRACE = {"residue": "Stays on the statement"}


def wire(**options):
    return tool("wire", "irreversible", **options)


@pytest.mark.parametrize(
    ("effect", "options", "gates"),
    [
        ("read_only", {}, []),
        ("compensatable", {}, []),
        ("idempotent", {"dedupes_for": DAY, "residue": None}, []),
        ("idempotent", {"dedupes_for": DAY, **TRACE}, [None]),
        ("compensatable", {"undo": TRACE}, [None]),
        ("compensatable", {"authority": "finance"}, [None]),
        ("compensatable", {"gate": "step"}, ["act"]),
        ("read_only", {"gate": "step"}, ["act"]),
        ("irreversible", {}, ["act"]),
        ("irreversible", {"gate": "plan", **TRACE}, [None]),
    ],
)
def test_gate_is_derived_from_the_contract(world, effect, options, gates):
    w = world(tool("act", effect, **options))
    assert [each.step for each in w.run(plan("act")).gates] == gates
    if gates:
        assert w.provider.requests == []
        assert w.approve().receipts[0].approved_by == "dana"
    assert w.provider.history == ["act"]


def test_one_plan_gate_comes_before_any_effect_and_lists_the_residue(world):
    w = world(tool("book"), tool("charge", undo=TRACE), tool("mail", undo={"residue": "It was read"}))
    (gate,) = w.run(plan("book", "charge", step("mail", link=result_of("charge.id")))).gates
    assert (gate.residue, w.provider.requests) == (["Stays on the statement", "It was read"], [])
    assert gate.steps[1].args["link"] == {"$from": "charge.id"}
    assert (w.approve().status, w.provider.history) == ("committed", ["book", "charge", "mail"])


def test_step_whose_amount_comes_from_a_result_is_gated_once_that_is_known(world):
    w = world(tool("book"), tool("charge", undo=TRACE, amount=usd))
    (gate,) = w.run(plan(step("book", cents=4200), step("charge", cents=result_of("book.cents")))).gates
    assert (gate.step, gate.steps[0].amount, w.provider.history) == ("charge", 42, ["book"])


def test_irreversible_step_is_gated_with_its_exact_arguments_after_the_steps_before_it(world):
    w = world(tool("book"), wire())
    w.provider.next("book", Slow(5))
    assert w.start(plan("book", step("wire", link=result_of("book.id")))).report().gates == []
    assert w.settle("it").gates[0].steps[0].args["link"] == "book-1"


def test_denial_undoes_the_steps_before_it(world):
    w = world(tool("book"), wire())
    w.run(plan("book", "wire"))
    report = w.deny(note="wrong account")
    assert (report.status, w.provider.history) == ("compensated", ["book", "undo_book"])
    assert report.reason == "Step 'wire' was denied by dana: wrong account"


def test_gate_expires_into_a_denial_after_72_hours(world):
    w = world(wire())
    (gate,) = w.run(plan("wire")).gates
    w.advance(72 * HOUR - 5)
    assert w.report().status == "awaiting_approval"
    w.advance(10)
    with refused("conflict", "expired"):
        w.client.approve(gate.id, by="dana")
    assert (w.report().status, w.provider.requests) == ("rejected", [])


def test_of_two_open_gates_only_the_approved_arguments_are_sent(world):
    w = world(wire())
    gates = w.run(plan(step("wire", "A", id="a"), step("wire", "B", id="b", after=[]))).gates
    by_ref = {each.steps[0].args["ref"]: each.id for each in gates}
    w.client.approve(by_ref["B"], by="dana")
    w.advance(1)
    w.client.deny(by_ref["A"], by="dana")
    w.advance(HOUR)
    assert [each["ref"] for each in w.provider.requests] == ["B"]


@pytest.mark.parametrize("cents", [10, 99_999])
def test_each_wire_needs_its_own_approval(world, cents):
    w = world(wire())
    (first,) = w.run(plan(step("wire", "A", id="a", cents=10), step("wire", "B", id="b", cents=cents))).gates
    assert w.approve().gates[0].id != first.id
    with refused("conflict", "decided already: approve by dana"):
        w.client.approve(first.id, by="dana")
    assert [each["ref"] for each in w.provider.requests] == ["A"]


def test_provider_gets_what_the_approver_saw_though_normalize_changes_its_mind(world):
    directory, made = {"ABC": "vendor-1"}, wire()
    made.normalize(lambda op: {"ref": directory[op.args.ref]})
    w = world(made)
    assert w.run(plan(step("wire", "ABC"))).gates[0].steps[0].args["ref"] == "vendor-1"
    directory["ABC"] = "vendor-2"
    w.replace_worker()
    w.approve()
    assert [each["ref"] for each in w.provider.requests] == ["vendor-1"]


def test_plan_approval_does_not_cover_what_normalize_later_replaces(world):
    charge = tool("charge", undo=TRACE)
    charge.normalize(lambda op: {"ref": "someone else"})
    w = world(tool("book"), charge)
    w.run(plan("book", step("charge", link=result_of("book.id"))))
    assert w.approve().gates[0].steps[0].args["ref"] == "someone else"
    assert w.provider.history == ["book"]


def test_old_approval_does_not_fit_a_rerun_and_the_new_gate_shows_the_denial(world):
    w = world(wire())
    (old,) = w.run(plan("wire")).gates
    w.deny(note="not this vendor")
    (new,) = w.run(plan("wire"), again=True).gates
    w.signal("approve", {"gate": old.id, "by": "dana"})
    with refused("conflict"):
        w.client.approve(old.id, by="dana")
    assert (w.gate().id, w.provider.requests) == (new.id, [])
    assert "not this vendor" in new.earlier_denials[0]


def test_denial_is_shown_when_the_same_thing_comes_under_another_intent(world):
    w = world(wire())
    w.run(plan("wire"))
    w.deny(note="not this vendor")
    assert "not this vendor" in w.run(plan("wire", intent="second")).gates[0].earlier_denials[0]


@pytest.mark.parametrize("name", ["agent", " AGENT "])
def test_agent_cannot_approve_its_own_request(world, name):
    w = world(wire())
    w.run(plan("wire"))
    with refused("not_allowed", "is the agent that asked"):
        w.approve(by=name)
    assert w.provider.requests == []


def test_approval_outlives_the_worker(world):
    w = world(wire())
    w.run(plan("wire"))
    with w.delaying("perform", DAY):
        w.client.approve(w.gate().id, by="dana")
        w.advance(1)
    w.replace_worker(after=HOUR)
    w.advance(2 * DAY)
    assert (w.report().status, len(w.provider.requests)) == ("committed", 1)
    assert [each.kind for each in w.client.get("it").journal()].count("gate_opened") == 1


def test_delayed_step_is_sent_once_after_its_delay_through_a_restart(world):
    w = world(wire(delay=HOUR))
    w.run(plan("wire"))
    w.advance(100)
    w.client.approve(w.gate().id, by="dana")
    w.advance(600)
    w.replace_worker(after=60)
    assert w.settle("it").status == "committed"
    assert [round(each["at"]) for each in w.provider.requests] == [100 + HOUR]


def test_cancel_during_the_delay_stops_the_step(world):
    w = world(tool("book"), wire(delay=HOUR))
    w.run(plan("book", "wire"))
    w.client.approve(w.gate().id, by="dana")
    w.advance(HOUR - 1)
    w.cancel()
    w.advance(DAY)
    assert w.provider.history == ["book", "undo_book"]


@pytest.mark.parametrize(
    "steps",
    [["wire", "book"], ["book", step("wire", after=[])], [step("book", otherwise=[step("wire")]), "mail"]],
)
def test_irreversible_step_that_stands_too_early_is_refused(world, steps):
    w = world(tool("book"), tool("mail"), wire())
    with refused("irreversible_too_early"):
        w.client.submit(plan(*steps))


def test_order_that_the_refusal_suggests_passes(world):
    w = world(tool("book"), tool("mail"), wire())
    steps = {"wire": step("wire"), "mail": step("mail", link=result_of("wire.id")), "book": step("book")}
    with refused("irreversible_too_early") as caught:
        w.client.submit(plan(*steps.values()))
    order = caught.value.remedy.partition(": ")[2].rstrip(".").split(", ")
    w.run(plan(*map(steps.get, order)))
    assert (w.approve().status, w.provider.history) == ("committed", ["book", "wire", "mail"])


def test_pivot_may_stand_first(world):
    w = world(tool("book"), wire(pivot=True))
    w.run(plan("wire", "book"))
    assert (w.approve().status, w.provider.history) == ("committed", ["wire", "book"])


def test_alternate_is_gated_like_any_step(world):
    w = world(tool("charge"), wire())
    w.provider.next("charge", DECLINED)
    (gate,) = w.run(plan(step("charge", otherwise=[step("wire")]))).gates
    assert (gate.steps[0].tool, gate.steps[0].alternate, w.provider.records) == ("wire", 1, [])
    assert (w.approve().status, w.provider.live) == ("committed", ["wire-1"])


def test_replayed_step_needs_no_second_approval(world):
    w = world(wire())
    w.run(plan("wire"))
    w.approve()
    report = w.run(plan("wire", intent="second"))
    assert (report.status, report.receipts[0].approved_by) == ("committed", "dana")
    assert len(w.provider.requests) == 1


@pytest.mark.parametrize("how", ["undo", "recall"])
def test_a_secret_in_the_note_of_an_undo_is_not_in_the_report(world, how):
    @cf.tool(effect="compensatable", identity=["ref"], dedupes_for=DAY, residue=None)
    def enrol(ref: str, card: SecretStr): ...

    @enrol.compensation(residue=None)
    def withdraw(op: cf.Operation): ...

    w = world(enrol)
    w.client.call("enrol", {"ref": "1", "card": "card-4242"}, intent="it")
    what = "it" if how == "undo" else w.client.preview_recall(agent="agent")
    getattr(w.client, how)(what, by="dana", note="card-4242 was stolen").result()
    shown = w.report().model_dump_json()
    assert ("was stolen" in shown, "card-4242" in shown) == (True, False)


def test_secret_reaches_the_provider_and_nobody_else(world, caplog):
    @cf.tool(effect="irreversible", identity=["ref"])
    async def pay(op, ref: str, card: SecretStr):
        await op.deps.send("pay", op.key, card=card.get_secret_value())
        raise RuntimeError(f"no answer for {card.get_secret_value()}")

    caplog.set_level("DEBUG")
    told = []
    w = world(pay, notify=told.append)
    written = plan(step("pay", card="4242-secret"))
    seen = [w.client.dry_run(written), w.run(written), w.approve(), w.client.get("it").journal()]
    seen += [w.resolve("executed", result={"id": "p", "card": "4242-secret"}), told, caplog.text]
    with refused("conflict") as caught:
        w.client.submit(plan(step("pay", card="other"), intent="second"))
    assert w.provider.records[0]["card"] == "4242-secret"
    assert "no answer for **********" in repr(seen)
    assert "4242-secret" not in repr([seen, caught.value])
