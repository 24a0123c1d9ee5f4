"""Keys, identities, hashes and signatures are a stored format.

If a value here changes, an upgraded worker takes old requests for new ones. Fix the code, not the value.
"""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from pydantic import SecretStr

from counterfoil.core.admission.identity import key_of
from counterfoil.engine.requests.agents import plan_hash
from counterfoil.model import signing
from counterfoil.model.plan import Plan
from counterfoil.model.values import canonical, digest
from tests.support.world import DECLINED, hold, plan, result_of, step, tool


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("values", "spelling"),
    [
        ([500, 500.0, "500", Decimal("500.00"), Decimal("5E+2")], "500"),
        ([0, -0.0, Decimal("0.000")], "0"),
        ([0.1, Decimal("0.10")], "0.1"),
        ([Decimal("1" * 40 + ".50")], "1" * 40 + ".5"),
        ([True], True),
        ([None], None),
        ([Colour.RED, SecretStr("red")], "red"),
        ([{2, 1}, [1, 2], (1, 2.0)], ["1", "2"]),
        ([{1: {"b": 2}}, {"1": {"b": "2"}}], {"1": {"b": "2"}}),
        (
            [
                datetime(2030, 1, 1, 12, tzinfo=UTC),
                datetime(2030, 1, 1, 14, tzinfo=timezone(timedelta(hours=2))),
            ],
            "2030-01-01T12:00:00+00:00",
        ),
        ([date(2030, 1, 1)], "2030-01-01"),
        ([UUID(int=1)], "00000000-0000-0000-0000-000000000001"),
        ([b"\xff"], "_w=="),
    ],
)
def test_each_meaning_has_one_stored_spelling(values, spelling):
    assert [canonical(each) for each in values] == [spelling] * len(values)


def test_hashes_keep_their_stored_values():
    written = Plan.model_validate(plan("charge", step("book", link=result_of("charge.id"))))
    assert [
        digest("é", {"b": 1, "a": [None, True]}),
        key_of("ledger_1", "identity", 1),
        key_of("ledger_1", "identity", 2),
        plan_hash(written),
    ] == [
        "6ca559d4dfa39db897507da148e50605",
        "cf_dc583bc43da75b55032e2f3c8bf0126d8ebb57fe",
        "cf_4aca1d492e88d54980368bb65d717752244d7b3d",
        "5f056cc62a4bd8fde8e94bc064b07aa3",
    ]


def test_keys_that_providers_get_keep_their_stored_values(world):
    w = world(tool("charge"), hold("card"), tool("mail", identity="transaction"), tool("book"))
    w.provider.next("book", DECLINED)
    w.run(plan("charge", "book"))
    report = w.run(plan("charge", "card", step("mail", cents=5), intent="second"))
    w.client.acting_as("agent", "acme").call("charge", {"ref": "1"}, intent="it")
    assert [(each["kind"], each["key"]) for each in w.provider.records] == [
        ("charge", "cf_e54c6908ca4da28fc01c4731a74d7273c84955a3"),
        ("undo_charge", "cf_9084e9bfcb7657253ffe1c48504a4f100417ce15"),
        ("charge", "cf_f4ffcc8284c422b21fa9ff7393b60ff3dd5fef6c"),
        ("card", "cf_e63cd06aa25587b8b60fb825b8c7b826e2dea9e6"),
        ("mail", "cf_84d5b869e1b2e63513bb75b17f1e7082d9935952"),
        ("capture_card", "cf_4b71aae85d3ea65c9ee932d98738f806bfbd3fac"),
        ("charge", "cf_d5a70021f7f0a959e6ca1fcf1caff748226a32ad"),
    ]
    assert [(each.business_intent, each.request_hash) for each in report.receipts[:3]] == [
        ("charge(ref=1)", "db9ce4605be3cf3c351a4a74741c42ef"),
        ("card(ref=1)", "8d07c7948a3cd89d32a7db8933930978"),
        ("mail(within second)", "556dd3685725d00a4c602ff76785746a"),
    ]


def test_signature_keeps_its_stored_value():
    private = signing.PRIVATE + "A" * 43 + "="
    signed = signing.sign(private, "approve", {"gate": "gate_1", "by": "dana", "note": None})
    assert [signing.public_key(private), signed["signature"]] == [
        "ed25519:O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik=",
        "CYFqYxS+5b1JIXeMe5JZZIqNShHjIUxy2IdngJYewfVqeYZIn8f6X/70svWjmQbhucOfYTgDYpVYqR5TETPCDQ==",
    ]


@pytest.mark.parametrize(
    "path",
    ["reports.Receipt", "errors.Refused", "states.State", "plan.Plan", "operation.Operation", "audit.Audit"],
)
def test_a_pickle_finds_a_public_class_under_the_module_that_it_was_released_in(path):
    module, name = path.split(".")
    code = f"import pickle; print(pickle.loads(b'ccounterfoil.core.{module}\\n{name}\\n.').__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == name
