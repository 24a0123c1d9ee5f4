"""Setters and repeatable tools over HTTP, on the real engine, judged by the server's documents."""

import asyncio
import json
from contextlib import nullcontext

import httpx
import pytest

import counterfoil as cf
from counterfoil.authoring.catalog import Catalog
from counterfoil.connectors._resource import SetResource
from counterfoil.connectors._route import Route
from counterfoil.connectors.conformance import check
from counterfoil.connectors.http import Api
from counterfoil.testing import Harness, operation
from tests.connectors.calls import call, sent
from tests.connectors.documents import Documents

ACME = "/accounts/acme"
TRUST = httpx.create_ssl_context()
SETTER = {"effect": "compensatable", "sets": ["account"]}


@pytest.fixture
def server():
    with Documents({ACME: {"plan": "free", "owner": "ada"}, ACME + "/credits": []}) as made:
        yield made


@pytest.fixture
def api(server):
    return Api(server.url, verify=TRUST)


def plan_tool(api, method="PUT", path="/accounts/{account}", get=None, **options):
    @api.tool(f"{method} {path}", attempts=3, **SETTER)
    def set_plan(account: str, plan: str):
        return {"plan": plan}

    api.current(set_plan, get or f"GET {path}", visible_within=5, **options)
    return set_plan


class Agent:
    """One open transaction of one tool."""

    def __init__(self, tool):
        self.tool, self.harness = tool, Harness(cf.Runtime([tool]))
        self.tx = self.harness.client.begin("it")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.harness.close()

    def call(self, account="acme", another=None, **args):
        return self.tx.call(self.tool.name, {"account": account, **args}, another=another, wait=600)

    def abort(self):
        self.tx.abort()
        return self.harness.settle("it").status


def outside(server, **changes):
    return lambda request: server.documents[ACME].update(changes)


def conditions(server):
    return [each.headers["If-Match"] for each in server.requests if each.method != "GET"]


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@pytest.mark.parametrize("etags", ["strong", "weak", None])
def test_setter_writes_each_value_and_undoes_them_without_touching_other_fields(server, api, method, etags):
    server.etags = etags
    with Agent(plan_tool(api, method)) as agent:
        receipts = [agent.call(plan=plan) for plan in ("pro", "basic", "pro")]
        assert receipts[0].before == {"plan": "free"}
        assert server.documents[ACME] == {"plan": "pro", "owner": "ada"}
        server.documents[ACME]["owner"] = "bob"
        assert agent.abort() == "compensated"
    assert server.documents[ACME] == {"plan": "free", "owner": "bob"}
    assert [bool(each) for each in conditions(server)] == [etags == "strong"] * 6


@pytest.mark.parametrize("fault", ["lose_request", "lose_response"])
def test_lost_write_lands_once_and_can_be_undone(server, api, fault):
    with Agent(plan_tool(api)) as agent:
        agent.harness.fail("set_plan", fault)
        assert agent.call(plan="pro").current_state == "COMMITTED"
        assert agent.abort() == "compensated"
    assert [each["plan"] for each in server.writes] == ["pro", "free"]


@pytest.mark.parametrize(("keep", "is_refused"), [(None, True), (lambda body: {"rate": body["rate"]}, False)])
def test_put_that_would_round_another_field_is_refused(api, keep, is_refused):
    routes = [Route(f"{method} /accounts/{{account}}") for method in ("GET", "PUT")]
    options = {"tool": plan_tool(api), "write": routes[1], "keep": keep, "if_match": "strong"}
    answer = httpx.Response(200, content=b'{"plan": "free", "rate": 0.10, "balance": 12345678901234567.89}')
    with pytest.raises(cf.Rejected, match="would round 1234") if is_refused else nullcontext():
        assert SetResource(routes[0], None, 1, **options).reading(answer)["_kept"] == {"rate": 0.1}


def test_change_between_the_read_and_the_put_is_kept(server, api):
    server.meanwhile = [outside(server, owner="bob", plan="basic")]
    with Agent(plan_tool(api)) as agent:
        receipt = agent.call(plan="pro")
    assert (receipt.attempts, receipt.before) == (2, {"plan": "basic"})
    assert server.writes == [{"plan": "pro", "owner": "bob"}]


def test_write_between_the_read_and_the_undo_is_never_overwritten(server, api):
    with Agent(plan_tool(api)) as agent:
        agent.call(plan="pro")
        server.meanwhile = [outside(server, plan="enterprise")]
        assert agent.abort() == "needs_review"
    assert server.documents[ACME]["plan"] == "enterprise"


def test_412_against_our_own_write_that_a_gateway_sent_twice_keeps_the_value_before(server, api):
    server.meanwhile = [server.apply]
    with Agent(plan_tool(api)) as agent:
        assert agent.call(plan="pro").before == {"plan": "free"}
        assert agent.abort() == "compensated"
    assert [each["plan"] for each in server.writes] == ["pro", "free"]


