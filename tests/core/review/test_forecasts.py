"""What a choice is said to do is what it does. So too for attaching evidence to a case."""

import pytest
from pydantic import BaseModel, SecretStr

import counterfoil as cf
from counterfoil.model.protocol import verbs
from tests.core.review.test_cases import CASES, no_return, unknown
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE
from tests.support.reviewing import asked, choice, opened
from tests.support.world import hold, plan, refused, result_of, step, tool, usd


def resolve(w, case, name, preview):
    return asked(w, verbs.Resolve(input={"case": case.id, "as": name, "by": "dana", "preview": preview}))


def attach(w, filed, case, by="dana", roles=None, tenant=None, **more):
    given = {"case": case.id, "evidence": filed.id, "by": by, **more}
    return asked(w, verbs.Attach(input=given, roles=roles), by, tenant)


@pytest.mark.parametrize(("arrange", "name"), [(each, name) for each in CASES for name in CASES[each][2]])
def test_each_choice_undoes_just_what_it_listed_and_looking_changes_nothing(world, arrange, name):
    w = arrange(world)
    before, case, had = w.report(), w.case(), len(w.provider.records)
    forecast = choice(w, case, name).forecast
    assert w.report() == before
    resolve(w, case, name, forecast.id)
    w.advance(0.01)
    w.settle("it")
    undone = [(each["kind"], each["of"]) for each in w.provider.records[had:] if "of" in each]
    assert [each.tool for each in forecast.undoes] == [kind for kind, _ in undone]
    assert [each.reference for each in forecast.undoes] == [of for _, of in undone]


def test_undoing_a_duplicate_lists_the_extra_effect_alone(world):
    w = world(tool("a"), tool("b"), tool("c"))
    w.run(plan("a", "b", "c"))
    twin = w.provider.land("b", w.key("b"))
    w.client.evidence(w.key("b"), outcome="executed", reference=twin["id"])
    forecast = choice(w, w.case(), "compensate").forecast
    assert [(each.tool, each.reference) for each in forecast.undoes] == [("undo_b", "b-2")]
    case = w.case()
    w.resolve("compensate")
    assert opened(w, case).aftermath.text.endswith("is b-1. An extra one has been undone: b-2.")
    assert w.provider.live == ["a-1", "b-1", "c-1"]


def test_saying_that_it_happened_undoes_it_once_the_plan_has_turned_back(world):
    w = unknown(world)
    case = w.case()
    early = choice(w, case, "executed").forecast
    assert (early.undoes, early.then) == ([], ["The transaction goes on, with 1 step still to send."])
    w.cancel()
    assert [each.tool for each in choice(w, case, "executed").forecast.undoes] == ["undo_fax", "undo_book"]
    with refused("conflict", "has changed since it was shown"):
        resolve(w, case, "executed", early.id)
    assert w.provider.history == ["book", "fax"]


@pytest.mark.parametrize(
    ("attempts", "undoes", "said"),
    [
        (2, [], "It sends again: Fax: cents 100, ref 1."),
        (1, ["undo_book"], "1 unsent step will never be sent."),
    ],
)
def test_saying_that_it_did_not_happen_resends_or_turns_back(world, attempts, undoes, said):
    w = unknown(world, LOST_REQUEST, attempts=attempts)
    forecast = choice(w, w.case(), "not_executed").forecast
    assert ([each.tool for each in forecast.undoes], forecast.then[0]) == (undoes, said)


def test_a_choice_asks_for_what_later_steps_and_a_correction_need(world):
    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=cf.FOREVER, residue=None)
    def credit(ref: str, account: str, why: str = ""): ...

    w = world(tool("fax", lookup=None, outcomes={"credited": credit}), tool("last"), credit)
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan("fax", step("last", link=result_of("fax.id"), memo=result_of("fax.page.size"))))
    entries = {
        each.name: [(one.path, one.required) for one in each.entries] for each in opened(w, w.case()).choices
    }
    assert entries == {
        "executed": [("id", True), ("page.size", True)],
        "not_executed": [],
        "accept": [],
        "credited": [("account", True), ("why", False)],
    }


