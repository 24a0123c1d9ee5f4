"""Each kind of case, and where each of its choices leads. Late and reversed effects are in test_evidence."""

import pytest

import counterfoil as cf
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, After
from tests.support.world import DAY, DECLINED, HOUR, hold, plan, refused, result_of, step, tool

FOUND = {"id": "fax-1"}


def unknown(world, act=LOST_RESPONSE, *others, **options):
    w = world(tool("book"), tool("fax", lookup=None, **options), tool("last"), *others)
    w.provider.next("fax", act)
    w.run(plan("book", "fax", "last"))
    return w


def unverified(world):
    down, charge = [ConnectionError()], tool("charge")

    @charge.postcondition
    def check(op):
        if down:
            raise down[0]

    w = world(charge, tool("last"))
    w.run(plan("charge", "last"))
    down.clear()
    return w


def partial(world):
    w = world(tool("book"), tool("mail", "irreversible", dedupes_for=DAY))
    w.provider.next("mail", After(cf.PartlyExecuted("one of three recipients was refused")))
    w.run(plan("book", "mail"))
    w.approve()
    return w


def undo_failed(world, **undo):
    w = world(tool("book"), tool("charge", undo=undo), tool("last"))
    w.provider.next("last", DECLINED)
    w.provider.next("undo_charge", *[DECLINED] * (not undo))
    w.run(plan("book", "charge", "last"))
    return w


def undo_authority(world):
    return undo_failed(world, authority="finance")


def no_return(world):
    w = world(tool("book"), tool("wire", "irreversible"), tool("last"))
    w.provider.next("last", DECLINED)
    w.run(plan("book", "wire", step("last", link=result_of("wire.id"))))
    w.approve()
    return w


def hold_lapsed(world):
    w = world(hold("card", within=HOUR), tool("ship", "irreversible"))
    (gate,) = w.run(plan("card", "ship")).gates
    w.advance(HOUR + 1)
    w.client.approve(gate.id, by="dana")
    w.advance(60)
    return w


def confirm_failed(world):
    w = world(hold("a"), hold("b"))
    w.provider.next("capture_b", DECLINED)
    w.run(plan("a", "b"))
    return w


# For each: its kind, the provider's records when it opens, and each choice's ending and further records.
CASES = {
    unknown: (
        "unknown",
        "book fax",
        {
            "executed": ("committed", "last"),
            "not_executed": ("committed", "fax last"),
            "accept": ("closed", ""),
        },
    ),
    unverified: (
        "unverified",
        "charge",
        {
            "executed": ("committed", "last"),
            "retry": ("committed", "last"),
            "compensate": ("compensated", "undo_charge"),
            "undone": ("compensated", ""),
            "accept": ("closed", ""),
        },
    ),
    partial: (
        "partial",
        "book mail",
        {"executed": ("committed", ""), "undone": ("compensated", "undo_book"), "accept": ("closed", "")},
    ),
    undo_failed: (
        "undo_failed",
        "book charge",
        {
            "retry": ("compensated", "undo_charge undo_book"),
            "undone": ("compensated", "undo_book"),
            "accept": ("closed", "undo_book"),
        },
    ),
    undo_authority: (
        "undo_authority",
        "book charge",
        {
            "compensate": ("compensated", "undo_charge undo_book"),
            "undone": ("compensated", "undo_book"),
            "accept": ("closed", "undo_book"),
        },
    ),
    no_return: (
        "no_return",
        "book wire",
        {"retry": ("committed", "last"), "compensate": ("closed", "undo_book"), "accept": ("closed", "")},
    ),
    hold_lapsed: (
        "hold_lapsed",
        "card",
        {
            "retry": ("committed", "capture_card ship"),
            "compensate": ("compensated", "undo_card"),
            "accept": ("closed", ""),
        },
    ),
    confirm_failed: (
        "confirm_failed",
        "a b capture_a",
        {
            "retry": ("committed", "capture_b"),
            "compensate": ("compensated", "undo_b undo_capture_a"),
            "accept": ("closed", ""),
        },
    ),
}


@pytest.mark.parametrize(
    ("arrange", "choice"), [(each, choice) for each in CASES for choice in CASES[each][2]]
)
def test_each_choice_of_a_case_leads_to_its_ending(world, arrange, choice):
    kind, before, endings = CASES[arrange]
    w = arrange(world)
    assert (w.report().status, w.case().kind, w.case().choices) == ("needs_review", kind, [*endings])
    assert w.provider.history == before.split()

    report, (status, after) = w.resolve(choice), endings[choice]
    assert (report.status, report.cases) == (status, [])
    assert w.provider.history == f"{before} {after}".split()


