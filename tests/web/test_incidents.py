"""Labels, find, halts and recalls over HTTP, and what the page says of them."""

import html
from contextlib import asynccontextmanager

import httpx
import pytest

import counterfoil as cf
from counterfoil.model import limits
from counterfoil.model.errors import SetupError
from counterfoil.model.signing import new_key, public_key
from tests.support.provider import Slow
from tests.support.world import plan, result_of, step, tool, usd
from tests.web.rig import MARKUP, Door, bearer, refusal, settings, token

PAY = tool("pay", amount=usd)


@asynccontextmanager
async def in_memory(client, **changes):
    from counterfoil.web import Service
    from counterfoil.web._app import build

    app = build(Service(**settings(**changes))._context(client))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service") as http:
        yield Door(None, http)


def run(w, story, client=None, **changes):
    async def served():
        async with in_memory(client or w.async_client, **changes) as door:
            await story(door)

    w.wait(served())


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


async def pay(door, agent, ref, **more):
    return await door.post(agent, "/v1/call", intent=f"pay-{ref}", tool="pay", args={"ref": ref}, **more)


async def found(door, name, **query):
    return [each["args"]["ref"] for each in ok(await door.get(name, "/v1/operations", **query))["operations"]]


def standing(w):
    return [each["ref"] for each in w.provider.records if each["id"] in w.provider.live]


def test_an_agents_labels_are_on_all_its_operations_and_a_request_only_adds_to_them(world):
    from counterfoil.web import Agent

    w = world(PAY)
    own = {"prompt": "42"}

    async def story(door):
        assert ok(await pay(door, "bot", "1", labels={"user": 7, "PROMPT": "42"}))["labels"] == own | {
            "user": "7"
        }
        assert ok(await pay(door, "bot", "2", labels=None))["labels"] == own
        submit = {"plan": plan(step("pay", "3")), "wait": 60}
        [receipt] = ok(await door.post("bot", "/v1/submit", **submit, labels={"user": "ada"}))["receipts"]
        assert receipt["labels"] == own | {"user": "ada"}
        ok(await door.post("bot", "/v1/transaction/begin", intent="open"))
        call = {"intent": "open", "tool": "pay", "args": {"ref": "4"}}
        ok(await door.post("bot", "/v1/transaction/call", **call, labels={"user": "bo"}))
        receipts = ok(await door.post("bot", "/v1/transaction/abort", intent="open"))["receipts"]
        assert [each["labels"] for each in receipts] == [own | {"user": "bo"}] * 2

        for path, body in (("/v1/submit", submit), ("/v1/call", call), ("/v1/transaction/call", call)):
            for name in ("prompt", "Prompt", "\uff50rompt"):
                assert refusal(await door.post("bot", path, **body, labels={name: "41"})) == (
                    403,
                    "not_allowed",
                )
        for labels in ({"prompt": None}, {"prompt": ""}, {"a=b": "c"}, {"a": True}, ["a"], "a=b"):
            assert refusal(await pay(door, "bot", "5", labels=labels)) == (422, "invalid_args")
        crowd = dict.fromkeys(map(str, range(limits.LABELS)), "x")
        assert refusal(await pay(door, "bot", "5", labels=crowd)) == (422, "limit")

    services = w.async_client.acting_as("serve", labels={"leak": "yes"})
    run(w, story, services, agents=[Agent("bot", token=token("bot"), labels={"prompt": 42})])
    assert [each["ref"] for each in w.provider.asked("pay")] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("labels", [{"a=b": "c"}, {"prompt": ""}, {"prompt": None}, "prompt=v42"])
def test_an_agents_bad_labels_are_refused_at_the_start(labels):
    from counterfoil.web import Agent

    with pytest.raises(SetupError, match="Agent 'bot'"):
        Agent("bot", token=token("bot"), labels=labels)


def test_find_takes_filters_and_pages_and_refuses_what_would_match_too_much(world):
    w = world(PAY)

    async def story(door):
        await pay(door, "bot", "INV-1", labels={"prompt": "v41", "user": "a=b"})
        await pay(door, "acme-bot", "INV-2", labels={"prompt": "v42", "user": "a=b"})
        await pay(door, "zeta-bot", "INV-3", labels={"prompt": "v42"})
        assert await found(door, "dana", text="inv-1") == ["INV-1"]
        assert await found(door, "dana", label=["prompt=v42", "user=a=b"]) == ["INV-2"]
        assert await found(door, "dana", agent="ZETA-BOT", tool="pay", state="committed", since="1h") == [
            "INV-3"
        ]
        assert await found(door, "dana", until="1h") == []
        page = ok(await door.get("dana", "/v1/operations", limit=2))
        assert await found(door, "dana", after=page["next"]) == ["INV-1"]

        assert await found(door, "dana", tenant="acme") == ["INV-2"]
        assert await found(door, "zoe") == ["INV-3"]
        assert refusal(await door.get("zoe", "/v1/operations", tenant="acme")) == (403, "not_allowed")
        assert refusal(await door.get("bot", "/v1/operations")) == (403, "not_allowed")
        for query in (
            *("labels=prompt=v42", "label=prompt", "label=", "label=prompt=", "label=a=1&label=a=2"),
            *("agent=", "tenant=", "agent=a&agent=b", "since=yesterday", "state=done", "after=x", "limit=0"),
        ):
            answer = await door.http.get(f"/v1/operations?{query}", headers=bearer("dana"))
            assert refusal(answer) == (422, "invalid_args"), query

    run(w, story)


