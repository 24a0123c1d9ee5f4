"""Halting one agent, and signing the controls."""

import pytest

import counterfoil as cf
from counterfoil.model import signing
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE, Slow
from tests.support.world import DECLINED, HOUR, hold, plan, refused, step, tool, usd

KEY, OTHER_KEY = signing.new_key(), signing.new_key()


def with_keys(**more):
    return cf.Policy(approvers=[cf.Approver(name="dana", keys=signing.public_key(KEY))], **more)


def sent(w, monkeypatch):
    """The requests that clients make from now on, as anyone can read them in Temporal."""
    seen, ask = [], w._cluster.ask

    def noting(request):
        seen.extend([request] * ("waited" not in request))
        return ask(request)

    monkeypatch.setattr(w._cluster, "ask", noting)
    return seen


def test_a_halted_agents_requests_are_refused_and_other_agents_go_on(world):
    w = world(tool("pay"), tool("quote", "read_only"))
    bot = w.client.acting_as("Bot")
    tx = bot.begin("open")
    done = tx.call("pay", {"ref": "0"})
    w.client.halt("bot", by="dana", note="bad prompt")
    for ask in (
        lambda: bot.call("pay", {"ref": "1"}, intent="new"),
        lambda: bot.call("quote", {"ref": "1"}, intent="read"),
        lambda: bot.begin("another"),
        lambda: bot.check(plan("pay")),
        lambda: bot.dry_run(plan("quote")),
        lambda: bot.cancel("open"),
        lambda: w.client.cancel("open", by="bot"),
        lambda: tx.call("pay", {"ref": "2"}),
        lambda: tx.undo(done),
        tx.commit,
        tx.abort,
    ):
        with refused("not_allowed", "halted by dana: bad prompt"):
            ask()
    assert (tx.report().status, w.provider.history) == ("open", ["pay"])
    assert w.client.call("pay", {"ref": "3"}, intent="other").current_state == "COMMITTED"


def test_a_halted_agent_that_asks_again_still_learns_what_happened(world):
    w = world(tool("pay"))
    w.run(plan("pay"))
    w.client.halt("agent", by="dana")
    assert w.run(plan("pay")).status == "committed"


def test_what_it_queued_during_a_pause_is_not_paid_on_resume_but_on_release(world):
    w = world(tool("pay", amount=usd))
    w.client.pause("pay", by="dana")
    w.start(plan(step("pay", cents=2500)))
    halt = w.client.halt("agent", by="dana")
    assert (halt.known, halt.count, halt.totals, halt.unsent[0].intent) == (True, 1, {"USD": 25}, "it")
    w.client.resume("pay", by="dana")
    w.replace_worker()
    w.advance(5 * HOUR + 100)
    (receipt,) = w.report().receipts
    assert (w.provider.requests, receipt.halted_by, receipt.attempts) == ([], "dana", 0)
    assert "HELD" in str(receipt) and "paused" not in str(receipt)
    assert w.client.halts() == [halt]

    assert w.client.release("AGENT", by="fay").unsent == halt.unsent
    w.advance(1)
    assert (w.provider.history, w.client.halts(), w.report().receipts[0].halted_by) == (["pay"], [], None)


def test_it_holds_a_send_that_temporal_has_already_scheduled(world):
    w = world(tool("pay"))
    with w.delaying("perform", 5):
        w.start(plan("pay"))
        w.client.halt("agent", by="dana")
    w.advance(HOUR)
    assert w.provider.requests == []


def test_it_holds_later_steps_retries_approved_steps_and_confirms(world):
    w = world(tool("pay"), tool("ship", gate="step"), hold("card"))
    w.provider.next("pay", Slow(5), cf.NotExecuted(retry_after=5))
    w.provider.next("card", Slow(5))
    w.start(plan(step("pay", "1"), step("pay", "2", id="later"), intent="steps"))
    w.start(plan(step("pay", "3"), intent="retry"))
    w.start(plan("ship", intent="gated"))
    w.start(plan("card", intent="held"))
    assert w.client.halt("agent", by="dana").under_way == 2
    w.client.approve(w.gate("gated").id, by="dana")
    w.advance(600)
    assert (w.provider.history, len(w.provider.requests)) == (["pay", "card"], 3)
    assert w.client.release("agent", by="dana").count == 4
    assert {w.settle(each).status for each in ("steps", "retry", "gated", "held")} == {"committed"}


