import asyncio
import re
import shlex
import signal
import socket
import sys
from contextlib import asynccontextmanager
from string import Template

import httpx
import psutil

from tests.stories.plans import story
from tests.support.waiting import eventually
from tests.web.rig import MANUAL, SECRET, at_gate, documented, signed, token

COMMAND = "from counterfoil.cli import main; raise SystemExit(main())"


async def start(deployment, *args, before="", **env):
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", before + COMMAND, "serve", *args),
        cwd=deployment.folder,
        env=deployment.env | env,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )


@asynccontextmanager
async def serve(deployment, *args, **env):
    process, printed = await start(deployment, "--port=0", *args, **env), ""
    try:
        while "Serving at" not in printed:
            line = await process.stdout.readline()
            assert line, printed
            printed += line.decode()
        async with httpx.AsyncClient(base_url=printed.split()[-1], timeout=120, trust_env=False) as http:
            yield process, printed, http
        process.send_signal(signal.SIGTERM)
        assert ((await process.communicate())[0], process.returncode) == (b"", 0)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def test_serve_with_no_settings_is_on_loopback_and_closed(client, deployment):
    async with serve(deployment) as (process, printed, http):
        sockets = psutil.Process(process.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
        assert [(await http.get(path)).status_code for path in ("/", "/v1/tools", "/healthz")] == [
            303,
            401,
            200,
        ]
        link, reviewer, agent = (line.split()[-1] for line in printed.splitlines()[1:4])
        assert "<h1>Inbox</h1>" in (await http.get(link, follow_redirects=True)).text
        for path, given in (("/v1/inbox", reviewer), ("/v1/tools", agent)):
            assert (await http.get(path, headers={"authorization": f"Bearer {given}"})).status_code == 200


async def test_serve_reads_the_folders_own_ledger(deployment, temporal_cli):
    (deployment.folder / "worker.py").write_text("import counterfoil as cf\ncf.Runtime([]).main()")
    own = {"TEMPORAL_ADDRESS": "", "COUNTERFOIL_LEDGER": "", "COUNTERFOIL_TEMPORAL_BIN": str(temporal_cli)}
    await deployment.spawn("worker.py", cwd=deployment.folder, **own)
    async with serve(deployment, **own) as (process, _, http):
        assert (await http.get("/readyz")).text == "temporal: ok\nledger: ok\n"
        files = {each.path: each.mode for each in psutil.Process(process.pid).open_files()}
        assert files[str(deployment.folder / ".counterfoil" / "ledger.db")] == "r"


async def test_documented_service_takes_a_call_and_a_banks_webhook(client, deployment, sandbox):
    env = {"SUPPORT_BOT_TOKEN": token("bot"), "REVIEWER_TOKEN": token("dana")}
    env |= {"BANK_WEBHOOK_SECRET": SECRET, "STRIPE_WEBHOOK_SECRET": SECRET}
    async with serve(deployment, documented("service.py", deployment.folder).name, **env) as (
        _,
        printed,
        http,
    ):
        assert token("dana") not in printed
        [command] = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        # Sent as curl would send it, since a machine may have no curl.
        _, _, url, _, first, _, second, _, body = shlex.split(
            Template(command.replace("\\\n", "")).substitute(env, SERVICE=printed.split()[-1])
        )
        headers = [each.split(": ") for each in (first, second)]
        assert (await http.post(url, content=body, headers=headers)).json()["tool"] == "charge"
        await eventually(lambda: sandbox.live("charges", invoice="INV-7"))

        tx, gate = await at_gate(client, story("transfer.json"))
        await http.post(f"/v1/gates/{gate.id}/approve", headers={"authorization": f"Bearer {token('dana')}"})
        [transfer] = await eventually(lambda: sandbox.records("transfers"))
        paid = {"type": "transfer.paid", "data": transfer | {"status": "live"}}
        assert (await http.post("/webhooks/bank", **signed(paid))).json() == {"evidence": 1}
        [receipt] = (await tx.result(120)).receipts
        assert (receipt.current_state, receipt.approved_by) == ("COMMITTED", "finance@example.com")


async def test_serve_explains_what_stops_it_in_one_line(deployment):
    (deployment.folder / "empty.py").write_text("")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args, before, words in [
            ([f"--port={taken.getsockname()[1]}"], "", "already in use"),
            (["empty.py"], "", "has no Service named 'service'"),
            (["--ledger=mysql://me:hidden@db/x"], "", "can't be kept in mysql://me:***@db/x"),
            ([], "import sys; sys.modules['fastapi'] = None; ", "pip install 'counterfoil[web]'"),
        ]:
            process = await start(deployment, *args, before=before)
            [line] = (await process.communicate())[0].decode().splitlines()
            assert (words in line, process.returncode) == (True, 2), line
