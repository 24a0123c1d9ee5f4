"""What a person does from the command line, judged by the providers' records."""

import asyncio
import io
import shlex
import stat

import pytest

import counterfoil as cf
from counterfoil.cli import deciding
from tests.cli.commands import FAX, TRANSFER, UPGRADE, finished, printed_command
from tests.stories.plans import plan_of
from tests.support.serving import until
from tests.support.waiting import eventually


@pytest.fixture
def at_gate(cli, client):
    async def start(plan):
        tx = await client.get((await cli("run", plan, "--detach", "--json")).json["intent"])
        [gate] = (await until(tx, "awaiting_approval")).gates
        return tx, gate.id

    return start


async def test_printed_commands_approve_a_gate_and_resolve_a_case(cli, at_gate, sandbox):
    sandbox.fault("faxes", "lose_response")
    tx, _ = await at_gate(FAX)
    approve = printed_command((await cli("inbox")).out, "approve")
    assert (await cli(*approve)).out.startswith("Approved. fax-mandate-12 is now")
    assert "decided already: approve by dana" in (await cli(*approve, code=2)).err

    await until(tx, "needs_review")
    inbox = (await cli("inbox")).out
    assert "may or may not have happened" in inbox and "sent_by_post" in inbox
    resolve = printed_command(inbox, "resolve")
    assert "Choose one of" in (await cli(*resolve, code=2)).err
    resolve[resolve.index("CHOICE")] = "executed"
    assert "--result, line 1, column 2" in (await cli(*resolve, "--result", "{id: 1}", code=2)).err
    await cli(*resolve, "--result", '{"id": "fax_1", "status": "live"}')
    assert (await until(tx, "committed")).receipts[0].provider_reference == "fax_1"
    assert len(sandbox.requests("faxes")) == 1
    assert (await cli("inbox")).out == "Nothing is waiting for a person.\n"


@pytest.mark.parametrize(("timeout", "offered"), [(3600, False), (0.5, True)])
async def test_show_says_why_not_executed_is_no_choice_yet(cli, deployment, timeout, offered):
    @cf.tool(effect="irreversible", identity=["name"], timeout=timeout, resolve_within=0.1)
    async def send(op, name: str):
        raise ConnectionResetError

    client = await deployment.serve(cf.Runtime([send], pause_allowance=1))
    tx = await client.submit(plan_of(("send", {"name": "a"})))
    await client.approve((await until(tx, "awaiting_approval")).gates[0].id, by="dana")

    async def is_at_its_case():
        return [("not_executed" in each.choices) for each in (await tx.report()).cases] == [offered]

    await eventually(is_at_its_case, interval=0.2)
    shown = (await cli("show", tx.intent)).out
    assert ("not_executed: it did not happen" in shown) == offered
    assert ("not_executed becomes a choice only once no attempt can still land" in shown) != offered


@pytest.mark.parametrize("verb", ["deny", "cancel"])
async def test_deny_and_cancel_stop_a_transfer(cli, at_gate, sandbox, verb):
    tx, gate = await at_gate(TRANSFER)
    argv = [gate, "--by", "dana", "--note", "Wrong vendor"] if verb == "deny" else [tx.intent]
    assert (await cli(verb, *argv, "--json")).json["intent"] == tx.intent
    report = await tx.result(60)
    assert ("Wrong vendor" if verb == "deny" else "Cancelled") in report.reason
    assert report.ended and sandbox.requests("transfers") == []


async def test_evidence_settles_a_pending_transfer_and_is_kept_if_it_matches_nothing(cli, at_gate, sandbox):
    tx, gate = await at_gate(TRANSFER)
    await cli("approve", gate, "--by", "dana")
    await until(tx, "reconciling")
    assert "2,400.00  USD" in (await cli("exposure")).out

    stray = [
        "evidence",
        "--reference",
        "tr_999",
        "--outcome",
        "Executed",
        "--source",
        "bank",
        "--event-id",
        "e1",
    ]
    assert "matches no operation yet" in (await cli(*stray)).out
    assert (await cli(*stray, "--json")).json["repeat"]
    assert (await cli("evidence", "--unmatched")).out.count("tr_999") == 1

    [transfer] = sandbox.records("transfers")
    assert f"It is about {tx.intent}" in (await cli("evidence", transfer["key"], "--outcome", "executed")).out
    await until(tx, "committed")
    assert len(sandbox.records("transfers")) == 1


