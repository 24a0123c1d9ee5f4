"""How the workers of the soak and of the large recall call the sandbox's providers."""

import os
import signal

import httpx

import counterfoil as cf

# These runs test the promises, so their contracts must stay true on a machine that is short of CPU.
# The sandbox acts on a request at most 2.5 s after it arrives; the rest of each window is for that machine.
WINDOW = float(os.environ["BENCHMARK_WINDOW"])
VISIBLE_WITHIN = WINDOW + 3
LIMITS = {"timeout": WINDOW, "attempts": 20, "resolve_within": 3600}
HOUR = 3600

http = httpx.AsyncClient(base_url=os.environ["SANDBOX_URL"], timeout=None, trust_env=False)


async def send(action, op, **fields):
    """With no `op`, the request has no key."""
    headers = {"Idempotency-Key": op.key} if op else {}
    try:
        response = await http.post(f"/{action}", json=fields, headers=headers)
    except httpx.ConnectError as error:
        raise cf.NotExecuted("no connection") from error
    if response.status_code == 429:
        raise cf.NotExecuted("rate limited", retry_after=float(response.headers["Retry-After"]))
    if response.status_code in (400, 402):
        raise cf.Rejected(response.json()["error"])
    record = response.raise_for_status().json()
    if record.get("kills_its_sender"):
        # The effect has happened, and the ledger hasn't been told.
        print("Killed on purpose", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return {"id": record["id"]}


async def read(path, **query):
    return (await http.get(path, params=query)).raise_for_status().json()


def findable(tool, action):
    async def find(op):
        return [{"id": each["id"]} for each in await read(f"/{action}", key=op.key)]

    find.__name__ = f"find_{tool.name}"
    tool.lookup(visible_within=VISIBLE_WITHIN)(find)
    return tool


def undone_by(tool, action):
    async def undo(op):
        return await send(action, op, of=op.undoes.reference)

    findable(tool.compensation(residue=None, name=f"undo_{tool.name}")(undo), action)
