"""An incomplete contract or policy stops the worker at start, with the tool, the part and the remedy."""

import re
import sys

import pytest

import counterfoil as cf
from tests.support.world import tool, usd


@pytest.fixture(autouse=True)
def _own_excepthook(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)


def pay(op, ref: str, memo: str = ""): ...


def hook(op): ...


def problem(*tools, **options):
    with pytest.raises(cf.SetupError) as caught:
        cf.Runtime(tools, **options)
    return str(caught.value)


FINAL = {"effect": "irreversible", "identity": ["ref"]}
IDEMPOTENT = {"effect": "idempotent", "identity": ["ref"]}


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "it needs effect=, one of read_only, idempotent, compensatable, irreversible"),
        ({"effect": "write"}, "it needs effect="),
        ({"effect": "irreversible"}, "it has no identity=. List the arguments"),
        (FINAL | {"identity": []}, "it has no identity="),
        (FINAL | {"effect": "compensatable"}, "it has no compensation. Add one with @pay.compensation"),
        (IDEMPOTENT | {"residue": None}, "it has no dedupes_for=. Say how long"),
        (IDEMPOTENT | {"dedupes_for": 60}, "it has no residue=. Say what stays"),
        ({"effect": "read_only", "residue": "a log line"}, "residue= is for a tool that is never undone"),
        (FINAL | {"gate": "never"}, 'gate= must be "plan" or "step"'),
        (FINAL | {"gate": "plan"}, 'gate="plan" lowers its gate, so it must state its residue='),
        (FINAL | {"identity": "ref"}, "identity= must be a list of argument names, such as ['ref']"),
        (
            FINAL | {"identity": ["invoice"]},
            "identity= names 'invoice', which is no argument. Use: ref, memo",
        ),
        (FINAL | {"identity": [["ref"]]}, "identity= names ['ref'], which is no argument"),
        (FINAL | {"cosmetic": "memo"}, "cosmetic= must be a list"),
        (FINAL | {"cosmetic": ["note"]}, "cosmetic= names 'note'"),
        (FINAL | {"cosmetic": ["ref"]}, "'ref' can't be both identity and cosmetic"),
        (FINAL | {"timeout": "10s"}, "timeout='10s' is not a duration: give seconds or a timedelta"),
        (FINAL | {"timeout": None}, "timeout=None is not a duration"),
        (FINAL | {"timeout": 0}, "timeout=0 means nothing"),
        (FINAL | {"dedupes_for": 0}, "dedupes_for=0 means nothing"),
        (FINAL | {"dedupes_for": True}, "dedupes_for=True is not a duration"),
        (FINAL | {"delay": -1}, "delay=-1 is not a duration"),
        (FINAL | {"identity_for": float("nan")}, "identity_for=nan is not a duration"),
        (FINAL | {"attempts": 0}, "attempts= must be a whole number, 1 or more"),
        (FINAL | {"concurrency": 1.5}, "concurrency= must be a whole number"),
        (FINAL | {"amount": 5}, "amount= must be a function of the arguments"),
        (FINAL | {"locks": ["a"]}, "locks= must be a function of the arguments"),
        (FINAL | {"residue": " "}, "residue= must be some text, or None"),
        (FINAL | {"authority": ["finance"]}, "authority= must be some text"),
        (FINAL | {"escalate_to": 7}, "escalate_to= must be some text"),
        (FINAL | {"local": True, "queue": "bank"}, "a local activity can't run on another queue"),
        (FINAL | {"outcomes": "written_off"}, "outcomes= must be a list or a dict"),
        (FINAL | {"outcomes": ["accept"]}, "outcomes= must be a list or a dict of plain names other than"),
        (FINAL | {"outcomes": None}, "outcomes= must be a list or a dict"),
        (FINAL | {"outcomes": {"fixed": hook}}, "the outcome 'fixed' must name a tool"),
        (FINAL | {"outcomes": {"fixed": "mend"}}, "outcome 'fixed' names 'mend'. Add that to tools="),
    ],
)
def test_incomplete_contract_is_named_with_its_remedy(options, says):
    assert f"pay: {says}" in problem(cf.tool(**options)(pay))


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda t: t.lookup()(hook), "pay: its lookup has no visible_within=. Say how late"),
        (lambda t: t.lookup(hook), "pay: its lookup has no visible_within="),
        (
            lambda t: t.lookup(visible_within=1)(lambda op, rf: []),
            "pay: its lookup takes 'rf', which it can't",
        ),
        (lambda t: t.listing(hook), "pay: its listing must take just (deps, since)"),
        (lambda t: [t.normalize(hook), t.normalize(hook)], "pay: it has two normalize hooks. Keep one"),
        (
            lambda t: t.undo.normalize(hook),
            "undo_pay (compensation of pay): a compensation can't have a norm",
        ),
        (lambda t: t.confirm(name="c")(lambda op, hold: 1), "c (confirm of pay): its confirm takes 'hold'"),
        (lambda t: t.confirm()(hook).compensation()(hook), "hook (compensation of pay): it has no residue="),
        (lambda t: t.confirm()(hook).compensation(hook), "hook (compensation of pay): it has no residue="),
    ],
)
def test_incomplete_hook_is_named_with_its_remedy(spoil, says):
    made = tool("pay", lookup=None)
    spoil(made)
    assert says in problem(made)


