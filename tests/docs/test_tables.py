"""The manual's tables say what the code does."""

import dataclasses
import inspect
import re
from importlib import import_module
from typing import get_args

import pytest

import counterfoil as cf
from counterfoil.authoring.mistakes import CHOICES
from counterfoil.authoring.sums import MOST_AMOUNT
from counterfoil.model import limits
from counterfoil.model.contract import EffectClass
from counterfoil.model.mentions import Sought
from counterfoil.model.op_record import Account
from counterfoil.model.records import CaseKind
from counterfoil.model.states import TRANSITIONS, Status
from counterfoil.sandbox import Sandbox
from tests.docs.pages import ROOT, code, listed, page, table

SOURCE = ROOT / "src" / "counterfoil"


def parameters(function):
    return {name for name in inspect.signature(function).parameters if name not in ("self", "bare")}


def methods(kind):
    return {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}


def test_state_table_is_the_one_that_the_ledger_enforces():
    assert {row[0]: set(row[1].split("; ")) for row in table("promises", "From")} == TRANSITIONS


def test_stated_limits_are_the_enforced_ones():
    def number(text):
        return int(text.split()[0].replace(",", "")) * (limits.KIB if text.endswith("KiB") else 1)

    assert {what: number(most) for what, most in table("plans", "What")} == {
        "A plan": limits.PLAN_BYTES,
        "Steps, counting alternates": limits.STEPS,
        "Alternates of a step": limits.ALTERNATES,
        "Nesting": limits.NESTING,
        "A step's arguments": limits.ARGS_BYTES,
        "A stored result of a read": limits.READ_RESULT_BYTES,
        "An amount": MOST_AMOUNT,
        "Decimal places of an amount": limits.AMOUNT_PLACES,
        "A stored result": limits.RESULT_BYTES,
        "A signal": limits.SIGNAL_BYTES,
        "Characters in an intent or a name": limits.NAME_CHARS,
        "Characters in a goal or a note": limits.NOTE_CHARS,
        "Characters in a provider's reference": limits.REFERENCE_CHARS,
        "Locks of a step": limits.LOCKS_PER_STEP,
        "People that a rule asks for": limits.PEOPLE_PER_RULE,
        "Amendments of a step": limits.AMENDMENTS,
        "Labels of a client": limits.LABELS,
        "Operations in a recall": limits.RECALL_OPERATIONS,
        "Steps of a plan under way at once": limits.STEPS_AT_ONCE,
        "Lines of evidence on a receipt": limits.EVIDENCE_PER_RECEIPT,
        "Rows in a page": limits.PAGE_ROWS,
    }


def test_stated_limits_of_an_erasure_are_the_enforced_ones():
    said, share = " ".join(page("erasing").split()), cf.Retention().erase_share
    assert f"under {limits.ERASE_LETTERS} letters" in said
    assert f"more than {limits.ERASE_ANY_SHARE} transactions and more than {share:.0%}" in said
    assert f"more than {limits.ERASE_TRANSACTIONS:,}." in said


def test_a_text_is_found_in_the_spellings_that_the_page_gives():
    (found, _), (similar, _), (joined, _), _ = table("erasing", "The text `ann lee`")
    mentions = Sought("ann lee").mentions([*code(found), *code(joined), *code(similar)])
    assert [each.is_whole for each in mentions] == [True] * 6 + [False] * 3


