"""Temporal may run an attempt of a request after another has been answered. All must end alike."""

from unittest import mock

import pytest

import counterfoil as cf
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import requests
from counterfoil.model import limits
from counterfoil.model.protocol import verbs
from tests.support.erasing import rows
from tests.support.world import HOUR, plan, step, tool

BY_AN_AGENT = [
    verbs.Submit(plan=plan(step("charge", "a"), intent="planned")),
    verbs.Begin(intent="new", expires=HOUR),
    verbs.AddCall(intent="open", tool="charge", args={"ref": "a"}),
]
OTHERS = [
    verbs.Halt(input={"agent": "other", "by": "dana"}),
    verbs.Release(input={"agent": "halted", "by": "dana"}),
    verbs.Pause(tool="charge", by="dana"),
    verbs.Cancel(intent="open", input={"by": "dana"}),
    verbs.Commit(intent="open"),
    verbs.Abort(intent="open"),
    verbs.FileEvidence(input={"reference": "x-1", "outcome": "executed"}),
    verbs.Prune(input={"before": "1d", "by": "dana"}),
]


@pytest.fixture
def w(world):
    w = world(tool("charge"))
    w.bot = w.async_client.acting_as("bot")
    w.client.acting_as("bot").begin("open", expires=30 * 24 * HOUR)
    return w


def attempt(w, message):
    """The last, which doesn't wait for what is busy."""
    return w.wait(w.bot._sender.transport.ask(message | {"waited": 1e6}))


def failing(request):
    """Whatever the reason, it passes."""
    refusal = cf.Refused("not_allowed", "Not now.", "Wait.")
    return mock.patch.object(type(request), "read", side_effect=refusal)


@pytest.mark.parametrize("request_", BY_AN_AGENT, ids=lambda each: each.verb)
def test_what_a_halt_refused_isnt_done_after_the_release(w, request_):
    message = w.bot._sender.message(request_)
    w.client.halt("bot", by="dana")
    assert attempt(w, message)["refusal"]["code"] == "not_allowed"
    w.client.release("bot", by="dana")

    assert "refused when it first came" in attempt(w, message)["refusal"]["message"]

    w.advance(HOUR)
    assert w.provider.history == []
    assert [each.intent for each in w.client.list().transactions] == ["open"]
    assert "answer" in attempt(w, message | {"id": "anew"})


@pytest.mark.parametrize("request_", BY_AN_AGENT + OTHERS, ids=lambda each: each.verb)
def test_the_first_attempt_to_end_decides(w, request_):
    w.client.halt("halted", by="dana")
    refused, taken = (w.bot._sender.message(request_) for _ in range(2))
    with failing(request_):
        assert attempt(w, refused)["refusal"]["message"] == "Not now."
    assert attempt(w, refused)["refusal"]["code"] == "busy"

    assert "answer" in attempt(w, taken)
    with failing(request_):
        assert attempt(w, taken)["unavailable"].startswith("The request was stored")


def test_a_refusal_that_cant_be_stored_isnt_given(w):
    message = w.bot._sender.message(verbs.Commit(intent="nothing"))
    with mock.patch.object(
        requests, "end", side_effect=[lambda: True, cf.Unavailable("The ledger is down.")]
    ):
        assert attempt(w, message)["unavailable"] == "The ledger is down."
    assert attempt(w, message)["refusal"]["code"] == "not_found"


def test_a_ledger_that_takes_no_writes_doesnt_keep_an_agent_waiting(w):
    with mock.patch.object(requests, "end", side_effect=PermissionError):
        reply = attempt(w, w.bot._sender.message(BY_AN_AGENT[0]) | {"within": "planned"})
    assert "can't be written: PermissionError" in reply["unavailable"]


def test_a_ledger_that_takes_no_writes_drops_nothing_that_waits_in_temporal(w):
    message = w.bot._sender.message(verbs.FileEvidence(input={"reference": "x-1", "outcome": "reversed"}))
    # Raising is what makes Temporal try again.
    with mock.patch.object(requests, "end", side_effect=PermissionError), pytest.raises(cf.Unavailable):
        w.wait(ask(w._cluster.engine, message))
    assert "answer" in attempt(w, message)


def test_requests_with_no_id_arent_taken_for_each_other(w):
    cancel = {"v": 1, "verb": "cancel", "signal": True}
    assert "refusal" in attempt(w, cancel | {"within": "nothing"})
    assert "answer" in attempt(w, cancel | {"within": "open"})


def test_reads_leave_no_record_and_the_others_go_after_a_week(w):
    def kept():
        w.client.stats(), w.advance(HOUR)
        return rows(w, "SELECT count(*) FROM counterfoil_requests")[0][0]

    assert "refusal" in attempt(w, w.bot._sender.message(verbs.GetSummary(intent="nothing")))
    w.client.halt("other", by="dana")
    w.advance(limits.REQUEST_SECONDS - 3 * HOUR)
    assert kept() == 2
    w.advance(3 * HOUR)
    assert kept() == 0