def test_a_halt_holds_what_is_unsent_until_its_release_and_is_of_one_tenant(world):
    w = world(PAY)
    w.client.pause("pay", by="dana")

    async def story(door):
        await pay(door, "acme-bot", "1", wait=0)
        for query, body in (("?tenant=acme", {}), ("", {"tenant": ""}), ("", {"by": "femi"})):
            assert refusal(await door.post("dana", f"/v1/halt{query}", agent="acme-bot", **body))[0] == 422
        halt = ok(await door.post("dana", "/v1/halt", agent="acme-bot", tenant="acme", note="Bad prompt"))
        assert (halt["by"], halt["tenant"], halt["count"], halt["totals"]) == (
            "dana",
            "acme",
            1,
            {"USD": "1"},
        )
        await w.async_client.resume("pay", by="dana")
        refused = await pay(door, "acme-bot", "2")
        assert refusal(refused) == (403, "not_allowed") and "halted by dana: Bad prompt" in refused.text
        report = ok(await door.get("acme-bot", "/v1/report", intent="pay-1", wait=60))
        assert (report["receipts"][0]["halted_by"], w.provider.requests) == ("dana", [])

        assert ok(await door.get("dana", "/v1/halts")) == [halt]
        assert ok(await door.get("zoe", "/v1/halts")) == []
        assert refusal(await door.post("zoe", "/v1/release", agent="acme-bot")) == (404, "not_found")
        for name in ("zoe", "acme-bot"):
            assert refusal(await door.post(name, "/v1/release", agent="acme-bot", tenant="acme"))[0] == 403
        assert ok(await door.post("femi", "/v1/release", agent="acme-bot", tenant="acme"))["count"] == 1
        assert ok(await door.get("acme-bot", "/v1/report", intent="pay-1", wait=60))["status"] == "committed"

    run(w, story)
    assert standing(w) == ["1"]


def test_a_recall_undoes_what_its_preview_showed_for_a_reviewer_with_its_roles_and_tenant(world):
    w = world(tool("pay", undo={"authority": "finance"}))

    async def story(door):
        for agent, ref, prompt in (("acme-bot", "1", 41), ("acme-bot", "2", 42), ("zeta-bot", "3", 42)):
            await pay(door, agent, ref, labels={"prompt": prompt})
        for filters in ({}, {"tenant": "acme"}, {"labels": {}}, {"agent": ""}, {"agnet": "x", "since": "1h"}):
            assert refusal(await door.post("dana", "/v1/recall-previews", **filters)) == (422, "invalid_args")
        zoes = ok(await door.post("zoe", "/v1/recall-previews", labels={"prompt": 42}))
        assert [each["args"]["ref"] for each in zoes["undo"]] == ["3"]
        preview = ok(await door.post("ivan", "/v1/recall-previews", labels={"prompt": 42}, tenant="acme"))
        stored, recall = f"/v1/recall-previews/{preview['id']}", f"/v1/recalls/{preview['id']}"
        assert ok(await door.get("femi", stored)) == preview and preview["roles"] == ["finance"]
        await pay(door, "acme-bot", "4", labels={"prompt": 42})

        for name, status in (("ivan", 403), ("acme-bot", 403), ("zoe", 404)):
            assert refusal(await door.post(name, "/v1/recalls", preview=preview["id"]))[0] == status
        assert refusal(await door.get("femi", recall)) == (404, "not_found")
        for _ in range(2):
            started = ok(await door.post("femi", "/v1/recalls", preview=preview["id"], note="Bad prompt"))
        assert (started["by"], started["note"], started["total"]) == ("femi", "Bad prompt", 1)
        report = ok(await door.get("ivan", f"{recall}/report", wait=60))
        assert (report["status"], len(report["undone"])) == ("completed", 1)
        assert ok(await door.get("dana", "/v1/recalls"))["recalls"] == [ok(await door.get("dana", recall))]

        assert ok(await door.get("zoe", "/v1/recalls"))["recalls"] == []
        assert ok(await door.get("dana", "/v1/recalls", tenant="zeta"))["recalls"] == []
        for path in (stored, recall, f"{recall}/report"):
            assert refusal(await door.get("zoe", path)) == (404, "not_found")
        assert refusal(await door.post("zoe", f"{recall}/cancel")) == (404, "not_found")

    run(w, story)
    assert standing(w) == ["1", "3", "4"]


