"""Plans with optional steps: short output, and an exit code that tells of failures."""

import asyncio
import json
import re

from tests.cli.commands import Terminal, printed_command
from tests.cli.desk import desk
from tests.support.serving import until
from tests.support.waiting import eventually


def batch(path, orders, cents=1):
    args = (f"{{order: {order}, cents: {cents + n}}}" for n, order in enumerate(orders))
    steps = (
        f"- {{id: o{n}, tool: refund, args: {each}, optional: true, after: []}}"
        for n, each in enumerate(args)
    )
    path.write_text("\n".join([f"intent: {path.stem}", "steps:", *steps]))
    return path


async def test_a_batch_is_shown_as_counts_and_leads_with_its_failures(cli, deployment, tmp_path):
    client = await deployment.serve(desk(sent := []))
    plan = batch(tmp_path / "lamps.yaml", ["closed" if n == 25 else n for n in range(40)], cents=1000)
    checked = (await cli("check", plan)).out
    assert "40, of which 40 optional" in checked and len(checked.splitlines()) < 40
    assert len(re.findall("USD optional", (await cli("check", plan, "--all")).out)) == 40

    with Terminal("run", plan, env=deployment.env) as terminal:
        await eventually(lambda: "0 of 40 steps done" in terminal.drawn.partition("Waiting.")[2])
        inbox = (await cli("inbox")).out
        assert "40 of refund" in inbox and "o39: refund" in inbox and len(inbox.splitlines()) < 35
        for argv in (["inbox", "--all"], printed_command(inbox, "show")):
            assert len(re.findall(r"step +o\d+: refund", (await cli(*argv)).out)) == 40
        approve = printed_command(inbox, "approve")
        assert "with --step" in (await cli(*approve, "--arg", "cents=5", code=2)).err
        gate = (await cli(*approve, "--step", "o7", "--arg", "cents=5", "--json")).json["gate"]
        await cli("approve", gate, "--by", "fay")
        assert await asyncio.to_thread(terminal.process.wait, 120) == 4
    await until(await client.get("lamps"), "committed")
    assert len(sent) == 39 and {each["order"]: each["cents"] for each in sent}["7"] == 5

    lines = (await cli("show", "lamps")).out.splitlines()
    assert lines[1].strip() == "39 of 40 steps done, 1 failed" and len(lines) < 25
    assert re.match(r' +o25 +refund +The card is closed .*"closed"', lines[5])


async def test_exit_code_says_whether_an_optional_step_failed(cli, deployment, tmp_path):
    await deployment.serve(desk([]))
    await cli("run", batch(tmp_path / "good.yaml", ["a"]))
    steps = [
        {"id": "a", "tool": "refund", "args": {"order": "closed-before", "cents": 1}, "optional": True},
        {"id": "b", "tool": "refund", "args": {"order": "b", "cents": 1}, "optional": True, "after": ["a"]},
    ]
    (plan := tmp_path / "bad.json").write_text(json.dumps({"intent": "bad", "steps": steps}))
    assert "a (optional)" in (await cli("run", plan, "--dry-run", code=4)).out
    assert "0 of 2 steps done, 1 failed, 1 skipped" in (await cli("run", plan, code=4)).out


async def test_run_announces_only_a_few_of_many_gates(cli, deployment, tmp_path):
    client = await deployment.serve(desk([]))
    steps = [
        {"id": f"m{n}", "tool": "mail", "args": {"to": n}, "optional": True, "after": []} for n in range(8)
    ]
    (plan := tmp_path / "mail.json").write_text(json.dumps({"intent": "mail", "steps": steps}))
    tx = await client.submit(json.loads(plan.read_text()))

    async def has_every_gate():
        return len((await tx.report()).gates) == 8

    await eventually(has_every_gate)
    with Terminal("run", plan, env=deployment.env) as terminal:
        await eventually(lambda: "Waiting." in terminal.drawn)
    assert terminal.drawn.count("Approval needed") == 3 and "5 more are waiting" in terminal.drawn
