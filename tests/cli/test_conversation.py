"""Amending, sending back and denying from the command line, judged by what the provider was sent."""

import asyncio
import re
import shlex
from decimal import Decimal
from typing import Any, Literal
from unittest.mock import patch

import pytest
from pydantic import Field, SecretStr, create_model

import counterfoil as cf
from counterfoil.cli import amendments, deciding
from counterfoil.client.client import Client
from counterfoil.model.signing import new_key, public_key
from tests.cli.commands import Terminal, finished, printed_command
from tests.cli.desk import desk
from tests.stories.plans import plan_of
from tests.support.serving import until

LARGE = ("refund", {"order": "A", "cents": 50000})
SMALL = ("refund", {"order": "B", "cents": 1000})
MAIL = ("mail", {"to": "ada"})


@pytest.fixture
def sent():
    return []


@pytest.fixture
async def client(deployment, sent):
    return await deployment.serve(desk(sent))


async def at_gate(client, *steps):
    tx = await client.submit(plan_of(*steps))
    [gate] = (await until(tx, "awaiting_approval")).gates
    return tx, gate.id


def read(flag, kind, shown=None):
    schema = create_model("tool", a=(kind, ...)).model_json_schema()
    return amendments.arguments(amendments.split([flag]), schema, {"a": shown})["a"]


@pytest.mark.parametrize(
    ("flag", "kind", "shown", "meant"),
    [
        ("a=8000", int, 1, 8000),
        ("a=007", str, "7", "007"),
        ("a=1.10", str | None, None, "1.10"),
        ("a=true", str, "", "true"),
        ("a=true", bool, False, True),
        ("a=x=y", str, "", "x=y"),
        ("a=", str | None, None, ""),
        ("a=null", str, "", "null"),
        ("a=null", str | None, "x", None),
        ('a:="null"', str | None, "x", "null"),
        ("a=[1]", str, "", "[1]"),
        ('a=["x"]', str | list[str], "y", ["x"]),
        ('a={"b": [1]}', dict, {}, {"b": [1]}),
        ("a=0.1234567890123456789", Decimal, "1", "0.1234567890123456789"),
        ("a=12", str | int, "7", "12"),
        ("a=12", str | int, 7, 12),
        ("a=2", Literal[1, 2], 1, 2),
        ("a=12", Any, "7", "12"),
        ("a=12", Any, 7, 12),
    ],
)
def test_a_value_is_read_as_its_arguments_type(flag, kind, shown, meant):
    value = read(flag, kind, shown)
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("a", "needs a name and a value"),
        ("a=", "can't be empty"),
        ("a=null", "can't be null"),
        ("a=[1,", "not JSON"),
    ],
)
def test_a_value_that_has_no_meaning_is_refused(flag, said):
    with pytest.raises(cf.Refused, match=said):
        read(flag, list[int])


def read_aliased(flag, alias, kind, shown):
    schema = create_model("tool", pay_to=(kind, Field(alias=alias))).model_json_schema()
    [value] = amendments.arguments(amendments.split([flag]), schema, {"pay_to": shown}).values()
    return value


@pytest.mark.parametrize(
    ("flag", "alias", "kind", "shown", "meant"),
    [
        ("pay_to=null", "payTo", str, "x", "null"),
        ("pay_to=null", "pay-to", str | None, None, None),
        ("pay_to=true", "payTo", bool | None, None, True),
        ("payTo=12", "payTo", str | int, "7", "12"),
        ("pay_to=007", "payee", str, "x", "007"),
        ("pay_to=1.10", "payee", str, "x", "1.10"),
        ("pay_to=12", "payee", int, 7, 12),
        ("pay_to=null", "payee", int | None, 7, None),
        ("pay_to=[1]", "payee", list[int], [], [1]),
    ],
)
def test_an_argument_with_an_alias_is_read_as_its_type(flag, alias, kind, shown, meant):
    value = read_aliased(flag, alias, kind, shown)
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("flag", "alias", "kind", "shown", "said"),
    [
        ("pay_to=", "payTo", int, 7, "can't be empty"),
        ("pay_to=null", "payTo", int, 7, "can't be null"),
        ("pay_to=", "payee", int, 7, "can't be empty"),
        ("pay_to=null", "payee", str, "x", "two meanings"),
    ],
)
def test_an_argument_with_an_alias_is_refused_a_value_with_no_meaning(flag, alias, kind, shown, said):
    with pytest.raises(cf.Refused, match=said):
        read_aliased(flag, alias, kind, shown)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("approve gate_1 --step a", "is of all the gate's steps"),
        ("approve gate_1 --arg a=1 --arg a=2", "given twice"),
        ("approve gate_1 --arg a=null --print-signal --intent x", "two meanings"),
        ("send-back gate_1 --note YOUR_NOTE", "placeholder"),
    ],
)
def test_flags_that_mislead_are_refused_before_anything_is_sent(local, tmp_path, monkeypatch, words, said):
    monkeypatch.chdir(tmp_path)
    ran = local(*words.split(), "--by", "dana")
    assert ran.code == 2 and said in ran.err


