"""Runs the commands of docs/runbook.md and docs/operating.md that need a transaction to act on."""

import re
import shlex

import counterfoil as cf
from tests.docs.pages import page
from tests.production import shop as script
from tests.production.shop import Provider, plan, shop
from tests.support.serving import until


def block(name, having):
    """The arguments of each command in the page's block that has this text, but for starting a worker."""
    [text] = [each for each in re.findall(r"```sh\n(.*?)```", page(name), re.DOTALL) if having in each]
    commands = [shlex.split(line, comments=True)[1:] for line in text.splitlines()]
    return [words for words in commands if words[0] != "worker"]


async def run(cli, commands, **names):
    return [(await cli(*(names.get(word, word) for word in words))).out for words in commands]


async def test_documented_commands_settle_a_case_approve_a_gate_and_end_a_restore(
    cli, deployment, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    @cf.tool(effect="idempotent", identity=["item"], dedupes_for=1, residue=None, resolve_within=0.01)
    async def charge(item: str) -> dict:
        raise TimeoutError

    provider = Provider(tmp_path)
    client = await deployment.serve(shop(provider, charge))
    tx = await client.submit(plan("charge", "ship"))
    report = await until(tx, "needs_review")
    case, key = report.cases[0].id, report.receipts[0].key

    inbox, journal, _ = await run(cli, block("runbook", "inbox"), INTENT=tx.intent)
    assert case in inbox and "UNKNOWN" in journal
    await run(cli, block("runbook", "resolve"), CASE_ID=case)

    [gate] = (await until(tx, "awaiting_approval")).gates
    _, signal, _ = await run(cli, block("operating", "keygen"), GATE_ID=gate.id)
    assert "temporal workflow signal" in signal and "signature" in signal
    assert (await tx.result()).receipts[0].provider_reference == "ch_123"
    assert len(provider.records("ship")) == 1

    await deployment.stop()
    await deployment.spawn(script.__file__, "--restored", SHOP_FOLDER=str(tmp_path))
    await run(cli, block("runbook", "end-restore"), KEY=key, charge="pay")
