"""A service in front of a real worker, and stories that leave something in each queue."""

import asyncio
import functools
import getpass
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
from filelock import FileLock

from tests.stories.plans import story
from tests.support.serving import ROOT, until

MANUAL = ROOT / "docs" / "serve.md"
DESKTOP = {"viewport": {"width": 1280, "height": 860}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
SECRET = "whsec_" + "c2VjcmV0LWZvci10aGUtdGVzdHMtb25seS0wMQ=="
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><!channel> &amp; *bold*'
UNUSED_FEATURES = (
    # Chromium's own toolbar and its spare processes, which double the cost of loading a page.
    *("InitialWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup", "WebUIReloadButton"),
    *("RenderDocument", "SpareRendererForSitePerProcess"),
    # From Playwright's own list, which this one replaces.
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding", "PreconnectToSearch"),
    *("SkipListAccountsWithoutGaiaCookies", "ThirdPartyStoragePartitioning", "Translate"),
)


def token(name):
    return f"{name}-token-for-the-tests-0123456789"


def settings(**changes):
    from counterfoil.web import Agent, Reviewer

    return {
        "agents": [
            Agent("bot", token=token("bot")),
            Agent("acme-bot", token=token("acme-bot"), tenant="acme"),
            Agent("zeta-bot", token=token("zeta-bot"), tenant="zeta"),
        ],
        "reviewers": [
            Reviewer("dana", token=token("dana"), roles=["*"]),
            Reviewer("femi", token=token("femi"), roles=["finance"]),
            Reviewer("ivan", token=token("ivan")),
            Reviewer("zoe", token=token("zoe"), roles=["*"], tenant="zeta"),
        ],
    } | changes


@asynccontextmanager
async def serving(client, **changes):
    from counterfoil.web import Service

    async with (
        Service(**settings(**changes)).running(client) as site,
        httpx.AsyncClient(base_url=site.url, timeout=120, trust_env=False) as http,
    ):
        yield Door(site, http)


class Door:
    def __init__(self, site, http):
        self.site = site
        self.http = http

    async def get(self, name, path, **query):
        return await self.http.get(path, params=query, headers=bearer(name))

    async def post(self, name, path, **body):
        return await self.http.post(path, json=body, headers=bearer(name))

    async def sign_in(self, name):
        """Leaves the session's cookie in `http`, and gives the token that its forms need."""
        self.http.cookies.clear()
        await self.http.post("/login", data={"token": token(name)})
        page = await self.http.get("/evidence")
        return page.text.partition('name="csrf" value="')[2].partition('"')[0]


def bearer(name):
    return {"authorization": f"Bearer {token(name)}"}


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def signed(event, *, secret=SECRET, name=None, at=None):
    """The arguments for a POST, signed by the Standard Webhooks project's own library."""
    from standardwebhooks import Webhook

    body, name, at = json.dumps(event), name or f"msg_{uuid.uuid4().hex}", at or datetime.now(UTC)
    headers = {"webhook-id": name, "webhook-timestamp": str(int(at.timestamp()))}
    return {"content": body, "headers": headers | {"webhook-signature": Webhook(secret).sign(name, at, body)}}


def documented(name, folder):
    """Save the example of docs/serve.md that starts with this file's name."""
    [code] = re.findall(rf"```python\n# {name}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (folder / name).write_text(code)
    return folder / name


def unique(name):
    return f"{name}-{uuid.uuid4().hex[:6]}"


async def at_gate(client, plan):
    tx = await client.submit(plan)
    [gate] = (await until(tx, "awaiting_approval")).gates
    return tx, gate


async def lost_fax(client, sandbox, plan=None):
    sandbox.fault("faxes", "lose_response")
    tx, gate = await at_gate(client, plan or story("fax.yaml"))
    await client.approve(gate.id, by="dana")
    [case] = (await until(tx, "needs_review")).cases
    return tx, case


async def refused_refund(client, sandbox, reason="The card is closed", plan=None):
    sandbox.fault("entries", "decline")
    sandbox.fault("refunds", "decline", reason=reason)
    tx = await client.submit(plan or story("upgrade.yaml"))
    [case] = (await until(tx, "needs_review")).cases
    return tx, case


@functools.cache
def chromium():
    """CHROMIUM, or one on PATH, or None for Playwright's own, which is fetched once.

    Where that download is out of reach and this is root on Debian, as in a container, it installs Debian's.
    """
    with FileLock(Path(tempfile.gettempdir(), f"counterfoil-chromium-{getpass.getuser()}.lock")):
        # The shell is the same engine with no window round it, like Playwright's own, and costs much less.
        names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
        if path := os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None):
            return path
        if (
            subprocess.run(
                [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
            ).returncode
            == 0
        ):
            return None
        assert shutil.which("apt-get") and os.geteuid() == 0, "Install Chromium, or set CHROMIUM to its path."
        for words in (["update"], ["install", "-y", "--no-install-recommends", "chromium"]):
            subprocess.run(
                ["apt-get", "-qq", *words], check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            )
        return shutil.which("chromium")


async def launch(playwright):
    path = await asyncio.to_thread(chromium)
    args = ["--disable-gpu", "--disable-quic", f"--disable-features={','.join(UNUSED_FEATURES)}"]
    return await playwright.chromium.launch(executable_path=path, args=args)