async def test_undo_previews_and_runs_only_when_confirmed(cli, client, sandbox, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    await cli("run", UPGRADE)
    undo = ["undo", "upgrade-acct-42", "--by", "dana"]
    asked = await cli(*undo, code=2)
    assert "pay: refund" in asked.out and "stay on the card statement" in asked.out and "--yes" in asked.err
    assert len((await cli(*undo, "--json", code=2)).json["compensations"]) == 3
    assert len(sandbox.live()) == 3

    await cli(*undo, "--step", "open", "--yes")
    assert [each["action"] for each in sandbox.live()] == ["charges", "entries"]
    assert (await cli(*undo, "--yes", "--json")).json["status"] == "compensated"
    assert sandbox.live() == []
    assert "Nothing of 'upgrade-acct-42' is left" in (await cli(*undo, code=2)).err


async def test_undo_that_changes_while_it_is_being_confirmed_is_shown_again(
    cli, client, sandbox, monkeypatch
):
    await cli("run", UPGRADE)
    loop = asyncio.get_running_loop()

    async def undo_the_last_step():
        await (await client.undo("upgrade-acct-42", by="omar", step="open")).result(120)
        return True

    monkeypatch.setattr(
        deciding, "confirmed", lambda: asyncio.run_coroutine_threadsafe(undo_the_last_step(), loop).result()
    )
    said = await cli("undo", "upgrade-acct-42", "--by", "dana", code=2)
    assert ("changed since the preview" in said.err, said.out.count("To undo")) == (True, 2)
    assert [each["action"] for each in sandbox.live()] == ["charges", "entries"]


async def test_paused_tool_sends_nothing_until_it_is_resumed(cli, client, sandbox):
    await cli("pause", "post_entry", "--by", "dana")
    assert "Paused: post_entry" in (await cli("tools")).out
    await cli("run", UPGRADE, "--detach")
    tx = await client.get("upgrade-acct-42")
    await eventually(lambda: sandbox.live("charges"))
    assert (await tx.result(1)).status == "running" and sandbox.requests("entries") == []
    assert (await cli("resume", "post_entry", "--by", "dana", "--json")).json["paused"] is False
    await until(tx, "committed")


def test_keygen_keeps_the_key_private_and_never_replaces_one(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = local("keygen", "../Dana O'Neil", "--role", "finance")
    approver = eval(ran.out, {"cf": cf})
    assert (approver.name, approver.roles) == ("../Dana O'Neil", ("finance",))
    [file] = tmp_path.iterdir()
    assert file.name == "Dana-O-Neil.key" and stat.S_IMODE(file.stat().st_mode) == 0o600
    private = file.read_text()
    assert private.strip() not in ran.out + ran.err
    again = local("keygen", "dana", "--out", file)
    assert again.code == 2 and "File exists" in again.err and file.read_text() == private


async def test_signed_decision_counts_from_the_cli_and_as_a_printed_signal(
    cli, deployment, temporal_cli, tmp_path
):
    sent, key = [], tmp_path / "dana.key"

    @cf.tool(effect="irreversible", identity=["name"])
    async def launch(op: cf.Operation, name: str) -> None:
        sent.append(name)

    approver = eval((await cli("keygen", "dana", "--out", key)).out, {"cf": cf})
    client = await deployment.serve(cf.Runtime([launch], policy=cf.Policy(approvers=[approver])))

    async def start(name):
        plan = {
            "intent": f"launch {name}'s",
            "steps": [{"id": "go", "tool": "launch", "args": {"name": name}}],
        }
        tx = await client.acting_as("agent", "acme").submit(plan)
        return tx, ["approve", (await until(tx, "awaiting_approval")).gates[0].id, "--by", "dana"]

    tx, approve = await start("one")
    assert "sign" in (await cli(*approve, code=2)).err
    await cli(*approve, "--signing-key", key)
    await until(tx, "committed")

    tx, approve = await start("two")
    approve += ["--signing-key", key, "--note", "it's fine \u202e", "--print-signal"]
    printed = (await cli(*approve)).out
    assert (await cli(*approve, "--intent", tx.intent, "--tenant", "acme")).out == printed
    assert (await tx.report()).status == "awaiting_approval" and sent == ["one"]
    await asyncio.to_thread(finished, temporal_cli, *shlex.split(printed)[1:], env=deployment.env)
    await until(tx, "committed")
    assert sent == ["one", "two"]