def test_412_without_our_condition_is_a_refusal(server, api):
    server.answer(200, {"plan": "free"})
    server.answer(412)
    with Agent(plan_tool(api)) as agent:
        receipt = agent.call(plan="pro")
    assert (receipt.current_state, receipt.attempts) == ("REJECTED", 1)


@pytest.mark.parametrize(("if_match", "etag", "given"), [("any", 'W/"1"', 'W/"1"'), ("never", '"1"', None)])
def test_api_may_want_its_weak_etag_or_none(server, api, if_match, etag, given):
    server.answer(200, {"plan": "free"}, {"ETag": etag})
    server.answer(204)
    with Agent(plan_tool(api, if_match=if_match)) as agent:
        agent.call(plan="pro")
    assert conditions(server) == [given]


def test_etag_of_another_path_is_not_sent(server, api):
    server.documents[ACME + "/plan"] = {}
    tool = plan_tool(api, path="/accounts/{account}/plan", get="GET /accounts/{account}", keep=lambda _: {})
    with Agent(tool) as agent:
        agent.call(plan="pro")
    assert (conditions(server), server.writes) == ([None], [{"plan": "pro"}])


@pytest.mark.parametrize(
    ("account", "answer", "words"),
    [
        ("nobody", None, "Nothing is there to change"),
        ("..", None, "one segment of a path"),
        ("acme", (200, {"data": {"plan": "free"}}), "has no 'plan'. Pass read="),
        ("acme", (200, [1]), "has no 'plan'. Pass read="),
        ("acme", (200, b"<html>"), "is no JSON"),
        ("acme", (503, b""), "HTTP 503"),
        ("acme", (200, {"plan": "free"}, {"Age": 6}), "came from a cache"),
    ],
)
def test_nothing_is_written_unless_the_get_can_be_trusted(server, api, account, answer, words):
    for _ in range(3 if answer else 0):
        server.answer(*answer)
    with Agent(plan_tool(api)) as agent:
        try:
            said = str(agent.call(account, plan="pro"))
        except cf.Refused as refused:
            said = str(refused)
    assert words in said
    assert conditions(server) == []
    assert all(each.headers["Cache-Control"] == "no-cache" for each in server.requests)


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_field_that_was_absent_is_cleared_by_the_undo(server, api, method):
    @api.tool(f"{method} /accounts/{{account}}", content_type="application/merge-patch+json", **SETTER)
    def set_note(account: str, note: str | None = None):
        return {"note": note}

    api.current(set_note, "GET /accounts/{account}", visible_within=5)
    with Agent(set_note) as agent:
        agent.call(note="late payer")
        assert agent.abort() == "compensated"
    assert [each["note"] for each in server.writes] == ["late payer", None]
    assert server.requests[1].headers["Content-Type"] == "application/merge-patch+json"


def test_put_keeps_nested_neighbours_and_replaces_an_object_that_it_sets(server, api):
    server.documents[ACME] = {"id": 1, "spec": {"size": 3, "labels": {"old": "x"}}}

    @api.tool("PUT /accounts/{account}", **SETTER)
    def set_labels(account: str, labels: dict[str, str]):
        return {"spec": {"labels": labels}}

    api.current(
        set_labels,
        "GET /accounts/{account}",
        visible_within=5,
        read=lambda body: {"labels": body["spec"]["labels"]},
        keep=lambda body: {"spec": body["spec"]},
    )
    with Agent(set_labels) as agent:
        agent.call(labels={"new": "y"})
        assert agent.abort() == "compensated"
    assert server.writes == [{"spec": {"size": 3, "labels": each}} for each in ({"new": "y"}, {"old": "x"})]


def test_setters_own_compensation_is_conditional_and_keeps_other_fields(server, api):
    tool = plan_tool(api)
    api.compensation(tool, "PUT /accounts/{account}", body=lambda op: {"plan": "frozen"}, residue=None)
    with Agent(tool) as agent:
        agent.call(plan="pro")
        assert agent.abort() == "compensated"
    assert server.documents[ACME] == {"plan": "frozen", "owner": "ada"}
    assert all(conditions(server))


def test_put_that_is_called_with_no_reading_sends_nothing(server, api):
    assert call(plan_tool(api), account="acme", plan="pro").outcome() == "Rejected"
    assert server.requests == []


def test_wrong_current_declaration_stops_with_its_remedy(api):
    once = api.tool("POST /pings", effect="irreversible", identity="transaction")(lambda: None)
    mistakes = {
        "must be a GET": lambda: plan_tool(api, get="POST /accounts/{account}"),
        "has no value for {team}": lambda: plan_tool(api, get="GET /teams/{team}"),
        "Say with keep=": lambda: plan_tool(api, get="GET /plans/{account}"),
        "keep= is for a PUT": lambda: plan_tool(api, "PATCH", keep=dict),
        "one of: strong, any, never": lambda: plan_tool(api, if_match=True),
        "are for a setter": lambda: api.current(once, "GET /pings", keep=dict),
    }
    for said, mistake in mistakes.items():
        with pytest.raises(ValueError, match=said):
            mistake()


