import asyncio
import json
import os
import sys

import pytest

import counterfoil as cf
from counterfoil.model.signing import new_key, public_key
from tests.frameworks import support_desk
from tests.stories.plans import story
from tests.support.serving import until
from tests.support.waiting import eventually
from tests.web.rig import at_gate, bearer, refusal, refused_refund, serving, token, unique

CHARGE = {"tool": "charge", "args": {"invoice": "INV-1", "customer": "42", "cents": 500}}


async def test_agent_submits_calls_commits_and_aborts_over_http(door, sandbox):
    plan = story("upgrade.yaml")
    assert "charge" in [each["name"] for each in (await door.get("bot", "/v1/tools")).json()]
    assert len((await door.post("bot", "/v1/check", plan=plan)).json()["envelopes"]) == 4
    assert sandbox.records() == []
    report = (await door.post("bot", "/v1/submit", plan=plan, wait=60)).json()
    assert (report["status"], report["agent"]) == ("committed", "bot")

    first = (await door.post("bot", "/v1/call", intent=unique("pay"), wait=60, **CHARGE)).json()
    second = (await door.post("bot", "/v1/call", intent=unique("pay"), wait=60, **CHARGE)).json()
    [charge] = sandbox.live("charges", invoice="INV-1")
    assert (first["provider_reference"], first["replayed"], second["replayed"]) == (charge["id"], False, True)
    dearer = CHARGE | {"args": CHARGE["args"] | {"cents": 501}}
    assert refusal(await door.post("bot", "/v1/call", intent=unique("pay"), **dearer)) == (409, "conflict")

    for ending, status, live in (("commit", "committed", 1), ("abort", "compensated", 0)):
        intent, step = unique(ending), {"tool": "book_flight", "args": {"trip": ending, "flight": "TP1"}}
        assert (await door.post("bot", "/v1/transaction/begin", intent=intent)).json()["status"] == "open"
        await door.post("bot", "/v1/transaction/call", intent=intent, wait=60, **step)
        await door.post("bot", f"/v1/transaction/{ending}", intent=intent, wait=0)
        assert (await door.get("bot", "/v1/report", intent=intent, wait=60)).json()["status"] == status
        assert [len(read("flights", trip=ending)) for read in (sandbox.records, sandbox.live)] == [1, live]

    page = (await door.get("dana", "/v1/transactions", limit=3)).json()
    rest = (await door.get("dana", "/v1/transactions", after=page["next"])).json()
    assert (len(page["transactions"]), len(rest["transactions"]), rest["next"]) == (3, 2, None)

    preview = (await door.get("dana", "/v1/undo", intent=plan["intent"])).json()
    stale = await door.post("dana", "/v1/undo", intent=plan["intent"], transaction="tx_earlier")
    assert refusal(stale) == (409, "conflict")
    await door.post("dana", "/v1/undo", intent=plan["intent"], transaction=preview["transaction"])
    await eventually(lambda: sandbox.live("charges") == [charge], 120)


