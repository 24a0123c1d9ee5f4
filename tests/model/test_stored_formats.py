"""Keys, identities, hashes and signatures are a stored format.

If a value here changes, an upgraded worker takes old requests for new ones. Fix the code, not the value.
"""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from pydantic import SecretStr

from counterfoil.authoring.terms import fingerprint
from counterfoil.core.admission.identity import key_of
from counterfoil.core.search import words_of
from counterfoil.engine.requests.agents import plan_hash
from counterfoil.model import signing
from counterfoil.model.identifiers import erased_workflow, hashed_reference
from counterfoil.model.incident_records import halt_id
from counterfoil.model.keyring import Keyring
from counterfoil.model.op_record import Op
from counterfoil.model.plan import Plan
from counterfoil.model.records import Terms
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


def test_words_of_the_search_index_keep_their_stored_values():
    args = {"invoice": " Straße  7", "lines": [{"price": 2.5, "count": 3.0}], "note": None}
    row = {
        "id": "op_1",
        "seq": 1,
        "step": "s",
        "tool": "pay",
        "agent": "Bot",
        "created_at": 1,
        "contract": {"name": "Pay", "effect": "irreversible"},
        "terms": {"args": args, "shown": args, "amount": {"value": "2400.10", "currency": "USD"}},
        "labels": {"Prompt": "V42"},
        "state": "COMMITTED",
        "key": "cf_1",
        "reference": "CH_1",
    }
    stored = {
        "any:": -4440080408549167972,
        "recallable:": 6432211283193977134,
        "tenant:Acme": -632462318845055232,
        "agent:bot": -1225795726798209099,
        "tool:pay": -3139464417521086202,
        "state:committed": -5803966507421602342,
        "label:prompt=v42": 7996122352497093906,
        "text:op_1": 5292087232087709614,
        "text:cf_1": -2356658550128752420,
        "text:ch_1": -7672450605832819182,
        "text:strasse 7": -4282749485865240306,
        "text:2.5": 8766145648559228343,
        "text:3.0": -8457264334108891669,
        "text:3": -6204374843482070993,
        "intent:refund": -7043528798711640058,
        "intent:88": 6198697533084964946,
        "intent:strasse": -4802668908807506217,
        "intent:7": 4369739039459782212,
        "amount:3e": 7935310410806810689,
        "amount:3e2": 2692039048576098495,
        "amount:3e24": 3672733049105043027,
    }
    assert words_of(Op.from_row(json.dumps(row)), "Acme", "Refund/88") == {*stored.values()}


def test_a_halt_keeps_its_stored_id():
    assert [halt_id("Bot", None), halt_id("Bot", "Acme")] == [
        "06b81f37ce34ecb4657f298a6508bafb",
        "7c844a755d2fc2df0311ef23c8073a0a",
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


def test_what_stands_for_an_erased_intent_reference_and_arguments():
    assert erased_workflow("acme::bill ann") == "acme::erased-bb799639bae0bdad75fd"
    assert erased_workflow("bill ann") == erased_workflow("erased-8d27cfc3dcc24f37c03d")
    assert hashed_reference("ann@example.com") == "sha256:b1741b801f6d092670e7"
    assert fingerprint(Terms(material={"a": "1", "b": "2"}, exact={}, defaulted=("b",))) == "e227e18582ae5169"
    assert fingerprint(Terms(material={"a": "1"})) == "dc9cafd1dc9cafd1"


@pytest.mark.parametrize(
    ("purpose", "stored"),
    [
        ("ledger", "4f16100c4f362d10d4cfc24a034055c9fce6d8e28e8c90d844388e9e5133"),
        ("temporal", "d1b9d8e09305709742c29a3bd598ac41aa154bd742f6c932ff3e81bee30a"),
    ],
)
def test_what_was_encrypted_still_opens_unless_it_was_changed(purpose, stored):
    keys = Keyring(["k" * 32], purpose)
    assert keys.decrypt("d36507ac", bytes.fromhex(stored)) == b"hi"
    with pytest.raises(ValueError, match="has been changed"):
        keys.decrypt("d36507ac", bytes.fromhex(stored[:-1] + "0"))