def test_case_says_what_a_person_needs_to_act(world):
    w = world(tool("book", undo={"within": DAY}), tool("fax", lookup=None, escalate_to="office"))
    w.provider.next("fax", LOST_RESPONSE)
    began = w.now
    (case,) = w.run(plan("book", step("fax", "555"))).cases
    assert (case.step, case.args["ref"], case.key, case.role) == ("fax", "555", w.key("fax"), "office")
    assert "may or may not have happened" in case.summary
    assert [each.detail for each in case.evidence] == ["ConnectionError: the response was lost"]
    (valid,) = case.compensations
    assert (valid.tool, round((valid.until - began).total_seconds())) == ("undo_book", DAY)
    w.advance(DAY)
    assert w.case().compensations == []


def test_not_executed_is_offered_only_once_no_attempt_can_land(world):
    w = unknown(world, LOST_REQUEST, resolve_within=1, timeout=30)
    assert w.case().choices == ["executed", "accept"]
    with refused("prohibited", "can still land"):
        w.resolve("not_executed")
    w.advance(35)
    assert (w.resolve("not_executed").status, len(w.provider.made("fax"))) == ("committed", 1)


@pytest.mark.parametrize(("act", "choice"), [(LOST_RESPONSE, "executed"), (LOST_REQUEST, "not_executed")])
def test_cancelled_transaction_undoes_nothing_until_its_case_is_resolved(world, act, choice):
    w = unknown(world, act)
    assert (w.cancel().status, w.provider.asked("undo_book")) == ("needs_review", [])
    assert (w.resolve(choice, result=FOUND).status, w.provider.live) == ("compensated", [])
    assert len(w.provider.asked("fax")) == 1


def test_accepting_an_unknown_irreversible_step_after_a_cancel_undoes_nothing(world):
    w = world(tool("charge"), tool("wire", "irreversible", lookup=None))
    w.provider.next("wire", LOST_RESPONSE)
    w.run(plan("charge", "wire"))
    w.approve()
    w.cancel()
    assert (w.resolve("accept").status, w.provider.live) == ("closed", ["charge-1", "wire-1"])


def test_accepting_an_unknown_confirm_after_a_cancel_does_not_release_its_hold(world):
    w = world(hold("card", lookup=None))
    w.provider.next("capture_card", LOST_RESPONSE)
    w.run(plan("card"))
    w.cancel()
    assert (w.resolve("accept").status, w.provider.history) == ("closed", ["card", "capture_card"])


def test_cancel_after_an_irreversible_step_undoes_nothing_by_itself(world):
    w = world(tool("book"), tool("wire", "irreversible"))
    w.run(plan("book", "wire", step("wire", "2", id="second")))
    w.approve()
    (case,) = w.cancel().cases
    assert (case.kind, case.choices, w.provider.live) == (
        "no_return",
        ["compensate", "accept"],
        ["book-1", "wire-1"],
    )


@pytest.mark.parametrize(("act", "choice"), [(LOST_RESPONSE, "executed"), (LOST_REQUEST, "not_executed")])
def test_identity_closed_while_unknown_stays_blocked_until_it_is_resolved(world, act, choice):
    w = unknown(world, act)
    case = w.case().id
    w.resolve("accept")
    with refused("busy", case):
        w.client.submit(plan("fax", intent="second"))
    w.client.resolve(case, choice, by="dana", result=FOUND)
    assert w.run(plan("fax", intent="second")).status == "committed"
    assert len(w.provider.made("fax")) == 1


@pytest.mark.parametrize(("act", "choice"), [(LOST_RESPONSE, "executed"), (LOST_REQUEST, "not_executed")])
def test_unknown_compensation_is_a_case_and_the_steps_before_it_wait(world, act, choice):
    w = world(tool("book"), tool("charge", undo={"lookup": None}), tool("last"))
    w.provider.next("last", DECLINED)
    w.provider.next("undo_charge", act)
    (case,) = w.run(plan("book", "charge", "last")).cases
    assert (case.tool, w.provider.asked("undo_book")) == ("undo_charge", [])
    assert (w.resolve(choice).status, w.provider.live) == ("compensated", [])