def test_lookups_and_undoing_go_on(world):
    w = world(tool("pay"), tool("book"))
    w.provider.next("pay", Slow(5, LOST_RESPONSE))
    w.provider.next("book", None, Slow(5, DECLINED))
    w.start(plan("pay", intent="lost"))
    w.start(plan("book", step("book", "2", id="second"), intent="failing"))
    w.client.halt("agent", by="dana")
    assert [w.settle(each).status for each in ("lost", "failing")] == ["committed", "compensated"]


def test_a_resend_is_held_since_it_may_be_the_first_to_land(world):
    w = world(tool("pay", lookup=None, dedupes_for=cf.FOREVER))
    w.provider.next("pay", Slow(5, LOST_REQUEST))
    w.start(plan("pay"))
    w.client.halt("agent", by="dana")
    w.advance(600)
    assert (w.provider.history, w.report().status) == ([], "reconciling")
    w.client.release("agent", by="dana")
    assert w.settle("it").status == "committed"


def test_a_handoff_frees_nothing(world):
    w = world(tool("pay"))
    w.client.pause("pay", by="dana")
    w.client.begin("it").call("pay", {"ref": "1"}, wait=0)
    w.client.halt("agent", by="dana")
    w.client.resume("pay", by="dana")
    w.client.acting_as("relief").get("it").call("pay", {"ref": "2"})
    w.advance(600)
    assert [each["ref"] for each in w.provider.records] == ["2"]


def test_a_tenants_halt_and_release_reach_only_that_tenant(world):
    w = world(tool("pay"))
    acme, globex = (w.client.acting_as("bot", each) for each in ("acme", "globex"))
    acme.halt("bot", by="dana")
    assert (globex.submit(plan("pay")).result().status, globex.halts()) == ("committed", [])
    with refused("not_allowed"):
        acme.submit(plan("pay"))
    with refused("not_found", "only in 'acme'"):
        w.client.release("bot", by="dana")
    w.client.halt("bot", by="dana")
    acme.release("bot", by="dana")
    with refused("not_allowed", "every tenant"):
        acme.release("bot", by="dana")
    with refused("not_allowed"):
        acme.submit(plan("pay"))


def test_a_misspelt_name_is_pointed_out_and_an_agent_cannot_release_itself(world):
    w = world(tool("pay"))
    assert not w.client.halt("agnet", by="dana").known
    with refused("not_allowed"):
        w.client.release("agnet", by="Agnet")
    with refused("not_found", "isn't halted"):
        w.client.release("agent", by="dana")


def test_a_halt_that_temporal_runs_again_does_not_outlast_its_release(world, monkeypatch):
    w = world(tool("pay"))
    requests = sent(w, monkeypatch)
    w.client.halt("agent", by="dana")
    w.client.release("agent", by="dana")
    w.wait(w._cluster.ask(requests[0]))
    assert w.client.halts() == []


@pytest.mark.parametrize("key", [None, OTHER_KEY], ids=["unsigned", "another's key"])
def test_where_keys_are_listed_a_halt_and_a_release_are_signed(world, key):
    w = world(tool("pay"), policy=with_keys())
    with refused("not_allowed"):
        w.client.halt("agent", by="dana", signing_key=key)
    w.client.halt("agent", by="dana", signing_key=KEY)
    with refused("not_allowed"):
        w.client.release("agent", by="dana", signing_key=key)
    assert len(w.client.halts()) == 1


def test_a_signed_release_or_resume_is_good_once_and_for_one_tenant(world, monkeypatch):
    w = world(tool("pay"), policy=with_keys(signed="resume"))
    dana, requests = {"by": "dana", "signing_key": KEY}, sent(w, monkeypatch)
    for undo in (True, False):
        w.client.halt("bot", **dana)
        w.client.pause("pay", by="anyone")
        if undo:
            w.client.release("bot", **dana)
            w.client.resume("pay", **dana)
    w.client.acting_as("x", "acme").halt("bot", **dana)
    release, resume = requests[2:4]
    for replayed in (release, resume, release | {"tenant": "acme"}):
        assert "refusal" in w.wait(w._cluster.ask(replayed | {"id": "fresh"}))
    assert (len(w.client.halts()), w.client.tools()[0].paused) == (2, ["pay"])