@pytest.mark.parametrize(
    ("name", "heading", "real"),
    [
        ("tools", "Option", parameters(cf.tool)),
        ("tools", "`effect`", {f'"{each}"' for each in get_args(EffectClass)}),
        ("tools", "`op.`", {each.name for each in dataclasses.fields(cf.Operation)}),
        ("tools", "`cf.Runtime(...)`", parameters(cf.Runtime)),
        ("runbook", "Kind", get_args(CaseKind)),
        ("runbook", "Choice", {*CHOICES, "outcomes"}),
        ("client", "Status", Status),
        ("client", "Field", cf.Receipt.model_fields),
        ("policy", "`cf.Policy(...)`", cf.Policy.model_fields),
        ("policy", "`cf.Budget(...)`", cf.Budget.model_fields),
        ("policy", "`cf.Standing(...)`", cf.Standing.model_fields),
        ("approvals", "`cf.Rule(...)`", cf.Rule.model_fields),
        ("erasing", "`cf.Retention(...)`", cf.Retention.model_fields),
        ("erasing", "`preview.`", cf.types.ErasePreview.model_fields),
        ("approvals", "Each row's", cf.types.Reach.model_fields),
        ("policy", "Account", get_args(Account)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_table_lists_all_that_exists_and_nothing_else(name, heading, real):
    assert set(listed(name, heading)) == set(real)


@pytest.mark.parametrize(
    ("name", "heading", "kind"),
    [
        ("tools", "Hook", cf.Tool),
        ("client", "`client.`", cf.Client),
        ("client", "`tx.`", cf.Transaction),
        ("incidents", "`recall.`", cf.Recall),
        ("testing", "`sandbox.`", Sandbox),
    ],
)
def test_every_method_is_listed_with_keywords_that_it_takes(name, heading, kind):
    calls = {re.match(r"(?:@t\.)?(\w+)", each)[1]: each for each in listed(name, heading)}
    assert set(calls) == methods(kind)
    for method, call in calls.items():
        assert set(re.findall(r"(\w+)=", call)) <= parameters(getattr(kind, method)), call


@pytest.mark.parametrize(
    ("name", "heading", "function"),
    [
        ("tools", "Option", cf.tool),
        ("tools", "`cf.Runtime(...)`", cf.Runtime),
        ("policy", "`cf.Policy(...)`", cf.Policy),
    ],
)
def test_stated_defaults_are_the_real_ones(name, heading, function):
    units, stated = {None: 1, "s": 1, "min": 60, "h": 3600}, {}
    for option, _, default in table(name, heading):
        if found := re.fullmatch(r"(\d+)(?: (\w+))?", default):
            stated[code(option)[0]] = int(found[1]) * units[found[2]]
    cf.Policy.model_rebuild()  # It is built on first use, and has no signature until then.
    real = inspect.signature(function).parameters
    assert stated and stated == {option: real[option].default for option in stated}


def test_every_type_is_listed_with_its_fields():
    stated = {code(name)[0]: code(fields) for name, _, fields in table("interface", "Type")}
    assert {*stated} == {*cf.types.__all__, "Report", "Gate", "Case"} - {
        "State",
        "Status",
        "Step",
        "Alternate",
    }
    for name, fields in stated.items():
        assert fields == [*(getattr(cf.types, name, None) or getattr(cf, name)).model_fields]


def test_every_refusal_code_is_listed():
    folders = ("model", "authoring", "core", "views", "engine", "client")
    text = "".join(file.read_text() for folder in folders for file in (SOURCE / folder).rglob("*.py"))
    assert set(listed("client", "Code")) == set(re.findall(r'Refused\(\s*"(\w+)"', text))


def test_paths_that_contributors_are_sent_to_exist():
    text = (ROOT / "CONTRIBUTING.md").read_text() + page("architecture")
    paths = [
        each
        for each in code(re.sub(r"```.*?```", "", text, flags=re.DOTALL))
        if re.fullmatch(r"\S*/\S*", each)
    ]
    assert len(paths) > 20
    assert [each for each in paths if not ((ROOT / each).exists() or (SOURCE / each).exists())] == []


def test_each_rule_is_where_the_architecture_says():
    rows = re.findall(r"\| `(\w+)` \| \[([\w/]+)\.py\]", page("architecture"))
    assert len(rows) > 10
    for name, file in rows:
        module = import_module(f"counterfoil.{file.replace('/', '.')}")
        assert getattr(getattr(module, name), "__module__", module.__name__) == module.__name__, name