def test_attached_evidence_settles_the_case_once_and_names_who_attached_it(world):
    w = unknown(world, escalate_to="finance")
    case, filed = w.case(), w.client.evidence("theirs", outcome="executed", reference="fax-1", source="faxco")
    assert [each.id for each in asked(w, verbs.GetEvidence(name=filed.id)).candidates] == [case.id]
    with refused("not_allowed", "lacks the role"):
        attach(w, filed, case, roles=[])
    with refused("conflict", "has changed"):
        attach(w, filed, case, preview="other")
    assert len(w.client.unmatched().evidence) == 1

    attach(
        w,
        filed,
        case,
        preview=asked(w, verbs.GetEvidence(name=filed.id, case=case.id)).forecast.id,
        note="Ours",
    )
    report = w.settle("it")
    assert (report.status, report.receipts[1].provider_reference) == ("committed", "fax-1")
    assert (w.provider.history, w.client.unmatched().evidence) == (["book", "fax", "last"], [])
    assert any("attach by dana: Ours" in each.text for each in w.client.get("it").journal())
    with refused("conflict", "matched already"):
        attach(w, filed, case, note="Late")
    assert w.client.get("it").journal()[-1].text.endswith("Their note: Late")


def test_evidence_is_not_attached_where_it_would_mislead(world):
    w = world(tool("fax", lookup=None), tool("last"))
    w.provider.next("fax", None, LOST_RESPONSE)
    w.run(plan(step("fax", "0"), intent="earlier"))
    w.run(plan("fax", step("last", link=result_of("fax.kind"))))
    case = w.case()
    with refused("conflict", "the reference of another fax"):
        attach(w, w.client.evidence("theirs", outcome="executed", result={"id": "fax-1", "kind": "a"}), case)
    with refused("invalid_args", "Later steps need 'kind'"):
        attach(w, w.client.evidence(outcome="executed", reference="fax-2"), case)
    foreign = w.client.acting_as("hook", "acme").evidence(
        outcome="executed", result={"kind": "a"}, reference="x"
    )
    with refused("not_found", "no case"):
        attach(w, foreign, case)
    with refused("not_found", "no evidence"):
        asked(w, verbs.GetEvidence(name=foreign.id), tenant="zeta")
    assert w.case() == case

    w.client.evidence(w.provider.records[0]["key"], outcome="reversed")
    with refused("prohibited", "takes no evidence"):
        attach(w, w.client.evidence(outcome="executed", reference="fax-9"), w.case("earlier"))


def test_opened_evidence_hides_what_any_tool_keeps_secret(world):
    class Card(BaseModel):
        id: str
        pin: SecretStr

    @cf.tool(effect="read_only")
    def read() -> Card: ...

    w = world(read)
    filed = w.client.evidence(
        outcome="executed", reference="c1", result={"id": "c1", "pin": "4321", "log": "4321!"}
    )
    assert asked(w, verbs.GetEvidence(name=filed.id)).result == {
        "id": "c1",
        "pin": "*" * 10,
        "log": "*" * 10 + "!",
    }


def test_attaching_goes_by_the_tools_own_reference(world):
    w = world(tool("pay", lookup=None, reference="key"), tool("last"))
    w.provider.next("pay", None, LOST_RESPONSE)
    [alices] = w.run(plan(step("pay", "alice"), intent="alice")).receipts
    w.run(plan(step("pay", "bob"), "last"))
    with refused("conflict", "the reference of another pay"):
        attach(w, w.client.evidence("theirs", outcome="executed", result={"key": alices.key}), w.case())


def test_a_choice_says_which_holds_are_then_confirmed(world):
    w = world(hold("card", amount=usd), tool("fax", lookup=None))
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan(step("card", cents=240_000), "fax"))
    said = "If the rest succeeds, this hold is then confirmed: Card: ref 1 (2,400 USD)."
    assert [choice(w, w.case(), each).forecast.then.count(said) for each in ("executed", "accept")] == [1, 0]


