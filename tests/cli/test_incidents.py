"""An incident from the command line, judged by the providers' records."""

import asyncio
import csv
import io
import json
import re
import shlex
import signal

import counterfoil as cf
from counterfoil.cli.demo import stories
from counterfoil.cli.views.screen import show
from counterfoil.model.signing import new_key, public_key
from tests.cli.commands import UPGRADE, Terminal, printed_command
from tests.support.serving import ROOT, until
from tests.support.waiting import eventually

INCIDENT = (ROOT / "docs" / "runbook.md").read_text().partition("## An agent goes wrong")[2].split("\n## ")[0]


def bill(number):
    args = {"invoice": f"INV-{number}", "customer": "42", "cents": 4900}
    return {"intent": f"bill-{number}", "steps": [{"id": "pay", "tool": "charge", "args": args}]}


def table(text):
    return [*csv.DictReader(io.StringIO(text.removeprefix("\ufeff")))]


async def test_runbooks_incident_undoes_the_bad_work_and_leaves_the_good(cli, client, sandbox, monkeypatch):
    good, bad = (client.acting_as("billing-bot", labels={"prompt": each}) for each in ("v41", "v42"))
    for number, agent in enumerate([good, bad, bad], 701):
        await until(await agent.submit(bill(number)), "committed")
    await client.pause("charge", by="dana")
    queued = await bad.submit(bill(704))

    recall, files = "", {}
    for line in re.findall(r"^(?:\| `)?counterfoil ([^`\n]*)", INCIDENT, re.MULTILINE):
        words, _, file = line.replace("RECALL_ID", recall).partition(" > ")
        files[file] = told = (await cli(*shlex.split(words, comments=True))).out
        if words.startswith("preview-recall"):
            recall = printed_command(told, "recall")[2]
            assert len(sandbox.live("charges")) == 3
    await client.resume("charge", by="dana")
    await until(queued, "rejected")
    charges = [(each["invoice"], each["status"]) for each in sandbox.records("charges")]
    assert charges == [("INV-701", "live"), ("INV-702", "undone"), ("INV-703", "undone")]
    assert len(sandbox.records("refunds")) == 2

    assert re.search(r"2 operations, 98.00 USD\s+2 checked at the provider, 0 not", files["incident-114.txt"])
    rows = table(files["incident-114.csv"])
    assert sorted(each["tool"] for each in rows) == ["charge"] * 3 + ["refund"] * 2
    assert "recalled by omar" in (await cli("show", "bill-702")).out
    assert recall in (await cli("recalls")).out

    # Nobody called `cli` has done anything, so the caller's own name can't have been a filter.
    assert len(table((await cli("find", "--csv", "--limit", "2")).out)) == 6
    assert "needs a filter" in (await cli("recall", "--by", "dana", "--yes", code=2)).err

    find = cf.Client.find

    async def first_page_only(self, **asked):
        if asked["after"]:
            raise cf.Unavailable("No worker answered.")
        return await find(self, **asked)

    monkeypatch.setattr(cf.Client, "find", first_page_only)
    cut = await cli("find", "--csv", "--limit", "2", code=3)
    assert "INCOMPLETE: it stopped after 2" in cut.err and "INCOMPLETE" in cut.out.splitlines()[-1]


async def test_failed_recall_exits_1_and_prints_the_command_that_resolves_it(cli, client, sandbox):
    await cli("run", UPGRADE, "--agent", "bot", "--label", "prompt=v42", "--label", "url=a=b")
    only = ["undo", "upgrade-acct-42", "--by", "dana", "--only", "--step"]
    assert re.search("result taken by +step book", (await cli(*only, "pay", code=2)).out)
    preview = (await cli(*only, "open", "--json", code=2)).json["id"]
    await cli(*only, "pay", "--preview", preview, "--yes", code=2)
    await cli(*only, "open", "--preview", preview, "--yes")

    recall = ["recall", "--label", "url=a=b", "--by", "dana"]
    unconfirmed = (await cli(*recall, "--json", code=2)).json
    assert "not both" in (await cli(*recall, "--preview", unconfirmed["id"], "--yes", code=2)).err
    assert [each["action"] for each in sandbox.live()] == ["charges", "entries"]

    sandbox.fault("reversals", "decline", reason="The books are closed")
    told = (await cli(*recall, "--yes", code=1)).out
    assert "The books are closed" in told and "is incomplete" in told
    resolve = printed_command(told, "resolve")
    await cli(*["retry" if each == "CHOICE" else each for each in resolve])
    await eventually(lambda: [each["action"] for each in sandbox.live()] == ["charges"])


async def test_signed_controls_hold_release_and_cancel(cli, deployment, tmp_path):
    sent, private = [], new_key()

    @cf.tool(effect="compensatable", identity=["n"], local=True)
    async def credit(op, n: int):
        sent.append(n)

    @credit.compensation(residue=None)
    async def debit(op):
        sent.append("debit")

    people = [cf.Approver(name="dana", roles=[], keys=[public_key(private)])]
    policy = cf.Policy(approvers=people, signed=["pause", "resume", "cancel"])
    client = await deployment.serve(cf.Runtime([credit], policy=policy))
    (key := tmp_path / "dana.key").write_text(private)
    dana = ["--by", "dana", "--signing-key", key]
    (plan := tmp_path / "plan.json").write_text(
        json.dumps({"steps": [{"id": "a", "tool": "credit", "args": {"n": 1}}]})
    )

    await cli("pause", "credit", "--by", "dana", code=2)
    await cli("pause", "credit", *dana)
    other = await client.submit({"steps": [{"id": "a", "tool": "credit", "args": {"n": 2}}]}, intent="other")
    await cli("cancel", "other", *dana)
    await other.result()

    run = ["run", plan, "--intent", "held", "--agent", "bot", "--label", "prompt=v42"]
    with Terminal(*run, env=deployment.env) as terminal:
        await eventually(lambda: "prompt=v42" in terminal.drawn)
        assert "NOT halted" in (await cli("halt", "bto", *dana, "--json")).err
        assert "let go nothing" in (await cli("release", "bto", *dana)).out
        assert (await cli("halt", "BOT", *dana)).err == ""
        await cli("resume", "credit", *dana)
        await eventually(lambda: "since dana has halted bot" in terminal.drawn)
        assert "lets go 1 operation" in (await cli("release", "bot", *dana, code=2)).out
        assert sent == []
        assert "That let go 1 operation" in (await cli("release", "bot", *dana, "--yes")).out
        assert await asyncio.to_thread(terminal.process.wait, 120) == 0

    await cli("pause", "debit", *dana)
    with Terminal("recall", "--agent", "bot", *dana, env=deployment.env) as terminal:
        await eventually(lambda: "Go ahead?" in terminal.drawn)
        terminal.type("y\n")
        await eventually(lambda: "0 of 1" in terminal.drawn)
        terminal.process.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(terminal.process.wait, 120) == 130
    assert "The recall carries on" in terminal.drawn and "--cancel" in terminal.drawn
    [running] = (await cli("recalls", "--json")).json["recalls"]
    assert running["status"] == "running"
    ended = await cli("recalls", running["id"], "--cancel", *dana, "--wait", "--json", code=1)
    assert ended.json["status"] == "cancelled" and sent == [1]


async def test_demo_fails_on_a_charge_that_the_recall_left(client, sandbox):
    sandbox.fault("refunds", "decline", reason="The card is closed")
    demo = stories.Demo(client, sandbox, show)
    await stories.bad_prompt(demo)
    assert [each.ok for each in demo.checks] == [False, False, True]