def test_setter_on_moto_is_conditional_and_recovers_a_lost_answer(s3_rig):
    where = {"Bucket": s3_rig.env["BUCKET"], "Key": "acme"}
    s3_rig.provider.put_object(**where, Body=json.dumps({"plan": "free", "owner": "ada"}))
    headers = {"Authorization": "AWS test:test"}
    api = Api(f"{s3_rig.proxy.url}/{where['Bucket']}", headers=headers, verify=TRUST)

    def document():
        return json.load(s3_rig.provider.get_object(**where)["Body"])

    def rename_once(body):
        if body["owner"] == "ada":
            s3_rig.provider.put_object(**where, Body=json.dumps(body | {"owner": "bob"}))
        return body

    with Agent(plan_tool(api, path="/{account}", keep=rename_once)) as agent:
        assert agent.call(plan="pro").attempts == 2
        s3_rig.proxy.drop_answer(b"PUT /")
        assert agent.call(plan="basic").verification_method == "lookup"
        assert document() == {"plan": "basic", "owner": "bob"}
        assert agent.abort() == "compensated"
    assert document() == {"plan": "free", "owner": "bob"}


def test_setter_on_localstripe_passes_the_conformance_check(http_rig):
    api = Api(http_rig.env["REST_URL"], auth=(http_rig.env["REST_TOKEN"], ""), verify=TRUST)
    customer = http_rig.provider.post("/v1/customers", json={"description": "old"}).json()["id"]

    @api.tool("POST /v1/customers/{account}", **SETTER)
    def describe(account: str, description: str):
        return {"description": description}

    def records():
        return http_rig.provider.get(f"/v1/customers/{customer}").json()["description"]

    api.current(describe, "GET /v1/customers/{account}", visible_within=0)
    findings = asyncio.run(check(describe, {"account": customer, "description": "new"}, records=records))
    assert findings, findings
    assert records() == "old"


def credit_tool(api, name="add_credit", lookup="GET /accounts/{account}/credits", **contract):
    contract |= {"effect": "idempotent", "identity": ["account"], "repeatable": True, "residue": None}

    @api.tool("POST /accounts/{account}/credits", name=name, reference="credit_id", **contract)
    def add_credit(account: str, cents: int):
        return {"cents": cents}

    def new(op, page):
        return [each for each in page if each not in op.before]

    api.current(add_credit, "GET /accounts/{account}/credits")
    api.lookup(add_credit, lookup, visible_within=5, items=new)
    return add_credit


def test_repeatable_tool_finds_its_second_effect_with_no_key(server, api):
    with Agent(credit_tool(api)) as agent:
        first = agent.call(cents=5)
        agent.call(cents=5)
        agent.harness.fail("add_credit", "lose_response")
        second = agent.call(cents=5, another=first.operation_id)
    assert (first.provider_reference, second.provider_reference, len(server.writes)) == ("c1", "c2", 2)


def test_list_with_more_pages_is_no_value_before(server, api):
    server.answer(200, [], {"Link": '<?page=2>; rel="next"'})
    with pytest.raises(ValueError, match="has more pages"):
        call(credit_tool(api), account="acme", cents=5).hook("current")


def test_tools_of_one_group_make_one_effect(server, api):
    tools = [credit_tool(api, name, identity_group="credit") for name in ("goodwill", "rebate")]
    with Harness(cf.Runtime(tools)) as harness:
        harness.client.call("goodwill", {"account": "acme", "cents": 5}, intent="a", wait=600)
        harness.settle("a")
        with pytest.raises(cf.Refused, match="conflict"):
            harness.client.call("rebate", {"account": "acme", "cents": 5}, intent="b", wait=600)
    assert len(server.writes) == 1


def test_accepted_request_is_pending_under_the_contracts_reference(server, api):
    server.answer(202, {"id": "job-1", "credit_id": "c9"})
    with pytest.raises(cf.Pending) as pending:
        sent(credit_tool(api), account="acme", cents=5)
    assert pending.value.reference == "c9"


@pytest.mark.parametrize(("query", "looks_again"), [("?key={op.key}", True), ("", False)])
def test_only_a_lookup_by_key_gets_a_second_look(api, query, looks_again):
    tool = credit_tool(api, lookup=f"GET /credits{query}")
    assert Catalog([tool])["add_credit"].contract.can_look_again is looks_again


def untyped(account, cents):
    return {"cents": cents}


def op_by_another_name(context, account: str, cents: int):
    return {"cents": cents} if context.key else None


async def op_last(account: str, cents: int, *, op: cf.Operation):
    return {"cents": cents} if op.key else None


@pytest.mark.parametrize("function", [untyped, op_by_another_name, op_last])
def test_function_takes_op_as_it_likes(server, api, function):
    tool = api.tool("POST /accounts/{account}/credits", effect="irreversible", identity=["account"])(function)
    sent(tool, account="acme", cents=5)
    asyncio.run(tool(operation(tool, {"account": "acme", "cents": 6}), "acme", 6))
    assert server.writes == [{"cents": 5}, {"cents": 6}]
