"""The public views and their page, docs/sql.md, on ledgers that the engine has filled under virtual time."""

import csv
import json
import re
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from pydantic import BaseModel, SecretStr

import counterfoil as cf
from counterfoil.ledger import postgres, rotation
from counterfoil.ledger.ledger import Ledger
from counterfoil.model.identifiers import erased_intent, hashed_reference
from tests.docs.pages import code, page, table
from tests.ledger.older import connect, restore
from tests.released.test_releases_still_open import RELEASES, stored
from tests.support.erasing import ANN, dump
from tests.support.provider import LOST_RESPONSE
from tests.support.world import DAY, DECLINED, HOUR, World, hold, plan, step, tool, usd

VIEWS = ("transactions", "operations", "decisions", "postings")
EXAMPLES = dict(re.findall(r"^\*\*(\S+)\*\*\n\n```\w+\n(.*?)^```", page("sql"), re.MULTILINE | re.DOTALL))
START = datetime(2031, 4, 30, 23, tzinfo=UTC)
KEY = "k" * 32
ON_SQLITE = {"text": {str}, "timestamptz": {str}, "numeric": {int, float}, "jsonb": {str}}


class Analyst:
    """It gives the same values for both databases: UTC times, decimals, and parsed labels."""

    def __init__(self, url):
        self.db, self.is_sqlite = connect(url), url.startswith("sqlite")
        if not self.is_sqlite:
            self.db.execute("SET timezone = 'America/Los_Angeles'")

    def close(self):
        self.db.close()

    def query(self, sql):
        found = self.db.execute(sql)
        names = [each[0] for each in found.description]
        return [dict(zip(names, map(self._value, names, row), strict=True)) for row in found]

    def view(self, name):
        return self.query(f"SELECT * FROM counterfoil_v1_{name}")

    def _value(self, name, value):
        if value is None or not self.is_sqlite:
            return value.astimezone(UTC) if isinstance(value, datetime) else value
        if name.endswith("_at"):
            return datetime.strptime(value, "%Y-%m-%d %H:%M:%S.%f").replace(tzinfo=UTC)
        return json.loads(value) if name == "labels" else value if type(value) is str else Decimal(str(value))


@pytest.fixture
def analyst(url):
    with closing(Analyst(url)) as made:
        yield made


@pytest.fixture
def world(url, monkeypatch):
    """Like the usual one, but on the ledger at `url`, from START."""

    async def at_once(self, work, writes, seconds):
        # Virtual time would run on while a thread worked.
        return self._retrying(work, writes, self._deadline(seconds))

    def opened(clock):
        ledger = Ledger.open(url)
        ledger.database._clock = clock
        monkeypatch.setattr(postgres._Unit, "clock", lambda unit: clock)
        return ledger

    def make(*tools, **options):
        w = stack.enter_context(World(*tools, **options))
        w._cluster.start_time = START.timestamp()
        w.wait(rotation.check_keys(w._cluster.ledger))
        return w

    monkeypatch.setattr(postgres.Postgres, "_on_a_thread", at_once)
    monkeypatch.setattr(Ledger, "in_memory", opened)
    with ExitStack() as stack:
        yield make


def picked(rows, names):
    return sorted((tuple(row[name] for name in names.split()) for row in rows), key=repr)


def without(rows, names):
    return picked(rows, " ".join(each for each in rows[0] if each not in names.split()))


def is_near(viewed, reported):
    return viewed == reported or abs(viewed - reported) <= timedelta(milliseconds=1)


def assert_says_what_reports_do(analyst, reports):
    transactions = {row["id"]: row for row in analyst.view("transactions")}
    operations = {row["id"]: row for row in analyst.view("operations")}
    assert {*transactions} == {report.id for report in reports}
    assert {*operations} == {each.operation_id for report in reports for each in report.receipts}
    for report in reports:
        for name, value in transactions[report.id].items():
            said = getattr(report, name)
            assert is_near(value, said) if name.endswith("_at") else value == said, (report.intent, name)
        for each in report.receipts:
            row = operations[each.operation_id]
            expected = {
                "transaction_id": report.id,
                "intent": report.intent,
                "tenant": report.tenant,
                "tool": each.tool,
                "state": each.current_state,
                "key": None if each.replayed else each.key,
                "provider_reference": None if each.replayed else each.provider_reference,
                "approved_by": ", ".join(each.approvers) or each.approved_by,
                "labels": each.labels or None,
            }
            assert {name: row[name] for name in expected} == expected
            assert bool(row["replay_of"]) == each.replayed
            assert is_near(row["requested_at"], each.requested_at), row
            assert is_near(row["confirmed_at"], each.confirmed_at), row
            if each.undoes or each.confirms:
                assert row["parent_id"] == (each.undoes or each.confirms)


