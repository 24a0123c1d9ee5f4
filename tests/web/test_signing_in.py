import re
import time

import pytest

import counterfoil as cf
from tests.stories.plans import story
from tests.web.rig import SECRET, at_gate, refusal, serving, settings, token

PROXY = {"x-counterfoil-proxy-secret": token("proxy")}


async def signed_in(door, **headers):
    return "/logout" in (await door.http.get("/evidence", headers=headers)).text


async def test_no_page_is_open_without_a_session(no_worker):
    from counterfoil.web import _pages

    modules = [each for each in vars(_pages).values() if hasattr(each, "router")]
    routes = [route for each in modules for route in each.router.routes if route.path != "/login"]
    assert {"/", "/session", "/gates/{name}", "/cases/{name}", "/undo"} < {each.path for each in routes}
    for route in routes:
        path = re.sub(r"{.*?}", "x", route.path) + "?intent=a"
        answer = await no_worker.http.request(*route.methods, path)
        if route.methods == {"GET"}:
            assert (answer.status_code, answer.headers["location"][:12]) == (303, "/login?next=")
        elif route.path != "/logout":
            assert (answer.status_code, "<h1>Sign in</h1>" in answer.text) == (401, True)
        assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert refusal(await no_worker.http.get("/openapi.json")) == (401, "unauthenticated")
    for wrong in (token("bot"), "", "é"):
        assert (await no_worker.http.post("/login", data={"token": wrong})).status_code == 403
    assert not await signed_in(no_worker)
    await no_worker.sign_in("dana")
    assert await signed_in(no_worker)
    assert refusal(await no_worker.http.get("/v1/inbox")) == (401, "unauthenticated")


async def test_login_link_works_once_and_leads_only_to_this_site(no_worker):
    link = no_worker.site.login_link("dana")
    assert "HttpOnly" in (await no_worker.http.get(link)).headers["set-cookie"]
    assert await signed_in(no_worker)
    for onward in ("//example.invalid", "/\\example.invalid", "https://example.invalid", "/a\r\nx: y"):
        assert (await no_worker.http.get("/login", params={"next": onward})).headers["location"] == "/"
    no_worker.http.cookies.clear()
    assert "has been used" in (await no_worker.http.get(link)).text
    assert not await signed_in(no_worker)


async def test_session_holds_on_a_replica_until_it_expires_or_its_token_changes(deployment, monkeypatch):
    from counterfoil.web import Reviewer, _auth

    client = await deployment.client()
    async with (
        serving(client) as first,
        serving(client) as replica,
        serving(client, reviewers=[Reviewer("dana", token=token("new"))]) as rotated,
    ):

        async def cookie_of(name):
            await first.sign_in(name)
            return f"counterfoil_session={first.http.cookies['counterfoil_session']}"

        dana, ivan = await cookie_of("dana"), await cookie_of("ivan")
        assert await signed_in(replica, cookie=dana)
        assert not await signed_in(rotated, cookie=dana)
        assert not await signed_in(replica, cookie=f"{dana.partition('.')[0]}.{ivan.partition('.')[2]}")
        later = time.time() + _auth.SESSION_SECONDS + 1
        monkeypatch.setattr(_auth, "time", type("Clock", (), {"time": lambda: later}))
        assert not await signed_in(replica, cookie=dana)


async def test_forged_forms_decide_nothing(client, door, sandbox):
    tx, gate = await at_gate(client, story("transfer.json"))
    path, others = f"/gates/{gate.id}", await door.sign_in("ivan")
    assert "lacks the role" in (await door.http.post(path, data={"verb": "approve", "csrf": others})).text
    own = await door.sign_in("dana")
    for csrf, site in (("", "same-origin"), (others, "same-origin"), (own, "cross-site"), (own, "same-site")):
        sent = {"data": {"verb": "approve", "csrf": csrf}, "headers": {"sec-fetch-site": site}}
        assert (await door.http.post(path, **sent)).status_code == 403
    assert (await door.http.post(path, data={"csrf": own})).status_code == 422
    for odd in ("%00", "%ff", "a::b", "x" * 5000, "nan~", "%20"):
        for page in (
            "/?after=",
            "/transaction?intent=",
            "/undo?intent=a&tenant=",
            "/gates/",
            "/evidence?after=",
        ):
            assert (await door.http.get(page + odd)).status_code < 500, page + odd
    assert (await tx.report()).gates == [gate]
    assert sandbox.requests("transfers") == []


