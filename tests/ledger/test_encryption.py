"""Secrets at rest, on SQLite and PostgreSQL: turning it on, rotating, and workers that lack the key."""

import asyncio
from contextlib import ExitStack, closing

import pytest
from pydantic import BaseModel, SecretStr

import counterfoil as cf
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import rotation
from counterfoil.ledger.ledger import Ledger
from counterfoil.model import signing
from tests.ledger.bank import answer, finish, record, records, request, run, submit
from tests.ledger.older import connect
from tests.support.erasing import dump
from tests.support.waiting import eventually

OLD, NEW, WRONG = (letter * 32 for letter in "onw")
SECRETS = ("card-4242", "card-5555", "token-9911", "token-0077")
DANA = signing.new_key()


class Enrolled(BaseModel):
    id: str
    token: SecretStr


@cf.tool(effect="compensatable", identity=["invoice"], gate="step", amount=lambda args: (3, "USD"))
async def enrol(op: cf.Operation, invoice: str, card: SecretStr) -> Enrolled:
    record(op, "enrol", card=card.get_secret_value())
    return Enrolled(id=f"{invoice}/token-9911", token="token-9911")


@enrol.compensation(residue=None)
async def leave(op: cf.Operation) -> dict:
    secrets = op.undoes.args.card, op.undoes.result.token
    return record(op, "leave", said=[each.get_secret_value() for each in secrets]) and {}


@pytest.fixture
def start(url, book, monkeypatch):
    """Gives a worker's engine with these keys, once it has checked them."""

    async def started(*keys):
        monkeypatch.setenv("COUNTERFOIL_LEDGER_KEY", ", ".join(keys))
        ledger = stack.enter_context(closing(Ledger.open(url)))
        await rotation.check_keys(ledger)
        policy = cf.Policy(approvers=[cf.Approver(name="dana", keys=[signing.public_key(DANA)])])
        return cf.Runtime([enrol], policy=policy, deps=book, busy_wait=0)._engine(ledger)

    with ExitStack() as stack:
        yield started


async def decide(engine, verb, intent, **message):
    signed = signing.sign(DANA, verb, message | {"by": "dana"})
    await finish(
        engine, (await ask(engine, request(verb, intent=intent, input=signed, within=intent)))["next"]
    )


async def enrolled(engine, intent):
    """It leaves a secret in arguments, a signed amendment, a result, a reference and unmatched evidence."""
    await run(engine, submit(intent, "enrol", card="card-5555"))
    (gate,) = (await answer(engine, "report", intent=intent))["gates"]
    await decide(engine, "approve", intent, gate=gate["id"], args={"card": "card-4242"})
    said = {"outcome": "executed", "reference": f"other-{intent}", "result": {"token": "token-0077"}}
    await answer(engine, "evidence", input=said)


async def undone(engine, book, intent):
    report = await answer(engine, "report", intent=intent)
    await decide(engine, "undo", intent, transaction=report["id"])
    return (await answer(engine, "report", intent=intent))["status"], records(book, "leave")[-1]["said"]


def in_clear(url):
    return [each for each in SECRETS if each in dump(url)]


def viewed(url):
    with closing(connect(url)) as db:
        views = ("transactions", "operations", "decisions", "postings")
        return [sorted(map(repr, db.execute(f"SELECT * FROM counterfoil_v1_{each}"))) for each in views]


async def test_with_a_key_no_secret_is_stored_and_tools_still_get_them(start, url, book):
    engine = await start(OLD)
    await enrolled(engine, "a")
    assert (
        await answer(
            engine, "evidence", input={"outcome": "executed", "key": records(book, "enrol")[0]["key"]}
        )
    )["matched"]
    assert len((await answer(engine, "find", text="a"))["operations"]) == 1
    assert await undone(await start(OLD), book, "a") == ("compensated", ["card-4242", "token-9911"])
    assert in_clear(url) == []