# The page's examples.


def priced(args):
    return args.amount, args.currency


@cf.tool(effect="compensatable", identity=["invoice"], amount=priced)
async def charge(op, invoice: str, amount: Decimal, currency: str = "USD"):
    return {"id": (await op.deps.send("ch", op.key))["id"].replace("-", "_")}


@charge.compensation(residue=None)
async def refund(op):
    return {"id": (await op.deps.send("re", op.key))["id"].replace("-", "_")}


def billed(w, invoice, amount, currency="USD", intent=None):
    args = {"invoice": invoice, "amount": amount, "currency": currency}
    return w.run({"intent": intent or invoice, "steps": [{"id": "it", "tool": "charge", "args": args}]})


def test_the_documented_report_and_reconciliation_give_the_same_rows_before_and_after_a_prune(world, analyst):
    w = world(charge, tool("payout", amount=usd, lookup=None))
    billed(w, "in April", "40.00")
    w.advance(HOUR)
    billed(w, "A", "19.99"), billed(w, "A", "19.99", intent="a replay"), billed(w, "B", "120")
    billed(w, "C", "75", "EUR")
    w.client.undo("in April", by="dana").result()
    billed(w, "not on the statement", "0.10"), billed(w, "mistyped", "25")
    w.provider.next("ch", DECLINED)
    billed(w, "declined", "999")
    w.provider.next("payout", None, LOST_RESPONSE)
    for cents in (3000, 1250):
        w.start(plan(step("payout", f"{cents}", cents=cents), intent=f"pay {cents}"))
    w.advance(31 * DAY)
    billed(w, "in June", "7")
    w.client.undo("B", by="dana").result()
    w.resolve("executed", "pay 1250")

    analyst.db.execute(EXAMPLES["statement.sql"])
    for line in [*csv.reader(EXAMPLES["statement.csv"].splitlines())][1:]:
        analyst.db.execute(f"INSERT INTO statement VALUES {tuple(line)}")
    problems = [
        (problem, reference, *(Decimal(each) if each else None for each in amounts))
        for problem, reference, *amounts in table("sql", "`problem`")
    ]
    assert len({each[0] for each in problems}) == 3
    for _ in ("whole", "pruned"):
        assert [tuple(row.values()) for row in analyst.query(EXAMPLES["monthly.sql"])] == [
            ("charge", "EUR", 75, 0),
            ("charge", "USD", Decimal("125.09"), 0),
            ("payout", "USD", 30, Decimal("12.50")),
        ]
        assert [tuple(row.values()) for row in analyst.query(EXAMPLES["reconcile.sql"])] == problems
        assert w.client.prune(before=0, by="dana").left == []
    assert {row["operation_id"] for row in analyst.view("postings")} == {None}


def test_every_example_is_run_here():
    assert page("sql").count("```") == 2 * len(EXAMPLES)
    assert [*EXAMPLES] == ["grant.sql", "monthly.sql", "statement.csv", "statement.sql", "reconcile.sql"]


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_the_documented_role_reads_the_views_and_nothing_else(world, url, analyst):
    billed(world(charge), "A", "5")
    role = f"analyst_{uuid.uuid4().hex}"
    with psycopg.connect(url) as owner:
        owner.execute(EXAMPLES["grant.sql"].replace("analyst", role))
        owner.execute(f"ALTER ROLE {role} PASSWORD 'only-for-reading'")
    tables = analyst.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert len(tables) > 20
    with closing(Analyst(f"postgresql://{role}:only-for-reading@{url.partition('@')[2]}")) as guest:
        assert [guest.view(each) for each in VIEWS] == [analyst.view(each) for each in VIEWS]
        guest.db.execute(EXAMPLES["statement.sql"])
        assert len(guest.query(EXAMPLES["reconcile.sql"])) == 0
        for each in tables:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                guest.db.execute(f"SELECT 1 FROM {each['tablename']}")