async def test_tokens_reach_only_their_own_tenant_and_verbs(client, door, sandbox):
    tx, gate = await at_gate(client.acting_as("acme-bot", "acme"), story("transfer.json"))
    approve = f"/v1/gates/{gate.id}/approve"
    assert (await door.get("acme-bot", "/v1/report", intent=tx.intent)).json()["tenant"] == "acme"
    assert (await door.get("dana", "/v1/report", intent=tx.intent, tenant="acme")).json()["tenant"] == "acme"

    described = (await door.get("bot", "/openapi.json")).json()
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            url = path.format(gate=gate.id, case="case_1", recall="recall_1")
            assert refusal(await door.http.request(method, url)) == (401, "unauthenticated")
            for name, kind in (("bot", "agents"), ("acme-bot", "agents"), ("dana", "reviewers")):
                if kind not in operation["tags"]:
                    answer = await door.http.request(method, url, headers=bearer(name))
                    assert refusal(answer) == (403, "not_allowed"), (name, path)

    for name in ("bot", "zeta-bot", "zoe"):
        assert refusal(await door.get(name, "/v1/report", intent=tx.intent)) == (404, "not_found")
        assert refusal(await door.get(name, "/v1/report", intent=tx.intent, tenant="acme"))[0] == 403
        assert refusal(await door.get(name, "/v1/report", intent=f"acme::{tx.intent}"))[0] == 422
    assert (await door.get("zoe", "/v1/inbox")).json()["gates"] == []
    assert refusal(await door.post("zoe", approve)) == (404, "not_found")
    assert refusal(await door.post("ivan", approve)) == (403, "not_allowed")
    assert refusal(await door.post("femi", approve, by="dana")) == (422, "invalid_args")

    # One reviewer's reads are shared with the polls of others.
    await door.sign_in("dana")
    pages = ["/", "/transactions", f"/gates/{gate.id}", f"/transaction?intent={tx.intent}&tenant=acme"]
    for path in pages:
        assert tx.intent in (await door.http.get(path)).text
    await door.sign_in("zoe")
    for path in pages:
        assert tx.intent not in (await door.http.get(path, headers={"x-counterfoil-poll": "1"})).text
    assert (await tx.report()).gates == [gate]
    assert sandbox.requests("transfers") == []


async def test_of_two_reviewers_at_once_one_wins_and_one_is_told(client, door, sandbox):
    _, gate = await at_gate(client, story("transfer.json"))
    approval, denial = await asyncio.gather(
        door.post("dana", f"/v1/gates/{gate.id}/approve"), door.post("femi", f"/v1/gates/{gate.id}/deny")
    )
    approved = approval.status_code == 200
    winner, loser = (approval, denial) if approved else (denial, approval)
    assert (winner.status_code, refusal(loser)) == (200, (409, "conflict"))
    assert ("approve by dana" if approved else "deny by femi") in loser.json()["detail"]
    await eventually(lambda: len(sandbox.records("transfers")) == approved)


async def test_service_asks_for_the_role_of_a_case(client, door, sandbox):
    tx, case = await refused_refund(client, sandbox)
    resolve = f"/v1/cases/{case.id}/resolve"
    assert refusal(await door.post("ivan", resolve, choice="retry")) == (403, "not_allowed")
    assert refusal(await door.post("femi", resolve, choice="executed")) == (422, "invalid_args")
    assert len(sandbox.live("charges")) == 1
    assert (await door.post("femi", resolve, choice="retry")).status_code == 200
    assert (await tx.result(120)).status == "compensated"
    assert sandbox.live("charges") == []


async def test_service_signs_decisions_and_asks_for_the_role_of_an_undo(deployment):
    from counterfoil.web import Reviewer

    seats, key = [], new_key()

    @cf.tool(effect="compensatable", identity=["user"], gate="step", dedupes_for=cf.FOREVER)
    async def seat(op: cf.Operation, user: str) -> None:
        seats.append(user)

    @seat.compensation(residue=None, authority="admin", dedupes_for=cf.FOREVER)
    async def unseat(op: cf.Operation) -> None:
        seats.remove(op.undoes.args.user)

    approvers = [
        cf.Approver(name=name, roles="admin", keys=public_key(key)) for name in ("dana", "femi", "ivan")
    ]
    client = await deployment.serve(cf.Runtime([seat], policy=cf.Policy(approvers=approvers)))
    reviewers = [
        Reviewer("dana", token=token("dana"), roles="admin", signing_key=f"{key}\r\n"),
        Reviewer("femi", token=token("femi"), signing_key=key),
        Reviewer("ivan", token=token("ivan"), roles="admin"),
    ]
    plan = {"intent": unique("seat"), "steps": [{"id": "a", "tool": "seat", "args": {"user": "ada"}}]}
    tx, gate = await at_gate(client, plan)
    async with serving(client, reviewers=reviewers) as door:
        assert "isn't signed" in (await door.post("ivan", f"/v1/gates/{gate.id}/approve")).json()["detail"]
        assert (await door.post("dana", f"/v1/gates/{gate.id}/approve", note="ok")).status_code == 200
        undo = {"intent": tx.intent, "transaction": (await tx.result(120)).id}
        assert refusal(await door.post("femi", "/v1/undo", **undo)) == (403, "not_allowed")
        assert seats == ["ada"]
        assert (await door.post("dana", "/v1/undo", **undo)).status_code == 200
        await eventually(lambda: seats == [])