def test_a_choice_says_that_a_waiting_recall_then_undoes_it(world):
    w = unknown(world)
    recall = w.client.recall(w.client.preview_recall(tool="fax"), by="dana")
    assert [each.tool for each in choice(w, w.case(), "executed").forecast.undoes] == ["undo_fax"]
    w.resolve("executed", result={"id": "fax-1"})
    assert (recall.result().status, w.provider.live) == ("completed", ["book-1"])


def test_a_choice_is_refused_once_a_release_has_become_a_refund(world):
    w = world(hold("card", lookup=None), tool("fax"))
    w.provider.next("capture_card", LOST_RESPONSE)
    w.run(plan("card", "fax"))
    w.cancel()
    w.client.evidence(w.key("fax"), outcome="reversed")
    cases = {each.kind: each for each in w.report().cases}
    forecast = choice(w, cases["reversed"], "undone").forecast
    assert [each.tool for each in forecast.undoes] == ["undo_card"]
    w.client.resolve(cases["unknown"].id, "executed", by="femi", result={"id": "capture_card-1"})
    with refused("conflict", "has changed since it was shown"):
        resolve(w, cases["reversed"], "undone", forecast.id)


def test_an_undo_that_is_known_not_to_run_is_not_promised(world):
    w = world(tool("book", undo={"within": 60}), tool("fax", lookup=None))
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan("book", "fax"))
    w.cancel()
    forecast = choice(w, w.case(), "executed").forecast
    assert [each.tool for each in forecast.undoes] == ["undo_fax"]
    assert forecast.then[0].startswith("The time in which undo_book could undo book has passed. A case opens")


def test_a_resend_is_said_to_wait_for_a_halt(world):
    w = unknown(world, LOST_REQUEST)
    w.client.halt(w.client.agent, by="dana")
    assert "again, once its agent is released" in choice(w, w.case(), "not_executed").forecast.then[0]


def test_a_correction_is_shown_with_what_it_inherits(world):
    credit = tool("credit", "irreversible", amount=usd)
    w = world(tool("fax", lookup=None, amount=usd, outcomes={"credited": credit}), credit)
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan(step("fax", cents=240_000)))
    said = choice(w, w.case(), "credited").forecast.then[0]
    assert "cents 240000 (2,400 USD)" in said and said.endswith("That can't be undone.")


def test_a_step_whose_tool_is_gone_cannot_be_retried_and_its_case_still_opens(world):
    w = no_return(world)
    w.replace_worker(tool("book"), tool("wire", "irreversible"))
    assert [each.name for each in opened(w, w.case()).choices] == ["compensate", "accept"]


@pytest.mark.parametrize("first", [step("fax"), step("fax", "0", otherwise=[step("fax")])])
def test_what_a_later_step_takes_by_way_of_a_replay_is_needed_too(world, first):
    w = world(tool("fax", lookup=None), tool("last"))
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan(first, step("fax", id="twin"), step("last", link=result_of("twin.id"))))
    assert w.case().needs == ["id"]
    assert w.resolve("executed", result={"id": "fax-1"}).status == "committed"


@pytest.mark.parametrize("retried_first", [True, False])
def test_a_closed_transaction_is_said_to_undo_a_step_that_turns_out_wrong(world, retried_first):
    outage, a, b = [ConnectionError()], tool("a"), tool("b")

    def check(op):
        if outage:
            raise outage[0]
        raise cf.Rejected("the wrong room")

    a.postcondition(check)
    b.postcondition(check)
    w = world(a, b)
    w.run(plan("a", step("b", after=[])))
    w.advance(7 * 86_400)
    cases = {each.step: each for each in w.report().cases}
    order = [("b", "retry"), ("a", "accept")]
    for name, chosen in order if retried_first else reversed(order):
        forecast = choice(w, cases[name], chosen).forecast
        resolve(w, cases[name], chosen, forecast.id)
    assert not forecast.undoes
    assert "If it turns out to have gone wrong, this is still undone: B: cents 100, ref 1." in forecast.then
    outage.clear()
    assert w.settle("it").status == "closed"
    assert w.provider.live == ["a-1"]