async def test_proxy_is_believed_only_with_its_secret(client):
    from counterfoil.web import SingleSignOn

    tx, gate = await at_gate(client, story("transfer.json"))
    async with serving(client, single_sign_on=SingleSignOn(secret=token("proxy"))) as door:
        femi = {"x-forwarded-email": "Femi"}
        assert not await signed_in(door, **femi)
        assert not await signed_in(door, **femi, **{"x-counterfoil-proxy-secret": token("guess")})
        assert (await door.http.get("/", headers=PROXY | {"x-forwarded-email": "eve"})).status_code == 403
        twice = [*PROXY.items(), ("x-forwarded-email", "dana"), *femi.items()]
        assert (await door.http.get("/", headers=twice)).status_code == 403
        assert (await door.http.get("/v1/inbox", headers=PROXY | femi)).status_code == 401

        path = f"/gates/{gate.id}"
        assert (await door.http.post(path, headers=PROXY | femi, data={"verb": "deny"})).status_code == 403
        page = (await door.http.get(path, headers=PROXY | femi)).text
        csrf = page.partition('name="csrf" value="')[2].partition('"')[0]
        await door.http.post(path, headers=PROXY | femi, data={"verb": "deny", "csrf": csrf})
    assert "femi" in (await tx.result(120)).reason


def test_unsafe_settings_are_refused_with_the_remedy():
    from counterfoil import notify
    from counterfoil.web import Agent, Reviewer, Service, SingleSignOn, SlackApp, Webhook

    for make, words in [
        (lambda: Agent("bot", token="short"), "at least 24"),
        (lambda: Agent("bot", token=None), "at least 24"),
        (lambda: Reviewer("dana", token=""), "at least 24"),
        (lambda: Reviewer("dana", tenant=""), "tenant is missing"),
        (lambda: Reviewer("dana", signing_key="ed25519:public"), "not a private key"),
        (lambda: SingleSignOn(secret=""), "at least 24"),
        (lambda: Service(**settings(agents=[Agent("bot", token=token("dana"))])), "the same token"),
        (lambda: Service(reviewers=[Reviewer("dana"), Reviewer("Dana")]), "listed twice"),
        (lambda: Service(url="https://example.com/review"), "no path"),
        (lambda: Service(temporal_ui="javascript:1"), "must start with"),
        (lambda: Service(webhooks={"a/b": Webhook(print, secret=SECRET)}), "needs a name"),
        (lambda: Webhook(print, secret="", scheme="stripe"), "secret is empty"),
        (lambda: Webhook(print, secret="not base64!"), "in base64"),
        (lambda: Webhook(print, secret=SECRET, scheme="github"), "'standard' or 'stripe'"),
        (lambda: Reviewer("dana", slack_user="U1"), "a team's id and a member's"),
        (lambda: Service(reviewers=[Reviewer(name, slack_user="T1/U1") for name in "ab"]), "same slack_user"),
        (lambda: SlackApp(token="xoxb-1", signing_secret=" ", api_url="http://127.0.0.1"), "secret is empty"),
        (lambda: SlackApp(token="", signing_secret="s", api_url="http://127.0.0.1"), "bot token"),
        (lambda: notify.slack_app("xoxb-1", channel="", api_url="", review_url=""), "channel is empty"),
        (lambda: notify.slack("hooks.example.com", review_url="https://example.com"), "whole address"),
    ]:
        with pytest.raises(cf.SetupError, match=words):
            make()
    assert token("dana") not in repr(Service(**settings()))