def test_compensation_past_its_deadline_is_not_sent_or_offered(world):
    w = world(tool("charge", undo={"within": HOUR}), tool("wire", "irreversible"))
    w.run(plan("charge", "wire"))
    w.advance(2 * HOUR)
    (case,) = w.deny().cases
    assert (case.kind, case.choices, w.provider.history) == ("undo_failed", ["undone", "accept"], ["charge"])


def test_case_is_resolved_once_and_only_with_one_of_its_choices(world):
    w = unknown(world)
    case = w.case().id
    with refused("invalid_args", "Choose one of: executed, not_executed, accept"):
        w.resolve("compensate")
    with refused("not_allowed"):
        w.resolve("executed", by="agent")
    assert w.resolve("EXECUTED").receipts[1].verification_method == "person:dana"
    with refused("conflict", "decided already: executed by dana"):
        w.client.resolve(case, "not_executed", by="sam")
    assert w.provider.history == ["book", "fax", "last"]


def test_named_outcome_closes_the_transaction(world):
    w = unknown(world, outcomes=["written_off"])
    report = w.resolve("written_off")
    assert (report.status, report.receipts[1].reason) == ("closed", "dana chose written_off")
    assert w.provider.history == ["book", "fax"]


def corrected(world):
    notice = tool("notice", "irreversible", locks=lambda args: ["customer"])
    return unknown(world, LOST_RESPONSE, notice, outcomes={"corrected": notice})


def test_corrective_tool_runs_with_the_arguments_of_the_step_and_the_person(world):
    w = corrected(world)
    with refused("invalid_args", "corrected runs notice"):
        w.resolve("corrected", result={"cents": "half"})
    report = w.resolve("corrected", result={"cents": 50})
    assert [(each["ref"], each["cents"]) for each in w.provider.made("notice")] == [("1", 50)]
    assert (report.status, report.receipts[-1].approved_by) == ("closed", "dana")


@pytest.mark.parametrize(("choice", "notices"), [("retry", 1), ("accept", 0)])
def test_corrective_tool_that_fails_is_a_case(world, choice, notices):
    w = corrected(world)
    w.provider.next("notice", DECLINED)
    (case,) = w.resolve("corrected").cases
    assert (case.kind, case.choices) == ("fix_failed", ["retry", "accept"])
    assert (w.resolve(choice).status, len(w.provider.made("notice"))) == ("closed", notices)


def test_corrective_tool_on_a_closed_transaction_frees_its_locks(world):
    notice = tool("notice", locks=lambda args: ["customer"])
    w = world(tool("a", outcomes={"corrected": notice}), tool("fax", lookup=None), notice)
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan("a", "fax"))
    w.resolve("accept")
    w.client.evidence(w.key("a"), outcome="reversed")
    w.resolve("corrected")
    assert w.run(plan(step("notice", "2"), intent="second")).status == "committed"
    assert len(w.provider.made("notice")) == 2


def test_case_left_alone_is_raised_again_at_growing_intervals(world):
    told = []
    w = world(
        tool("fax", lookup=None, resolve_within=HOUR), notify=lambda case: told.append((case.raised, w.now))
    )
    w.provider.next("fax", LOST_RESPONSE)
    (case,) = w.run(plan("fax")).cases
    w.advance(4 * DAY)
    hours = [(raised, round((at - case.opened_at).total_seconds() / HOUR)) for raised, at in told]
    assert hours == [(1, 0), (2, 1), (3, 3), (4, 7), (5, 15), (6, 31), (7, 55), (8, 79)]


def test_notify_that_fails_is_tried_again_and_holds_nothing_up(world):
    tries = []

    def notify(gate):
        tries.append(gate.id)
        if len(tries) < 3:
            raise ConnectionError

    w = world(tool("wire", "irreversible"), notify=notify)
    (gate,) = w.run(plan("wire")).gates
    w.advance(DAY)
    assert (tries, w.approve().status) == ([gate.id] * 3, "committed")


def test_inbox_is_paged_with_the_earliest_deadline_first(world):
    w = world(tool("wire", "irreversible"), tool("fax", lookup=None))
    for n in range(3):
        w.run(plan(step("wire", n), intent=f"wire-{n}"))
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan("fax"))
    first = w.client.inbox(limit=2)
    second = w.client.inbox(limit=2, after=first.next)
    assert [each.intent for each in (*first.cases, *first.gates, *second.gates)] == [
        "it",
        "wire-0",
        "wire-1",
        "wire-2",
    ]
    assert second.next is None
