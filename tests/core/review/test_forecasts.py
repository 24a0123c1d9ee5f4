"""What a choice is said to do is what it does. So too for attaching evidence to a case."""

import pytest
from pydantic import BaseModel, SecretStr

import counterfoil as cf
from counterfoil.model.protocol import verbs
from tests.core.review.test_cases import CASES, unknown
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE
from tests.support.reviewing import asked, choice, opened
from tests.support.world import plan, refused, result_of, step, tool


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
    w.resolve("compensate")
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
        attach(w, filed, case)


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