def test_the_policy_can_ask_for_pause_resume_and_cancel_to_be_signed(world):
    w = world(tool("pay"), policy=with_keys(signed=["pause", "resume", "cancel"]))
    w.client.begin("it").call("pay", {"ref": "1"})
    for key in (None, OTHER_KEY):
        for ask, subject in ((w.client.pause, "pay"), (w.client.resume, "pay"), (w.client.cancel, "it")):
            with refused("not_allowed"):
                ask(subject, by="dana", signing_key=key)
    w.signal("cancel", None)
    w.signal("cancel", signing.sign(KEY, "cancel", {"transaction": "tx_another", "by": "dana"}))
    assert [each.kind for each in w.client.get("it").journal()].count("ignored") == 2
    assert (w.report().status, w.client.tools()[0].paused) == ("open", [])

    w.client.pause("pay", by="dana", signing_key=KEY)
    assert w.client.tools()[0].paused == ["pay"]
    w.client.resume("pay", by="dana", signing_key=KEY)
    w.client.cancel("it", by="dana", signing_key=KEY)
    assert (w.settle("it").reason, w.provider.live) == ("Cancelled by dana.", [])


def test_a_policy_that_wants_signatures_needs_a_key():
    with pytest.raises(cf.SetupError, match="no approver has a key"):
        cf.Runtime([tool("pay")], policy=cf.Policy(signed="pause"))
    with pytest.raises(cf.SetupError, match="'pause', 'resume' or 'cancel'"):
        cf.Policy(signed=["approve"])


def test_an_optional_hold_that_lapses_while_its_confirm_is_held_is_not_confirmed_on_release(world):
    w = world(hold("card", within=600))
    w.provider.next("card", Slow(5))
    w.start(plan(step("card") | {"optional": True}))
    w.client.halt("agent", by="dana")
    w.client.pause("undo_card", by="dana")
    w.advance(700)
    w.client.release("agent", by="dana")
    w.advance(60)
    w.client.resume("undo_card", by="dana")
    w.settle("it")
    assert w.provider.history == ["card", "undo_card"]


def test_cancelling_frees_no_resend_of_what_could_not_be_undone(world):
    w = world(tool("tag", "idempotent", lookup=None, dedupes_for=cf.FOREVER, residue=None))
    w.provider.next("tag", Slow(5, LOST_REQUEST))
    w.start(plan("tag"))
    w.client.halt("agent", by="dana")
    w.client.cancel("it", by="dana")
    w.advance(600)
    assert w.provider.history == []


def test_the_approver_and_the_agent_are_told_of_a_hold_and_the_agent_can_withdraw_the_call(world):
    w = world(tool("ship", gate="step"))
    tx, alone = w.client.begin("it"), w.start(plan(step("ship", "2"), intent="alone"))
    tx.call("ship", {"ref": "1"}, stop_at_gate=True)
    w.client.halt("agent", by="dana")
    assert w.gate().halted_by == w.client.approve(w.gate().id, by="fay").halted_by == "dana"
    began, again = w.now, tx.call("ship", {"ref": "1"}, stop_at_gate=True, wait=HOUR)
    assert (again.halted_by, (w.now - began).total_seconds() < 60) == ("dana", True)
    assert tx.undo(again).current_state == "REJECTED"
    assert tx.abort().status == "rejected"
    assert w.client.cancel(alone.intent).status == "rejected"
    assert w.client.release("agent", by="dana").count == 0


def test_a_tenant_is_not_told_of_a_halted_agent_that_never_worked_for_it(world):
    w = world(tool("pay"))
    acme, globex = (w.client.acting_as("bot", each) for each in ("acme", "globex"))
    acme.submit(plan("pay")).result()
    assert w.client.find(agent="bot").operations and w.client.halt("BOT", by="dana").known
    assert (len(acme.halts()), globex.halts()) == (1, [])
