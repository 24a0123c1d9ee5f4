"""Runs the examples of the pages that pages.py lists."""

import asyncio
import importlib
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

import counterfoil as cf
from counterfoil.testing import Harness
from counterfoil.types import State, Status
from tests.docs.pages import examples
from tests.support.provider import LOST_RESPONSE, Late, Provider
from tests.support.serving import until
from tests.support.type_checking import type_check
from tests.support.world import DAY, DECLINED, World, refused

EXAMPLES = examples()
UPGRADE = json.loads(EXAMPLES["upgrade.json"])
ORDER = yaml.safe_load(EXAMPLES["order.yaml"])


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Saves the examples as a reader would, and imports one."""
    for name, text in EXAMPLES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module
    for name in EXAMPLES:
        sys.modules.pop(Path(name).stem, None)


@pytest.fixture
def tools(load):
    shop = load("shop")
    return [load("billing").charge, shop.hold_card, shop.ship, shop.provision]


@pytest.fixture
def bot(tools, load):
    """The documented tools under the documented policy, as the agent of that name."""
    with World(*tools, policy=load("policy").policy) as w:

        def acting_as(agent):
            w.client, w.async_client = w.client.acting_as(agent), w.async_client.acting_as(agent)
            return w

        yield acting_as


def test_every_example_is_run_here():
    source = Path(__file__).read_text()
    assert [
        name for name in EXAMPLES if f'"{name}"' not in source and f'load("{Path(name).stem}")' not in source
    ] == []


def test_documented_tools_and_policy_pass_a_type_checker(load, tmp_path):
    (tmp_path / "wrong.py").write_text("import counterfoil as cf\ncf.Standing(by='me', tools=[], upto=1)\n")
    said = type_check(tmp_path, "policy.py", "billing.py", "shop.py", "wrong.py")
    assert re.findall(r"^(\S+): error", said, re.M) == ["wrong.py:2"], said


def test_documented_charge_is_made_once_in_any_spelling_and_refunded_once(bot):
    w = bot("support-bot")
    w.provider.next("charges", LOST_RESPONSE)
    w.provider.next("refunds", LOST_RESPONSE)
    w.client.call("charge", {"invoice": "INV-7", "cents": 5}, intent="it")
    assert w.client.call("charge", {"invoice": " inv-7", "cents": 5, "memo": "x"}, intent="again").replayed
    assert w.client.undo("it", by="dana").result().residue == ["Both entries stay on the card statement"]
    assert (w.provider.history, w.provider.live) == (["charges", "refunds"], [])


@pytest.mark.parametrize(("act", "region", "paid_by"), [(None, "eu", "charges-1"), (DECLINED, "us", "")])
def test_documented_plan_charges_and_provisions_one_way_or_the_other(bot, act, region, paid_by):
    w = bot("support-bot")
    w.provider.next("workspaces", act)
    assert w.run(UPGRADE).status == "committed"
    assert [(each["region"], each["paid_by"]) for each in w.provider.made("workspaces")] == [
        (region, paid_by)
    ]


@pytest.mark.parametrize(
    ("packed", "status", "after"), [(True, "committed", "parcels"), (False, "compensated", "refunds")]
)
def test_documented_order_holds_waits_captures_and_ships(bot, packed, status, after):
    w = bot("shop-bot")
    w.provider.land("packed", "1001" if packed else "another")
    report = w.run(ORDER)
    assert "tok_visa" not in repr(report)
    with refused("not_allowed", "warehouse"):
        w.approve("order-1001", by="dana")
    assert w.approve("order-1001", by="sam").status == status
    assert w.provider.history[1:] == ["holds", "captures", after]
    assert (w.provider.made("holds")[0]["card"], round(w.provider.asked("captures")[0]["at"])) == (
        "tok_visa",
        600,
    )


def test_documented_order_that_is_denied_releases_its_hold(bot):
    w = bot("shop-bot")
    w.run(ORDER)
    w.deny("order-1001", by="sam")
    assert (w.provider.history, w.provider.live) == (["holds", "releases"], [])


def test_documented_dry_run_forecasts_each_step(bot, load):
    w = bot("shop-bot")
    w.provider.land("packed", "1001")
    found = w.wait(load("preview").forecast(w.async_client, ORDER))
    assert (found, w.provider.requests) == ({"hold": ("send", "standing"), "ship": ("send", "step")}, [])


@pytest.mark.parametrize(("days", "status"), [(1, "compensated"), (91, None)])
def test_documented_undo_runs_only_when_all_can_be_undone(bot, load, days, status):
    w = bot("support-bot")
    w.client.call("charge", {"invoice": "INV-7", "cents": 5}, intent="it")
    w.advance(days * DAY)
    report = w.wait(load("undo").undo_cleanly(w.async_client, "it"))
    assert (report and report.status, w.provider.live) == (status, [] if status else ["charges-1"])


@pytest.mark.parametrize(
    ("kind", "act", "statuses", "live"),
    [
        ("charges", None, ["committed"] * 2, ["charges-1", "workspaces-1"]),
        ("charges", Late(30), ["reconciling", "committed"], ["charges-1", "workspaces-1"]),
        ("workspaces", DECLINED, ["compensated"] * 2, []),
    ],
)
def test_documented_open_transaction_can_be_run_twice(bot, load, kind, act, statuses, live):
    w = bot("support-bot")
    w.provider.next(kind, act)
    for status in statuses:
        assert w.wait(load("upgrade").upgrade(w.async_client, "42")).status == status
        w.advance(60)
    assert w.provider.live == live


def test_documented_policy_limits_tools_approvals_and_spending(bot):
    w = bot("support-bot")
    with refused("not_allowed"):
        w.client.submit(ORDER)
    assert w.client.call("charge", {"invoice": "A", "cents": 100_001}, intent="a", stop_at_gate=True).gate
    with refused("limit", "'daily'"):
        w.client.call("charge", {"invoice": "B", "cents": 100_000}, intent="b")
    assert w.provider.requests == []


async def test_documented_script_pays_once_after_the_documented_signal(deployment, temporal_cli, tools):
    provider = Provider()
    client = await deployment.serve(cf.Runtime(tools, deps=provider))

    async def run(*command, **more):
        env = deployment.env | {"PATH": f"{Path(temporal_cli).parent}:{deployment.env['PATH']}"} | more
        process = await asyncio.create_subprocess_exec(
            *command, cwd=deployment.folder, env=env, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await process.communicate()
        assert process.returncode == 0
        return printed.decode()

    await client.call("charge", {"invoice": "INV-7", "cents": 5000}, intent="pay-INV-7", wait=0)
    tx = await client.get("pay-INV-7")
    (gate,) = (await until(tx, "awaiting_approval")).gates
    await run("sh", "approve.sh", INTENT=tx.intent, GATE=gate.id)
    assert (await tx.result()).receipts[0].approved_by == "dana"
    assert "charge (step call): ALREADY DONE" in await run(sys.executable, "pay.py")
    assert provider.live == ["charges-1"]


@pytest.mark.parametrize(("act", "status"), [(None, "committed"), (DECLINED, "needs_review")])
def test_documented_pivot_goes_first_and_its_followers_side_by_side(tools, load, act, status):
    with World(*tools, load("domains").buy_domain) as w:
        w.provider.next("charges", act)
        w.run(yaml.safe_load(EXAMPLES["launch.yaml"]))
        w.approve("launch-42")
        assert (w.provider.history, w.gate("launch-42").step) == ([], "buy")
        assert w.approve("launch-42").status == status
        assert w.provider.history[0] == "domains"
        assert w.provider.asked("charges")[0]["at"] == w.provider.asked("workspaces")[0]["at"]


def test_documented_setter_ends_at_the_last_value_and_is_put_back(load):
    with World(load("plan_tools").set_plan) as w:
        w.fail("set_plan", "lose_response", times=None)
        tx = w.client.begin("it")
        for plan in ("pro", "basic", "pro"):
            tx.call("set_plan", {"account": "acme", "plan": plan}, wait=600)
            assert load("crm").plans == {"acme": plan}
        assert (tx.abort(600).status, load("crm").plans) == ("compensated", {"acme": "free"})


def test_documented_refunds_are_two_however_often_the_agent_runs(load):
    with World(load("refund_tools").refund) as w:
        w.fail("refund", "lose_response", times=None)
        tx = w.wait(w.async_client.begin("it"))
        for _ in range(4):
            w.wait(load("refund_tools").twice(tx))
            w.advance(60)
        assert [each.provider_reference for each in w.wait(tx.commit()).receipts] == ["re_1", "re_2"]
        assert len(load("crm").refunds) == 2


def test_documented_typed_hooks_find_and_free_the_seat(load):
    seats = load("seats")
    with Harness(cf.Runtime([seats.book], deps=(venue := seats.Venue()))) as w:
        w.fail("book", "lose_response")
        assert (
            w.client.call(seats.book, {"guest": "A", "number": 4}, intent="it", wait=99).provider_reference
            == "4"
        )
        assert (w.client.undo("it", by="dana").result().status, venue.taken) == ("compensated", {})


def test_a_strict_type_checker_catches_wrong_deps_a_lookup_with_no_list_and_a_mistyped_state(load, tmp_path):
    lines = [
        "import counterfoil as cf",
        "from counterfoil.types import State",
        "from seats import Seat, Venue, book",
        "@book.lookup(visible_within=1)  # wrong",
        "async def one(op: cf.Operation[Venue]) -> Seat | None:",
        "    print(op.deps.takn)  # wrong",
        "    return None",
        "def judge(receipt: cf.Receipt, report: cf.Report, op: cf.Operation) -> str:",
        "    print(receipt.current_state == 'COMMITED')  # wrong",
        "    print(report.status == 'comitted')  # wrong",
        "    print(State.COMMITED)  # wrong",
        "    print(op.deps.anything, receipt.current_state is State.COMMITTED)",
        *(f"    print(receipt.current_state == '{each}')" for each in State),
        *(f"    print(report.status == '{each}')" for each in Status),
        "    return report.status",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    said = type_check(tmp_path, "use.py", strict=True)
    wrong = [f"use.py:{number}" for number, line in enumerate(lines, 1) if line.endswith("# wrong")]
    assert re.findall(r"^(\S+): error", said, re.M) == wrong, said


@pytest.fixture
def desk(load):
    with World(load("desk").refund, load("desk").restart, policy=load("rules").policy) as w:
        yield w


def refunded(w):
    return [(each["order"], each["cents"]) for each in w.provider.made("refunds")]


def test_documented_refund_is_questioned_and_then_lowered(desk, load):
    tx, asked = desk.client.begin("it"), {"order": "7", "customer": "ada", "cents": 50000}
    for decide in (load("conversation").question_it, load("conversation").lower_it):
        tx.call("refund", asked, stop_at_gate=True)
        desk.wait(decide(desk.async_client))
    assert (tx.commit().status, refunded(desk)) == ("committed", [("7", 8000)])


def test_documented_rules_need_the_people_and_leave_the_way_round_that_the_page_says(desk):
    desk.client.call("refund", {"order": "7", "customer": "ada", "cents": 150000}, intent="it", wait=1)
    assert [desk.approve(by=name).status for name in ("sam", "dana", "fay")][1:] == [
        "awaiting_approval",
        "committed",
    ]
    gates = [
        desk.client.call("restart", {"cluster": each}, intent=each, wait=1).gate for each in ("test", "prod")
    ]
    assert [*map(bool, gates)] == [False, True]
    (row,) = desk.client.reach()
    assert (row.per_day, "is kept for each customer" in row.reason) == (None, True)


def test_documented_agent_takes_a_refund_back(desk, load):
    assert desk.wait(load("second_thoughts").refund_the_other_order(desk.async_client)).status == "committed"
    assert (refunded(desk), desk.provider.live) == ([("7", 1000), ("8", 1000)], ["refunds-2"])


def test_documented_batch_goes_on_past_a_failure(desk, load):
    desk.provider.next("refunds", None, DECLINED)
    orders = [{"order": str(each), "customer": "ada", "cents": 100} for each in range(3)]
    assert desk.wait(load("batch").refund_all(desk.async_client, orders)) == (2, 1, [("order-1", "declined")])


def test_documented_incident_undoes_one_prompts_refunds_and_stops_its_agent(load):
    with World(load("desk").refund) as w:
        for version in ("v41", "v42"):
            bot = w.client.acting_as("support-bot", labels={"prompt": version})
            bot.call("refund", {"order": version, "customer": "c", "cents": 100}, intent=version)
        report = w.wait(load("incident").contain(w.async_client))
        assert (report.status, w.provider.live) == ("completed", ["refunds-1"])
        with refused("not_allowed"):
            bot.begin("more")


def test_documented_erasure_forgets_her_and_the_documented_retention_the_rest(load):
    with World(load("desk").refund, policy=load("retention").policy) as w:
        for order, customer in enumerate(("ann@example.com", "bob@example.com")):
            w.client.call(
                "refund", {"order": f"{order}", "customer": customer, "cents": 5}, intent=f"{order}"
            )
        w.client.begin("chat", goal="Help ann@example.com")
        assert w.wait(load("forget").forget(w.async_client, "Ann@example.com"))[0].startswith(
            "chat: it is open"
        )
        assert [bool(w.report(each).erased_at) for each in "01"] == [True, False]
        with refused("not_allowed", "privacy"):
            w.client.erase("bob@example.com", by="sam")
        w.advance(401 * DAY)
        assert w.client.list().transactions == []
