"""Nobody acts on something that they weren't shown, or is shown something that is no longer so."""

import pytest
from pydantic import BaseModel, SecretStr

import counterfoil as cf
from tests.support.world import plan as one_step, tool


class Login(BaseModel):
    id: str
    password: SecretStr


class Host:
    def __init__(self, **policy):
        self.done, self.full = [], set()

        @cf.tool(effect="compensatable", identity=["name", "region"])
        def create(op, name: str, region: str = "eu") -> Login:
            if region in self.full:
                raise cf.Rejected("full")
            self.done.append((name, region))
            return Login(id=f"{name}-{region}", password="hunter2")

        @create.compensation(residue=None)
        def remove(op):
            assert op.undoes.result.password.get_secret_value() == "hunter2"
            self.done.remove((op.args.name, op.args.region))

        @cf.tool(effect="read_only")
        def echo(op, text: str):
            self.echoed = text
            return {"text": text}

        @cf.tool(effect="irreversible", identity=["name"], authority="ops")
        def announce(op, name: str):
            self.done.append(("announced", name))

        self.runtime = cf.Runtime([create, echo, announce], policy=cf.Policy(**policy))


def plan(intent, *steps):
    return {"intent": intent, "steps": [{"id": f"s{n}"} | step for n, step in enumerate(steps)]}


def fail_unseen(harness):
    harness.fail("create", "rate_limit")
    harness.fail("create", "decline")
    tx = harness.client.begin("t")
    assert tx.call("create", {"name": "a"}, wait=0).current_state != "REJECTED"
    harness.advance(120)
    assert tx.call("create", {"name": "b"}).current_state == "COMMITTED"
    return tx


@pytest.mark.parametrize(
    ("looks", "ending", "live"), [(False, "compensated", []), (True, "committed", [("b", "eu")])]
)
def test_a_commit_passes_a_failed_call_only_if_its_agent_was_shown_the_failure(
    cf_harness, looks, ending, live
):
    host = Host()
    harness = cf_harness(host.runtime)
    tx = fail_unseen(harness)
    harness.client.acting_as("bystander").get("t").report()
    if looks:
        tx.report()
    assert (tx.commit().status, host.done) == (ending, live)


def test_nothing_irreversible_follows_a_failure_that_the_agent_was_not_shown(cf_harness):
    host = Host()
    receipt = fail_unseen(cf_harness(host.runtime)).call("announce", {"name": "a"})
    assert (receipt.current_state, receipt.refusal.code, host.done) == (
        "REJECTED",
        "prohibited",
        [("b", "eu")],
    )


def test_a_secret_result_reaches_later_steps_and_the_compensation_and_no_receipt(cf_harness):
    host = Host()
    harness = cf_harness(host.runtime)
    steps = [
        {"tool": "create", "args": {"name": "a"}},
        {"tool": "echo", "args": {"text": {"$from": "s0.password"}}},
    ]
    report = harness.run(plan("t", *steps))
    assert host.echoed == "hunter2"
    assert (
        "hunter2"
        not in report.model_dump_json() + harness.client.dry_run(plan("u", *steps)).model_dump_json()
    )
    assert (harness.client.undo("t", by="dana").result().status, host.done) == ("compensated", [])


def test_a_step_with_a_reference_is_not_done_twice_by_different_alternates(cf_harness):
    host = Host()
    harness, name = cf_harness(host.runtime), {"$from": "s0.text"}
    otherwise = [{"tool": "create", "args": {"name": name, "region": "us"}}]
    steps = [
        {"tool": "echo", "args": {"text": "a"}},
        {"tool": "create", "args": {"name": name}, "otherwise": otherwise},
    ]
    host.full = {"eu"}
    assert harness.run(plan("first", *steps)).status == "committed"
    host.full = set()
    report = harness.run(plan("second", *steps))
    assert (report.status, report.receipts[-1].replayed, host.done) == ("committed", True, [("a", "us")])


def test_a_replayed_receipt_says_so_once_the_first_is_undone(cf_harness):
    client = cf_harness(Host().runtime).client
    client.call("create", {"name": "a"}, intent="first")
    assert client.call("create", {"name": "a"}, intent="second").replayed
    client.undo("first", by="dana").result()
    assert client.call("create", {"name": "a"}, intent="second").current_state == "COMPENSATED"


def test_joining_an_open_transaction_can_narrow_its_tools_but_not_widen_them(cf_harness):
    client = cf_harness(Host().runtime).client
    client.begin("t", tools=["create", "echo"])
    tx = client.begin("t", tools=["echo", "announce"])
    for name in ("create", "announce"):
        with pytest.raises(cf.Refused, match="not_allowed"):
            tx.call(name, {"name": "a"})


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ({"approvers": [{"name": "dana"}]}, "announce needs the role 'ops'"),
        ({"max_step": 3}, "It takes max_steps"),
    ],
)
def test_a_policy_that_cannot_work_stops_the_worker(policy, said):
    with pytest.raises(cf.SetupError, match=said):
        Host(**policy)


def test_no_step_starts_after_one_that_a_lookup_shows_doubled(cf_harness):
    later = []

    @cf.tool(effect="idempotent", identity=["name"], dedupes_for=1, residue=None)
    def put(op, name: str):
        if name == "doubled":
            raise TimeoutError
        later.append(name)

    put.lookup(visible_within=1)(lambda op: [{"id": "one"}, {"id": "two"}])
    steps = [{"tool": "put", "args": {"name": name}} for name in ("doubled", "next")]
    report = cf_harness(cf.Runtime([put])).run(plan("t", *steps))
    assert ([case.kind for case in report.cases], later) == (["duplicate"], [])


def test_a_receipt_does_not_say_continue_while_its_transaction_turns_back(cf_harness):
    client = cf_harness(Host().runtime).client
    client.pause("remove", by="dana")
    tx = client.begin("t")
    for name in "ab":
        tx.call("create", {"name": name})
    first = tx.abort(wait=1).receipts[0]
    assert (first.current_state, first.permitted) == ("COMMITTED", ["wait"])


def test_an_agent_that_may_use_no_tool_cannot_take_a_transaction_over(cf_harness):
    client = cf_harness(Host(agents={"owner": ["create"]}).runtime).client
    client.acting_as("owner").begin("t").call("create", {"name": "a"})
    with pytest.raises(cf.Refused, match="not_allowed"):
        client.acting_as("stranger").get("t").abort()


def test_a_retry_needs_an_approval_that_still_holds(world):
    w = world(tool("wire", "irreversible"), policy=cf.Policy(approvers=[cf.Approver(name="dana")]))
    w.fail("wire", "rate_limit", seconds=100)
    w.start(one_step("wire"))
    w.client.approve(w.gate().id, by="dana")
    w.advance(50)
    assert w.report().receipts[0].attempts == 1
    w.replace_worker(tool("wire", "irreversible"), policy=cf.Policy(approvers=[cf.Approver(name="lee")]))
    w.advance(600)
    assert (w.report().status, w.provider.history) == ("awaiting_approval", [])