# What the views hold.


def busy_day(world):
    """Most kinds of operation and decision, all about Ann. Gives the harness, and each transaction."""
    adjust = tool("adjust", "irreversible", amount=usd)
    w = world(
        tool("pay", amount=usd, outcomes={"adjusted": adjust}),
        tool("wire", "irreversible", amount=usd),
        hold("book", amount=usd),
        adjust,
        policy=cf.Policy(
            rules=[cf.Rule(name="wires", tools=["wire"], people=2)], retention=cf.Retention(erase_share=1)
        ),
    )
    acme = w.client.acting_as("acme-bot", "acme", labels={"prompt": "v42"})
    for client, intent in ((w.client, "paid"), (w.client, "again"), (acme, "paid"), (w.client, "undone")):
        client.call("pay", {"ref": intent.replace("again", "paid"), "memo": ANN}, intent=intent)
    w.client.undo("undone", by="omar").result()
    for intent, name in (("held", "book"), ("amended", "wire"), ("denied", "wire"), ("reversed", "pay")):
        w.run(plan(step(name, intent, cents=1050, memo=ANN), intent=intent))
        w.advance(5)
    w.approve("amended", by="sam", args={"cents": 825})
    w.approve("amended", by="fay")
    w.deny("denied", note=f"Not for {ANN}")
    w.client.evidence(w.key("pay"), outcome="reversed")
    case = w.case("reversed").id
    w.resolve("adjusted", "reversed", result={"ref": "fix", "cents": -50})
    w.client.resolve(case, "executed", by="lee")
    w.settle("reversed")
    intents = ("paid", "again", "undone", "held", "amended", "denied", "reversed")
    return w, [acme.get("paid"), *map(w.client.get, intents)]


def assert_has_the_documented_columns(analyst):
    for view in VIEWS:
        name = f"counterfoil_v1_{view}"
        documented = [(*code(column), *code(kind)) for column, kind, _ in table("sql", f"`{name}`")]
        found = analyst.db.execute(f"SELECT * FROM {name}")
        if analyst.is_sqlite:
            assert [each[0] for each in found.description] == [each[0] for each in documented]
            for values, (column, kind) in zip(zip(*found, strict=True), documented, strict=True):
                assert {type(each) for each in values if each is not None} <= ON_SQLITE[kind], column
        else:
            assert [(each.name, each.type_display) for each in found.description] == documented


def totals(analyst):
    sums = {}
    for row in analyst.view("postings"):
        key = (row["posted_at"].date(), row["tenant"], row["tool"], row["account"], row["currency"])
        sums[key] = sums.get(key, 0) + row["amount"]
    return {key: amount for key, amount in sums.items() if amount}


def lasting(analyst):
    """All that the page says neither an erasure nor a prune changes."""

    def view(name):
        # A stub's time may be rounded the other way.
        return [
            {k: v.replace(microsecond=0) if isinstance(v, datetime) else v for k, v in row.items()}
            for row in analyst.view(name)
        ]

    decisions = [row for row in view("decisions") if row["kind"] != "erasure"]
    return {
        "transactions": without(view("transactions"), "intent erased_at"),
        "operations": without(view("operations"), "intent business_key labels erased_at"),
        "decisions": without(decisions, "intent subject_id"),
        "postings": totals(analyst),
    }