async def test_bad_bodies_are_refused_without_asking_a_worker(no_worker):
    async def endless():
        for _ in range(40):
            yield b" " * 65536

    def nested(depth):
        return '{"plan": ' + "[" * depth + "]" * depth + "}"

    for body, expected in [
        (b" " * 2_000_000, (413, "too_large")),
        (endless(), (413, "too_large")),
        (nested(40), (422, "limit")),
        (nested(400_000), (422, "limit")),
        (b'{"plan": ', (400, "malformed")),
        (b"\xff\xff\xff", (400, "malformed")),
        (b'{"plan": {}, "plan": {}}', (400, "malformed")),
        (b'{"plan": ' + b"9" * 100_000 + b"}", (400, "malformed")),
        (b'{"plan": NaN}', (422, "invalid_args")),
        (b'{"plan": "\\ud800"}', (422, "invalid_args")),
        (b'{"plan": []}', (422, "invalid_plan")),
        (b"", (422, "invalid_args")),
    ]:
        headers = bearer("bot") | {"content-type": "application/json"}
        assert refusal(await no_worker.http.post("/v1/submit", content=body, headers=headers)) == expected
    as_form = await no_worker.http.post("/v1/submit", data={"plan": "x"}, headers=bearer("bot"))
    assert refusal(as_form) == (415, "not_json")
    assert refusal(await no_worker.get("bot", "/v1/nothing")) == (404, "not_found")
    assert (await no_worker.http.post("/login", content=b"a" * 2_000_000)).status_code == 413


async def test_body_saved_with_a_bom_or_as_utf16_reads_the_same(door):
    text = json.dumps({"plan": story("trip.yaml") | {"goal": "Café"}}, ensure_ascii=False, indent=1)
    headers = bearer("bot") | {"content-type": "Application/JSON; charset=utf-8"}
    for encoding in ("utf-8-sig", "utf-16"):
        body = text.replace("\n", "\r\n").encode(encoding)
        assert (await door.http.post("/v1/check", content=body, headers=headers)).json()["goal"] == "Café"


async def test_schemathesis_finds_no_server_error(client, door, sandbox, tmp_path):
    """SCHEMATHESIS_EXAMPLES makes the run longer."""
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES", "4")
    # With ids that exist, decisions get past the look-up and reach the worker.
    (_, gate), (_, case) = (
        await at_gate(client, story("transfer.json")),
        await refused_refund(client, sandbox),
    )
    fixed = f'"query.wait" = 0\n"path.gate" = "{gate.id}"\n"path.case" = "{case.id}"'
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{fixed}\n")
    (tmp_path / "openapi.json").write_bytes((await door.get("bot", "/openapi.json")).content)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    for name, tag, count in (("acme-bot", "agents", 10), ("dana", "reviewers", 22)):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
            *("run", "openapi.json", f"--url={door.site.url}", f"--include-tag={tag}", f"--checks={checks}"),
            *(
                "--seed=7",
                f"--max-examples={examples}",
                "--request-timeout=120",
                "--suppress-health-check=all",
            ),
            "--phases=fuzzing" if examples == "4" else "--phases=coverage,fuzzing,stateful",
            f"--header=Authorization: Bearer {token(name)}",
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await process.communicate())[0].decode()
        print(output)
        assert process.returncode == 0
        assert f"Tested: {count}" in output