async def test_an_amended_step_is_sent_as_typed_once_it_has_everyone(cli, client, sent):
    tx, gate = await at_gate(client, LARGE)
    first = (await cli("approve", gate, "--by", "dana", "--arg", "cents=50000")).out
    assert "Nothing was amended" in first and "Approved" not in first
    assert f"{gate} still needs 1 person with the role finance" in first
    assert (
        "'cents' of refund is wrong"
        in (await cli("approve", gate, "--by=fay", "--arg=cents=1,5", code=2)).err
    )

    flags = [f"--arg={each}" for each in ("cents=20000", "order=007", "memo=true", 'tags=["a=b"]')]
    said = (await cli("approve", gate, "--by", "fay", *flags)).out
    assert "cents 50000 -> 20000" in said and "500 USD -> 200 USD" in said and "Approved" not in said
    inbox = (await cli("inbox")).out
    for row in ("why +.*large refunds", "does +Refund an order", "amended +by fay: .*cents 50000 -> 20000"):
        assert re.search(row, inbox)
    assert re.search("approvals +fay.*\n +still needs +1 person with the role finance", inbox) and sent == []

    assert (await cli(*printed_command(said, "approve"))).out.startswith("Approved.")
    await until(tx, "committed")
    assert sent == [{"order": "007", "cents": 20000, "memo": "true", "tags": ["a=b"]}]
    shown = (await cli("show", tx.intent)).out
    assert re.search("amended +by fay.*\n +rules +large refunds\n +approval +fay, dana", shown)


async def test_an_amended_secret_is_named_but_never_shown(cli, deployment, sent):
    @cf.tool(effect="irreversible", identity=["to"])
    async def wire(op, to: str, card: SecretStr, memo: str = ""):
        sent.append(card.get_secret_value())

    policy = cf.Policy(rules=[cf.Rule(name="wires", tools=[wire], people=2)])
    client = await deployment.serve(cf.Runtime([wire], policy=policy))
    tx, gate = await at_gate(client, ("wire", {"to": "ada", "card": "4242-old"}))
    said = (await cli("approve", gate, "--by=dana", "--arg=card=5555-new")).out
    inbox = (await cli("inbox")).out
    assert re.search("may decide +any approver", inbox)
    again = (await cli(*printed_command(said, "approve"), "--arg=memo=x")).out
    assert 'memo "" -> "x"' in again and "hidden" not in again
    await client.approve((await tx.report()).gates[0].id, by="ivan")
    await until(tx, "committed")
    for shown in (said, inbox, (await cli("show", tx.intent)).out):
        assert "card changed (hidden)" in shown and "5555-new" not in shown and "4242-old" not in shown
    assert sent == ["5555-new"]


async def test_printed_signals_amend_and_send_back_with_a_signature(
    cli, deployment, temporal_cli, tmp_path, sent
):
    key = tmp_path / "key"
    public = (await cli("keygen", "dana", "--out", key, "--json")).json["public_key"]
    client = await deployment.serve(desk(sent, {"dana": [public], "fay": [public_key(new_key())]}))

    async def signal(tx, *argv):
        flags = ["--by", "dana", "--signing-key", key, "--print-signal", "--intent", tx.intent, "--json"]
        printed = (await cli(*argv, *flags)).json
        await asyncio.to_thread(
            finished, temporal_cli, *shlex.split(printed["command"])[1:], env=deployment.env
        )
        return printed["signal"]

    tx, gate = await at_gate(client, LARGE)
    assert await signal(tx, "approve", gate, "--arg=cents=80", "--arg=order=007", "--arg=memo=12") == "amend"
    await until(tx, "committed")
    assert sent == [{"order": "007", "cents": 80, "memo": "12", "tags": []}]

    tx, gate = await at_gate(client, MAIL)
    assert "sign" in (await cli("send-back", gate, "--by", "dana", code=2)).err
    assert await signal(tx, "send-back", gate, "--note", "Who?") == "send_back"
    assert (await tx.result(60)).receipts[0].sent_back_by == "dana"