def test_only_a_compensatable_tool_may_have_a_compensation():
    made = cf.tool(**FINAL)(pay)
    made.compensation(residue=None)(hook)
    assert 'only effect="compensatable" can have a compensation' in problem(made)


def test_unusable_functions_are_named():
    class Socket: ...

    def open_ended(op, **more): ...
    def opaque(op, to: Socket): ...

    said = problem(*map(cf.tool(effect="read_only"), [open_ended, opaque, lambda op: None]))
    assert "open_ended: its signature can't be read ('more' can't be passed by name)" in said
    assert "opaque: its signature can't be read" in said
    assert "<lambda>: its name isn't usable. Give it a name=" in said


def test_mistakes_in_the_list_of_tools_are_all_reported_at_once():
    charge = tool("charge")
    said = problem(pay, charge, charge.undo, tool("charge"), cf.tool(hook))
    assert "pay: it has no contract. Decorate it" in said
    assert "undo_charge: it comes with its tool" in said
    assert "charge: two tools have this name" in said
    assert "hook: it needs effect=" in said


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        ({"agents": {"bot": ["chrage"]}}, "The policy names chrage. Use only the runtime's tools: charge"),
        ({"standing": [cf.Standing(by="dana", tools=["wire"])]}, "The policy names wire"),
        ({"budgets": [cf.Budget(name="b", limit=1)] * 2}, "Two budgets have the same name"),
        ({"budgets": [cf.Budget(name="b", limit=1, per=["args.order"])]}, "'b' is per 'args.order'"),
        ({"budgets": [cf.Budget(name="b", limit=1, per=["ref"])]}, "'b' is per 'ref'"),
        ({"approvers": [cf.Approver(name="dana", keys=["hunter2"])]}, "key must be a public one"),
        (
            {"budgets": [cf.Budget(name="b", tools=["mail"], limit=1, currency="USD")]},
            "mail has no amount=",
        ),
        (
            {"standing": [cf.Standing(by="dana", tools=["charge", "mail"], up_to=1, currency="USD")]},
            "mail has no amount=",
        ),
    ],
)
def test_policy_that_could_not_mean_what_it_says_stops_the_worker(policy, says):
    assert says in problem(tool("charge", amount=usd), tool("mail"), policy=cf.Policy(**policy))


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: cf.Policy(max_step=5), "max_step"),
        (lambda: cf.Budget(name="b", limit=5, windw=60), "windw"),
        (lambda: cf.Budget(name="b", limit=-1), "limit"),
        (lambda: cf.Standing(by="dana", tools=["charge"], up_to=5), "give up_to and currency together"),
        (lambda: cf.Standing(by="dana", tools=[]), "tools"),
    ],
)
def test_misspelt_limit_does_not_pass_as_no_limit(make, says):
    with pytest.raises(cf.SetupError, match=re.escape(says)):
        make()


def test_runtime_refuses_a_bad_duration():
    assert "'soon' is not a duration" in problem(tool("charge"), busy_wait="soon")


def test_tool_list_says_what_can_be_retried_verified_and_undone(world):
    w = world(
        tool("charge"),
        tool("fax", "irreversible", lookup=None),
        tool("flag", "idempotent", lookup=None, dedupes_for=60, residue=None),
        tool("read", "read_only"),
        tool("old", retired=True),
    )
    listed = {each.name: each for each in w.client.tools()}
    assert {name: (each.can_retry, each.can_verify, each.can_undo) for name, each in listed.items()} == {
        "charge": (True, True, True),
        "fax": (False, False, False),
        "flag": (True, False, False),
        "read": (True, True, False),
    }
    assert listed["fax"].warnings == ["Nothing outside can verify fax: give it a lookup."]
    assert listed["charge"].warnings == []
    assert listed["charge"].args_schema["required"] == ["ref"]