def charging():
    """A charge that only finance may refund, a pivot and a booking; and the provider's live effects."""
    live = []

    def made(name, effect="compensatable", **undo):
        async def send(op: cf.Operation, ref: str):
            if ref == "declined":
                raise cf.Rejected
            live.append(name)
            return {"id": f"{name}-{ref}"}

        tool = cf.tool(effect=effect, name=name, identity=["ref"], pivot=effect == "irreversible")(send)
        if effect == "compensatable":
            tool.compensation(name=f"undo_{name}", residue=None, **undo)(lambda op: live.remove(name))
        return tool

    return cf.Runtime([made("charge", authority="finance"), made("fax", "irreversible"), made("book")]), live


def steps(**refs):
    listed = [{"id": name, "tool": name, "args": {"ref": ref}} for name, ref in refs.items()]
    return {"intent": unique("job"), "steps": listed}


async def test_reviewer_without_a_refunds_role_cannot_run_it_through_a_case(deployment):
    runtime, live = charging()
    client = await deployment.serve(runtime)
    tx, gate = await at_gate(client, steps(charge="1", fax="1", book="declined"))
    await client.approve(gate.id, by="dana")
    (case,) = (await until(tx, "needs_review")).cases
    async with serving(client) as door:
        path = f"/v1/cases/{case.id}/resolve"
        assert refusal(await door.post("ivan", path, choice="compensate")) == (403, "not_allowed")
        assert live == ["charge", "fax"]
        assert (await door.post("femi", path, choice="compensate")).status_code == 200
    assert ((await tx.result(120)).status, live) == ("closed", ["fax"])


async def test_undo_over_http_does_only_what_its_preview_showed(deployment):
    runtime, live = charging()
    client = await deployment.serve(runtime)
    tx = await client.submit(steps(charge="1", book="1"))
    await tx.result(120)
    shown = await client.preview_undo(tx.intent)
    await (await client.undo(tx.intent, by="dana", step="book")).result(120)
    async with serving(client) as door:
        undo = {"intent": tx.intent, "transaction": shown.transaction}
        assert refusal(await door.post("dana", "/v1/undo", **undo, preview=shown.id)) == (409, "conflict")
        assert live == ["charge"]
        fresh = await client.preview_undo(tx.intent)
        assert (await door.post("dana", "/v1/undo", **undo, preview=fresh.id)).status_code == 200
    await eventually(lambda: live == [])


def test_numbers_that_python_cannot_hold_are_neither_zeroed_nor_met_with_its_advice():
    from counterfoil.web._bodies import parsed

    assert parsed("[1e-999999, 0.0, -0e5, 1.5, 12]") == ["1e-999999", 0, 0, 1.5, 12]
    assert parsed("0.12345678901234567890") == "0.12345678901234567890"
    with pytest.raises(cf.Refused, match="a number has more than 4,000 digits"):
        parsed('{"args": {"cents": ' + "9" * 100_000 + "}}")


async def test_agent_asks_for_another_over_http(deployment):
    client = await deployment.serve(support_desk.runtime(backend := support_desk.Backend()))
    async with serving(client) as door:

        async def refund(path, intent, cents, **more):
            call = {"tool": "refund", "args": {"order": "7", "cents": cents}, "wait": 60}
            return (await door.post("bot", path, intent=intent, **call, **more)).json()

        first = await refund("/v1/call", unique("a"), 1)
        told = await refund("/v1/call", intent := unique("b"), 2)
        assert (told["code"], told["operation_id"]) == ("conflict", first["operation_id"])
        second = await refund("/v1/call", intent, 2, another=told["operation_id"])
        await door.post("bot", "/v1/transaction/begin", intent=(intent := unique("c")))
        await refund("/v1/transaction/call", intent, 2, another=second["operation_id"])
    assert backend.refunds == [1, 2, 2]