async def test_send_back_undoes_nothing_of_an_open_transaction_and_its_note_stays_text(cli, client, sent):
    tx = await client.begin("ticket-1")
    await tx.call(*SMALL)
    gate = (await tx.call(*MAIL, stop_at_gate=True)).gate
    assert re.search("deny undoes +.*recharge", (await cli("inbox")).out)
    ran = await cli("send-back", gate, "--by", "dana", "--note", "Who?\x1b[2J[red]", "--json")
    assert (ran.json["status"], ran.err) == ("open", "")
    shown = (await cli("show", tx.intent)).out
    assert "sent back by dana: Who?" in shown and "[red]" in shown and "\x1b" not in shown
    assert len(sent) == 1


@pytest.mark.parametrize("verb", ["deny", "send-back"])
async def test_a_script_is_shown_what_it_undoes_and_is_not_asked(cli, client, sent, verb):
    tx, gate = await at_gate(client, SMALL, MAIL)
    assert "has changed" in (await cli(verb, gate, "--by", "dana", "--preview", "undo_old", code=2)).err
    assert re.search("will undo +s0: recharge, 10 USD", (await cli(verb, gate, "--by", "dana")).out)
    await until(tx, "compensated")
    assert sent[1:] == ["recharge"]


async def test_deny_on_a_terminal_asks_first(client, deployment, sent):
    tx, gate = await at_gate(client, SMALL, MAIL)
    with Terminal("deny", gate, "--by", "dana", env=deployment.env) as terminal:
        terminal.type("\n")
        assert await asyncio.to_thread(terminal.process.wait, 120) == 2
    assert "s0: recharge" in terminal.drawn.partition("Go ahead?")[0]
    assert (await tx.report()).status == "awaiting_approval"


async def test_a_denial_that_changes_while_it_is_being_confirmed_is_shown_again(
    cli, client, sent, monkeypatch
):
    tx = await client.begin("ticket-1")
    first = await tx.call(*SMALL)
    await tx.call("refund", {"order": "C", "cents": 1})
    gate = (await tx.call(*LARGE, stop_at_gate=True)).gate
    loop, answers = asyncio.get_running_loop(), [False, True]

    def confirmed():
        if len(answers) == 2:
            asyncio.run_coroutine_threadsafe(tx.undo(first), loop).result()
        return answers.pop()

    monkeypatch.setattr(deciding, "_is_at_a_terminal", lambda: True)
    monkeypatch.setattr(deciding, "confirmed", confirmed)
    said = (await cli("deny", gate, "--by", "dana", code=2)).err
    assert "has changed since it was shown" in said and said.count("will undo") == 2
    assert [each.id for each in (await tx.report()).gates] == [gate]
    assert "Denied." in (await cli("deny", gate, "--by", "dana", "--yes")).out


async def test_a_denial_reaches_a_worker_that_is_absent_or_knows_no_preview(cli, client, deployment, sent):
    deny = Client.deny

    async def as_released(self, gate, *, preview, **given):
        if preview:
            raise cf.Refused(
                "invalid_args", "There is no request 'deny.2'.", "Upgrade the worker to the client's version."
            )
        return await deny(self, gate, **given)

    _, gate = await at_gate(client, MAIL)
    with patch.object(Client, "deny", as_released):
        assert "Denied." in (await cli("deny", gate, "--by", "dana")).out

    tx, gate = await at_gate(client, ("mail", {"to": "bob"}))
    await deployment.stop()
    with patch("counterfoil.client.attending.WORKER_SECONDS", 0.5):
        assert (await cli("deny", gate, "--by", "dana", "--json", code=3)).json["queued"]
    await deployment.serve(desk(sent))
    assert "denied by dana" in (await tx.result(60)).reason
