"""Labels, and a run whose agent is halted, or whose call is recalled, while it is paused."""

import pytest

import counterfoil as cf
from counterfoil.model.signing import new_key, public_key
from tests.frameworks.hosts import LangGraph, OpenAIAgents, PydanticAI
from tests.frameworks.test_decisions import in_a_scope_on
from tests.support.world import tool

FAX, PAY = ("fax", {"ref": "1"}), ("pay", {"ref": "2"})
LABELS = {"prompt": "v42"}


@pytest.fixture
def w(world):
    return world(tool("pay"), tool("fax", gate="step"))


@pytest.fixture
def paused(host, where):
    """An agent that has paused at the gate of its fax, and would then pay."""

    def start(w, **options):
        bot = w.async_client.acting_as("bot", labels=LABELS)
        on, named = (bot, {"scope": "chat"}) if where == "scope" else (w.wait(bot.begin("chat")), {})
        agent = host(w.wait(host.tools(on, **named, **options)), [[FAX], [PAY]])
        assert w.wait(agent.run()) == 1
        return agent

    return start


def recall(w):
    return w.client.recall(w.client.preview_recall(labels=LABELS), by="dana").result()


@in_a_scope_on(PydanticAI)
def test_an_approved_call_of_a_halted_agent_is_held_and_its_model_is_told(w, paused, host):
    agent = paused(w)
    assert "halted_by" not in agent.pauses[0]
    w.client.halt("bot", by="dana", note="Bad prompt")
    # The OpenAI SDK can't pause a call again once it has been told that it is approved.
    again = agent.run(w.wait(agent.saved())) if host is OpenAIAgents else agent.resume()
    assert w.wait(again) == 1
    assert agent.pauses[0]["halted_by"] == "dana" and agent.pauses[0]["reasons"][0].startswith("Held")
    assert w.wait(agent.approve("dana")) == 0
    held, refused = agent.told.values()
    assert "NOT SENT: HELD" in held and "halted by dana: Bad prompt" in refused
    assert w.provider.requests == []
    w.client.release("bot", by="dana")
    w.advance(1)
    assert w.provider.history == ["fax"]
    assert [each.labels for each in w.client.find().operations] == [LABELS]


@in_a_scope_on(LangGraph)
def test_a_person_can_send_back_the_call_of_a_halted_agent(w, paused):
    agent = paused(w)
    w.client.halt("bot", by="dana")
    assert w.wait(agent.reject("dana", "Not now")) == 0
    assert "SENT BACK" in agent.told["call-0-0"]
    w.client.release("bot", by="dana")
    assert (w.client.inbox().gates, w.provider.requests) == ([], [])


@in_a_scope_on(OpenAIAgents)
def test_a_rejection_withdraws_a_held_call_so_that_the_release_does_not_send_it(w, paused):
    agent = paused(w)
    w.client.halt("bot", by="dana")
    w.client.approve(agent.pauses[0]["gate"], by="dana")
    assert w.wait(agent.reject(None, "No")) == 0
    w.client.release("bot", by="dana")
    w.advance(60)
    assert w.provider.requests == []


@in_a_scope_on(LangGraph)
@pytest.mark.parametrize(
    ("was_sent", "answer"),
    [
        (True, lambda agent: agent.resume()),
        (False, lambda agent: agent.approve("dana")),
        (False, lambda agent: agent.reject("dana", "No")),
    ],
    ids=["undone", "approved", "rejected"],
)
def test_resuming_a_recalled_call_says_so_and_does_not_ask_again(w, paused, was_sent, answer):
    agent = paused(w)
    if was_sent:
        w.client.approve(agent.pauses[0]["gate"], by="dana")
        w.advance(1)
    assert recall(w).status == "completed"
    assert w.wait(answer(agent)) == 0
    assert 'RECALLED by "dana"' in agent.told["call-0-0"]
    assert (w.client.inbox().gates, w.provider.live) == ([], ["pay-1"])
    assert len(w.provider.asked("fax")) == was_sent


@in_a_scope_on(PydanticAI, OpenAIAgents, LangGraph)
def test_a_named_rejection_stops_an_unsent_call_where_cancels_are_signed(world, paused):
    key = new_key()
    dana = cf.Approver(name="dana", keys=public_key(key))
    w = world(tool("pay"), tool("fax", gate="step"), policy=cf.Policy(approvers=[dana], signed=["cancel"]))
    agent = paused(w, signing_keys={"dana": key})
    w.client.pause("fax", by="dana")
    w.client.approve(agent.pauses[0]["gate"], by="dana", signing_key=key)
    assert w.wait(agent.reject("dana", "No")) == 0
    w.client.resume("fax", by="dana")
    w.advance(60)
    assert w.provider.history == ["pay"]