async def test_a_ledger_in_clear_is_encrypted_and_then_rotated(start, url, book, tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "ROWS_AT_ONCE", 2)
    plain = await start()
    for intent in "abc":
        await enrolled(plain, intent)
    before = viewed(url)
    assert in_clear(url) == [*SECRETS]
    assert not any(each in repr(before) for each in SECRETS)

    first, count = await rotation.encrypt((await start(OLD)).ledger)
    assert (in_clear(url), count) == ([], 12)
    assert not any(
        each.encode() in file.read_bytes() for each in SECRETS for file in tmp_path.glob("ledger.db*")
    )
    # The reference that had a secret in it is now a hash.
    assert [each for each in viewed(url) if "sha256:" not in repr(each)] == [before[0], *before[2:]]

    second, _ = await rotation.encrypt((await start(NEW, OLD)).ledger)
    assert first != second and first not in dump(url).replace(f'"retired":["{first}"]', "")
    assert await undone(await start(NEW), book, "b") == ("compensated", ["card-4242", "token-9911"])
    assert await rotation.encrypt((await start(NEW, OLD)).ledger) == (second, 0)
    with pytest.raises(cf.SetupError, match="has been retired"):
        await rotation.encrypt((await start(OLD, NEW)).ledger)


async def test_a_run_that_others_have_overtaken_retires_no_key(start, monkeypatch):
    await rotation.encrypt((await start(OLD)).ledger)
    first, back, again = [(await start(*keys)).ledger for keys in ((NEW, OLD), (OLD, NEW), (NEW, OLD))]

    async def overtaken(work, write=first.write):
        if getattr(work, "func", None) is rotation._retire_others:
            for other in (back, again):
                await other.write(rotation._allow_only_the_first)
        return await write(work)

    monkeypatch.setattr(first, "write", overtaken)
    with pytest.raises(cf.SetupError, match="Keep every key"):
        await rotation.encrypt(first)


async def test_a_rotation_that_is_rolled_back_ends_under_the_first_key(start, url):
    first, _ = await rotation.encrypt((await start(OLD)).ledger)
    await start(NEW, OLD)
    assert (await rotation.encrypt((await start(OLD, NEW)).ledger))[0] == first
    await start(OLD)


@pytest.mark.parametrize("keys", [(), (WRONG,), (NEW, WRONG)])
async def test_a_worker_without_the_key_does_not_start_and_changes_nothing(start, url, keys):
    await enrolled(await start(OLD), "a")
    before = dump(url)
    with pytest.raises(cf.SetupError, match=r"encrypted under the key named \w+, and COUNTERFOIL_LEDGER_KEY"):
        await start(*keys)
    assert dump(url) == before


async def test_a_short_key_is_refused_without_being_shown(start):
    with pytest.raises(cf.SetupError, match="openssl rand") as caught:
        await start(OLD, "hunter2")
    assert "hunter2" not in str(caught.value)


async def test_a_worker_with_no_key_carries_on_until_the_ledger_is_encrypted(start, url, book):
    plain, keyed = await start(), await start(OLD)
    await enrolled(plain, "a")
    await enrolled(keyed, "b")
    assert "encrypted" in (await ask(plain, request("report", intent="b")))["unavailable"]
    await rotation.encrypt(keyed.ledger)
    assert "encrypted" in (await ask(plain, submit("c", "enrol", card="card-5555")))["unavailable"]
    assert (in_clear(url), len(records(book, "enrol"))) == ([], 2)


async def test_a_write_that_began_under_the_old_key_is_not_left_behind(postgres_url, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_LEDGER_KEY", OLD)
    with closing(Ledger.open(postgres_url)) as ledger, closing(connect(postgres_url)) as slow:
        await rotation.check_keys(ledger)
        with slow.transaction():
            slow.execute("SELECT value FROM counterfoil_settings WHERE name = 'keys'")
            encrypting = asyncio.create_task(rotation.encrypt(ledger))
            await eventually(lambda: slow.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
            body = '{"source":"evidence","outcome":"executed","effect":{"result":"token-0077"}}'
            slow.execute(
                "INSERT INTO counterfoil_evidence (id, received_at, body) VALUES ('ev_1', 0, %s)", [body]
            )
        assert (await encrypting)[1] == 1
    assert in_clear(postgres_url) == []