# This and the test of secrets have the four pairs between them.
@pytest.mark.parametrize(("url", "key"), [("sqlite", KEY), ("postgresql", "")], indirect=["url"])
def test_rows_are_right_and_agree_when_whole_erased_pruned_and_revived(world, url, analyst, key, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_LEDGER_KEY", key)
    w, transactions = busy_day(world)
    assert ('{"sealed":"' in dump(url)) == bool(key)

    def check():
        assert_has_the_documented_columns(analyst)
        assert_says_what_reports_do(analyst, [each.report() for each in transactions])
        return lasting(analyst)

    whole, postings = check(), analyst.view("postings")
    names = "intent agent tool kind state amount currency approved_by"
    assert picked(analyst.view("operations"), names) == [
        ("again", "agent", "pay", "step", "COMMITTED", None, None, None),
        ("amended", "agent", "wire", "step", "COMMITTED", Decimal("8.25"), "USD", "sam, fay"),
        ("denied", "agent", "wire", "step", "REJECTED", Decimal("10.5"), "USD", None),
        ("held", "agent", "book", "step", "COMMITTED", Decimal("10.5"), "USD", None),
        ("held", "agent", "capture_book", "confirm", "COMMITTED", None, None, None),
        ("paid", "acme-bot", "pay", "step", "COMMITTED", 1, "USD", None),
        ("paid", "agent", "pay", "step", "COMMITTED", 1, "USD", None),
        ("reversed", "agent", "adjust", "correction", "COMMITTED", Decimal("-0.5"), "USD", "dana"),
        ("reversed", "agent", "pay", "step", "COMMITTED", Decimal("10.5"), "USD", None),
        ("undone", "agent", "pay", "step", "COMPENSATED", 1, "USD", None),
        ("undone", "agent", "undo_pay", "compensation", "COMMITTED", None, None, "omar"),
    ]
    assert picked(analyst.view("decisions"), "intent kind choice decided_by") == [
        ("amended", "gate", "amend", "sam"),
        ("amended", "gate", "approve", "fay"),
        ("denied", "gate", "deny", "dana"),
        ("reversed", "case", "executed", "lee"),
        ("undone", "undo", "undo", "omar"),
    ]
    settled = {key[1:3]: amount for key, amount in whole["postings"].items() if key[3] == "settled"}
    assert settled == {
        (None, "pay"): Decimal("11.5"),
        ("acme", "pay"): 1,
        (None, "wire"): Decimal("8.25"),
        (None, "book"): Decimal("10.5"),
        (None, "adjust"): Decimal("-0.5"),
    }
    assert sum(settled.values()) == w.client.exposure().balances[0].settled

    assert w.client.erase(ANN, by="erin").transactions == len(transactions)
    assert (check(), picked(analyst.view("postings"), " ".join(postings[0]))) == (
        whole,
        without(postings, ""),
    )
    assert erased_intent("acme::paid") in {row["intent"] for row in analyst.view("operations")}

    w.advance(DAY)
    assert w.client.prune(before=0, by="pat").transactions == len(transactions)
    assert check() == whole
    assert {*picked(analyst.view("postings"), "operation_id transaction_id posted_at")} == {
        (None, None, START.replace(hour=0))
    }
    assert {*picked(analyst.view("operations"), "business_key labels")} == {(None, None)}
    erasures = [row for row in analyst.view("decisions") if row["subject_id"]]
    assert picked(erasures, "kind choice decided_by") == [
        ("erasure", "erase", "erin"),
        ("erasure", "prune", "pat"),
    ]

    pruned = without(analyst.view("operations"), "")
    for each in w.provider.records:
        assert w.client.evidence(each["key"], outcome="executed", reference=each["id"]).matched
    assert len(w.client.list().transactions) == 6
    assert (check(), without(analyst.view("operations"), "")) == (whole, pruned)


@cf.tool(effect="compensatable", identity=["name"], amount=priced)
async def name_it(op, name: str, amount: Decimal, currency: str = "USD", memo: str = ""):
    return {"id": f"id of {name}", "memo": memo}


name_it.compensation(name="unname", residue=None)(lambda op: None)


def test_awkward_text_and_amounts_come_through(world, analyst):
    w = world(name_it)
    texts = ["u0000", r"\u0000", r"\\u0000", "back\\", 'it\'s "so": 100%', "🧾 naïve", "12345", '{"a":1}']
    amounts = ["999999999999", "-999999999999", "-0.000001", "1E+3", "0", "123456789.123456", "0.10", "7"]
    for text, amount in zip(texts, amounts, strict=True):
        args = {"name": text, "amount": amount, "memo": f"\0{text}\\\0"}
        w.client.acting_as(text, labels={"a": text}).call("name_it", args, intent=text)
    w.client.call("name_it", {"name": "a\0b", "amount": 1}, intent="NUL")
    reports = [*map(w.report, [*texts, "NUL"])]
    assert_says_what_reports_do(analyst, reports)
    expected = [
        (each.intent, each.agent, each.business_intent, each.amount)
        for report in reports
        for each in report.receipts
    ]
    assert {*picked(analyst.view("operations"), "intent agent business_key amount")} == {*expected}
    assert [each[3] for each in expected] == [*map(Decimal, amounts), 1]

    w.client.prune(before=0, by=texts[1] + "!")
    assert {*picked(analyst.view("operations"), "agent amount")} == {each[1::2] for each in expected}
    assert picked(analyst.view("decisions"), "decided_by") == [(texts[1] + "!",)]
    references = {row["provider_reference"] for row in analyst.view("operations")}
    assert hashed_reference("id of 🧾 naïve") in references


class Enrolled(BaseModel):
    id: str
    token: SecretStr


@cf.tool(effect="compensatable", identity=["name", "card"], gate="step", amount=lambda args: (3, "USD"))
async def enrol(op, name: str, card: SecretStr, pin: SecretStr) -> Enrolled:
    echoes = {"card": card.get_secret_value(), "token": "token-9911"}
    return Enrolled(id=f"id/{echoes.get(name, 'plain')}", token="token-9911")


@enrol.compensation(residue=None)
async def leave(op) -> dict:
    return {"id": f"left/{op.undoes.args.card.get_secret_value()}"}


@pytest.mark.parametrize(("url", "key"), [("sqlite", ""), ("postgresql", KEY)], indirect=["url"])
def test_no_view_has_a_secret(world, url, analyst, key, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_LEDGER_KEY", key)
    w, secrets = world(enrol), ("card-4242", "pin-5555", "sha2", "token-9911")
    for name in ("card", "token", "neither"):
        args = {"name": name, "card": "card-4242", "pin": "pin-5555"}
        w.client.call("enrol", args, intent=name, stop_at_gate=True)
        assert w.approve(name, args={"pin": "sha2"}, note="Not pin-5555").status == "committed"
    w.client.undo("neither", by="dana", note="card-4242").result()
    assert ("token-9911" in dump(url)) == (not key)
    references = ("id/card-4242", "id/token-9911", "left/card-4242")
    for _ in ("whole", "pruned"):
        shown = repr([analyst.view(each) for each in VIEWS]).replace("sha256:", "")
        assert [each for each in secrets if each in shown] == []
        assert {row["provider_reference"] for row in analyst.view("operations")} == {
            "id/plain",
            *map(hashed_reference, references),
        }
        w.client.prune(before=0, by="dana")


def test_a_secret_in_a_reference_that_version_0_1_0_stored_is_not_shown(world, analyst):
    w = world(enrol)
    w.client.call("enrol", {"name": "it", "card": "4242 4242", "pin": "a/b="}, intent="it", stop_at_gate=True)
    w.approve()
    for reference in ("id/4242 4242", "id?card=4242+4242", "id?pin=a%2Fb%3D", "id/4242"):
        analyst.db.execute(f"UPDATE counterfoil_operations SET reference = '{reference}'")
        (row,) = analyst.view("operations")
        assert row["provider_reference"] == (reference if reference == "id/4242" else None)


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_ledgers_rows_say_what_its_reports_did(release, url, tmp_path, monkeypatch):
    restore(release, url, tmp_path, monkeypatch)
    Ledger.open(url).close()
    reports = [*map(cf.Report.model_validate, stored(release, "reports").values())]
    with closing(Analyst(url)) as analyst:
        assert_has_the_documented_columns(analyst)
        assert_says_what_reports_do(analyst, reports)
        standing = [
            Decimal(each.args["cents"]) / 100
            for report in reports
            for each in report.receipts
            if (each.tool, each.current_state, each.replayed) == ("charge", "COMMITTED", False)
        ]
        charges = (row for row in analyst.view("operations") if row["state"] == "COMMITTED")
        settled = (amount for key, amount in totals(analyst).items() if key[3] == "settled")
        assert sum(row["amount"] or 0 for row in charges) == sum(settled) == sum(standing) == 7
        assert {("signalled", "gate", "approve", "dana"), ("open", "undo", "undo", "dana")} <= {
            *picked(analyst.view("decisions"), "intent kind choice decided_by")
        }