def test_the_service_signs_a_halt_a_release_a_recall_and_its_cancel(world):
    from counterfoil.web import Reviewer

    key = new_key()
    approvers = [cf.Approver(name=name, keys=public_key(key)) for name in ("dana", "ivan")]
    w = world(PAY, policy=cf.Policy(approvers=approvers, signed=["cancel"]))
    w.provider.always("undo_pay", Slow(2))

    async def story(door):
        async def signed(path, **body):
            assert refusal(await door.post("ivan", path, **body)) == (403, "not_allowed")
            return ok(await door.post("dana", path, **body))

        for ref in "123":
            await pay(door, "bot", ref)
        for path in ("/v1/halt", "/v1/release", "/v1/halt"):
            await signed(path, agent="bot")
        assert refusal(await pay(door, "bot", "4")) == (403, "not_allowed")
        name = ok(await door.post("ivan", "/v1/recall-previews", agent="bot"))["id"]
        await signed("/v1/recalls", preview=name)
        await door.get("dana", f"/v1/recalls/{name}/report", wait=1)
        assert (await signed(f"/v1/recalls/{name}/cancel"))["cancelled_by"] == "dana"
        assert ok(await door.get("dana", f"/v1/recalls/{name}/report", wait=60))["status"] == "cancelled"

    reviewers = [
        Reviewer("dana", token=token("dana"), signing_key=key),
        Reviewer("ivan", token=token("ivan")),
    ]
    run(w, story, reviewers=reviewers)
    assert standing(w) == ["1", "2"]


def test_an_agent_cannot_cancel_its_plan_by_aborting_it(world):
    dana = cf.Approver(name="dana", keys=public_key(new_key()))
    w = world(PAY, tool("fax", gate="step"), policy=cf.Policy(approvers=[dana], signed=["cancel"]))

    async def story(door):
        ok(await door.post("bot", "/v1/submit", plan=plan("pay", "fax"), wait=5))
        refused = await door.post("bot", "/v1/transaction/abort", intent="it")
        assert refusal(refused) == (409, "prohibited") and "is a plan" in refused.text

    run(w, story)
    assert (w.report().status, w.provider.live) == ("awaiting_approval", ["pay-1"])


def test_slack_tells_an_approver_that_the_agent_is_halted(world):
    from counterfoil.web._slack import _outcome

    w = world(tool("fax", gate="step"))
    [gate] = w.run(plan("fax")).gates
    w.client.halt("agent", by="femi")
    told = w.wait(_outcome(w.async_client.approve(gate.id, by="dana"), "You approved it", ""))
    assert told[1] == "Nothing is sent until its agent is released: femi has halted it."


def test_undo_with_only_leaves_the_later_steps(world):
    w = world(PAY, tool("book"))
    w.run(plan("pay", step("book", link=result_of("pay.id"))))

    async def story(door):
        preview = ok(await door.get("dana", "/v1/undo", intent="it", step="pay", only=True))
        assert (preview["only"], preview["taken_by"]) == (True, ["book"])
        undo = {"intent": "it", "step": "pay", "transaction": preview["transaction"]}
        assert refusal(await door.post("dana", "/v1/undo?only=true", **undo)) == (422, "invalid_args")
        assert refusal(await door.post("dana", "/v1/undo", **undo, preview=preview["id"])) == (
            409,
            "conflict",
        )
        ok(await door.post("dana", "/v1/undo", **undo, preview=preview["id"], only=True))

    run(w, story)
    w.settle("it")
    assert w.provider.live == ["book-1"]


def test_pages_show_labels_a_hold_and_a_recall_and_an_approval_is_not_said_to_send(world):
    w = world(PAY, tool("fax", gate="step"))
    w.client.acting_as("bot", labels={"user": MARKUP}).submit(plan("pay", "fax"))
    [gate] = w.settle("it").gates

    async def story(door):
        csrf = await door.sign_in("dana")
        pages = [f"/gates/{gate.id}", f"/gates/{gate.id}/amend?step=fax", "/transaction?intent=it"]

        async def read(path):
            response = await door.http.get(path)
            assert response.status_code == 200 and "<img src=x" not in response.text
            return html.unescape(response.text)

        assert not [path for path in pages if "Held" in await read(path)]
        ok(await door.post("femi", "/v1/halt", agent="bot"))
        for path in pages:
            assert "Held: femi halted its agent" in (page := await read(path)) and "sent at once" not in page
        assert f"user={MARKUP}" in page and "Agent halted" in await read("/")

        await door.http.post(pages[0], data={"csrf": csrf, "verb": "approve"})
        await door.get("dana", "/v1/report", intent="it", wait=60)
        page = await read(pages[0])
        assert "Approved by dana" in page and "until the agent is released, approved or not" in page
        assert "fax: fax: Held" in page

        name = ok(await door.post("dana", "/v1/recall-previews", agent="bot"))["id"]
        ok(await door.post("dana", "/v1/recalls", preview=name))
        await door.get("dana", f"/v1/recalls/{name}/report", wait=60)
        assert "Recalled by dana:</strong> pay, fax" in (page := await read(pages[2]))
        assert "Held:" not in page

    run(w, story)
    assert (w.provider.history, w.provider.live) == (["pay", "undo_pay"], [])
