"""Erasing, pruning and encrypting from the command line."""

import asyncio
import re
import sys
from functools import partial

from tests.cli.commands import COUNTERFOIL, finished
from tests.docs.pages import page
from tests.production import shop as shop_program
from tests.production.conftest import provider  # noqa: F401
from tests.support.erasing import ANN, dump, histories
from tests.support.serving import until


def bill(number, customer=ANN):
    args = {"invoice": f"INV-{number}", "customer": "42", "cents": 4900}
    steps = [{"id": "pay", "tool": "charge", "args": args}]
    return {"intent": f"bill-{number}", "goal": f"Bill {customer}", "steps": steps}


async def test_erase_previews_asks_and_names_what_it_leaves(cli, client, deployment, sandbox):
    for number, customer in ((801, ANN), (802, f"jo{ANN}")):
        await until(await client.submit(bill(number, customer)), "committed")
    chat = await client.begin("chat-803", goal=f"Help {ANN} \x1b[2J")

    unasked = await cli("erase", ANN, "--by", "dana", code=2)
    for said in ("bill-801", "can be undone now", "chat-803", "it is open", f"jo{ANN}"):
        assert said in unasked.out
    assert (await cli("erasures")).out.strip() == "Nothing has been erased or pruned."
    (preview,) = re.findall(r"--preview (\w+)", unasked.err)
    piped = partial(
        finished, *COUNTERFOIL, "preview-erase", "-", input=f"\ufeff{ANN}\r\n", env=deployment.env
    )
    assert preview in await asyncio.to_thread(piped)

    done = await cli("erase", ANN, "--by", "dana", "--preview", preview, "--yes", "--json", code=4)
    assert (done.json["transactions"], [each["intent"] for each in done.json["left"]]) == (1, ["chat-803"])
    assert "erased" in (await cli("show", "bill-801", "--journal")).out
    await chat.abort()
    assert (
        "changed since"
        in (await cli("erase", ANN, "--by", "dana", "--preview", preview, "--yes", code=2)).out
    )
    assert done.json["id"] in (await cli("erasures")).out
    assert "under 4 letters" in (await cli("erase", "ann", "--by", "dana", "--yes", code=2)).err
    await until(await client.submit(bill(801) | {"intent": "again-801"}), "committed")
    assert len(sandbox.records("charges")) == 2


async def test_prune_exports_what_verify_accepts(cli, client, tmp_path):
    await until(await client.submit(bill(811)), "committed")
    public = (await cli("keygen", "dana", "--out", key := tmp_path / "dana.key", "--json")).json["public_key"]
    prune = ("prune", "--before", "0s", "--by", "dana", "--export-to", tmp_path / "out")
    assert "bill-811     it can be undone until" in (await cli(*prune, code=2)).out
    await (await client.undo("bill-811", by="dana")).result(60)
    assert "1 transaction to stubs" in (await cli(*prune, code=2)).out
    assert "have to be signed" in (await cli(*prune, "--yes", code=2)).err
    assert "not a time" in (await cli("preview-prune", "--before", "last year", code=2)).err
    assert "is completed" in (await cli(*prune, "--signing-key", key, "--yes")).out
    (file,) = (tmp_path / "out").iterdir()
    assert "Verified: 'bill-811'" in (await cli("verify", file, "--public-key", public)).out
    assert (await cli("preview-prune", "--before", "0s", "--json")).json["transactions"] == 0


async def test_the_manuals_commands_encrypt_a_ledger_in_use(deployment, provider):  # noqa: F811
    client = await deployment.serve(shop_program.shop(provider))
    await client.call("pay", {"item": "first"}, intent=f"1 {deployment.queue}", wait=60)
    await deployment.stop()
    settings, encrypt = re.findall(r"```sh\n(.*?)```", page("encryption"), re.DOTALL)
    script = settings + encrypt.replace("counterfoil", " ".join(COUNTERFOIL)) + "env | grep ^COUNTERFOIL_"
    told = await asyncio.to_thread(finished, "sh", "-ec", script, env=deployment.env)
    assert "Rewrote 1 rows" in told and '"item":"first"' not in dump(deployment.ledger)

    env = dict(re.findall(r"^(COUNTERFOIL_\w+)=(.*)", told, re.MULTILINE))
    await deployment.spawn(shop_program.__file__, **env)
    call = "call('pay', {'item': 'first'}, intent='enc-2')"
    agent = f"import counterfoil as cf; print(cf.connect_sync().{call}.args)"
    assert "first" in await asyncio.to_thread(finished, sys.executable, "-c", agent, env=deployment.env | env)
    assert b"first" not in (await histories(deployment.temporal, deployment.queue))["enc-2"]
    assert len(provider.records("pay")) == 1

    keyless = await asyncio.create_subprocess_exec(
        sys.executable, shop_program.__file__, env=deployment.env, stderr=asyncio.subprocess.PIPE
    )
    said = (await keyless.communicate())[1].decode()
    assert (keyless.returncode, "COUNTERFOIL_LEDGER_KEY isn't set" in said, "Traceback" in said) == (
        2,
        True,
        False,
    )
