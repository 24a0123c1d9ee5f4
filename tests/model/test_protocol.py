"""Each verb has a type and a handler, and the types say what released clients and workers said."""

import base64
import gzip
import json
from pathlib import Path
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter

from counterfoil.engine.requests.context import HANDLERS
from counterfoil.model.protocol.answers import as_json
from counterfoil.model.protocol.request import VERBS
from counterfoil.model.protocol.wire import BINDING, Action, Instructions, Reply
from tests.support.world import plan, refused, tool

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("*/histories.json.gz"))
# What stands beside a request's own fields.
ENVELOPE = "v verb id agent tenant durable signal ledger workflow packed follows_resets hold met"
STORED_VERBS = """
    advance submit current_intent begin call commit abort cancel check dry_run approve deny resolve evidence
    undo pause resume end_restore hello report summary receipt journal undo_preview inbox awaited list
    unmatched tools exposure stats audit_scope audit_lookups audit_listing export
"""


def test_no_verb_has_gone_and_each_has_a_handler_that_takes_its_type():
    assert set(STORED_VERBS.split()) <= VERBS.keys() == HANDLERS.keys()
    for verb, kind in VERBS.items():
        assert issubclass(kind, get_type_hints(HANDLERS[verb])["r"]), verb


def payloads(value):
    if isinstance(value, dict) and "metadata" in value and "data" in value:
        if base64.b64decode(value["metadata"]["encoding"]) == b"json/plain":
            yield json.loads(base64.b64decode(value["data"]))
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from payloads(each)


def still_says(new, old):
    if isinstance(old, dict):
        return all(name in new and still_says(new[name], old[name]) for name in old)
    return len(new) == len(old) and all(map(still_says, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.parent.name)
def test_what_a_release_said_fits_the_types(file):
    answered, actions = set(), 0
    stored = [json.loads(gzip.decompress(each.read_bytes())) for each in file.parent.rglob(file.name)]
    # A history that a codec has encrypted has none that can be read.
    for first, *rest in filter(
        None, ([*payloads(kept["history"])] for each in stored for kept in each.values())
    ):
        replies = [each for each in rest if isinstance(each, dict) and each.keys() & {"answer", "next"}]
        for reply in replies:
            then = reply.get("next", {})
            assert reply.keys() <= Reply.__annotations__.keys()
            assert then.keys() <= Instructions.__annotations__.keys()
            for action in then.get("actions", ()):
                actions += 1
                assert TypeAdapter(Action).validate_python(action) == action
        if replies and "answer" in replies[0] and "verb" in first:
            request, answer = VERBS[first["verb"].removesuffix(BINDING)].read(first), replies[0]["answer"]
            assert first.keys() - vars(request).keys() <= set(ENVELOPE.split())
            assert still_says(as_json(request.read_answer(answer)), answer)
            answered.add(request.verb)
    assert len(answered) >= 10 and actions > 30, answered


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({"verb": "inbox", "limit": True}, "invalid_args", "limit"),
        ({"verb": "inbox", "limit": 501}, "limit", "limit"),
        ({"verb": "list", "of_agent": "a" * 256}, "invalid_args", "of_agent"),
        ({"verb": "commit", "intent": "it", "despite": "pay"}, "invalid_args", "despite"),
        ({"verb": "report", "intent": "it", "after": [1]}, "invalid_args", "after"),
        ({"verb": "summary", "intent": " "}, "invalid_plan", "intent"),
        ({"verb": "summary"}, "invalid_plan", "intent"),
        ({"verb": "approve", "input": {"gate": 7}}, "invalid_args", "gate"),
        ({"verb": "approve", "input": {"gate": "g" * 200_000}}, "limit", None),
        # The code follows from the kind of problem, and not from the words that say it.
        ({"verb": "approve", "problem": "is much", "too_big": True}, "limit", None),
        ({"verb": "approve", "problem": "has a nested_larger, which is not JSON"}, "invalid_args", None),
    ],
)
def test_a_request_that_does_not_fit_its_type_is_refused_by_field(world, fields, code, field):
    w = world(tool("pay"))
    refusal = w.wait(w._cluster.ask({"v": 1, "id": "1", "agent": "bot", **fields}))["refusal"]
    assert (refusal["code"], refusal["field"]) == (code, field)


def test_a_value_that_is_not_json_is_not_called_too_big_for_its_name(world):
    odd = type("unnested", (), {})()
    with refused("invalid_args", "unnested"):
        world(tool("pay")).client.call("pay", {"ref": odd}, intent="it")
    with refused("invalid_plan", "unnested"):
        world(tool("pay")).client.submit(plan({"id": "a", "tool": "pay", "args": {"ref": odd}}))


@pytest.mark.parametrize("extra", [{"step": 3}, {"case": 7}, {"ticket": ["a"]}])
def test_a_signal_may_carry_fields_that_its_verb_does_not_read(world, extra):
    w = world(tool("wire", "irreversible"))
    w.signal("approve", {"gate": w.run(plan("wire")).gates[0].id, "by": "dana", **extra})
    assert w.settle("it").status == "committed"


@pytest.mark.parametrize("again", [0, 1, "", "yes"])
def test_again_may_be_any_usual_spelling_of_true_or_false(world, again):
    w = world(tool("pay"))
    assert w.client.begin("open", again=again).report().status == "open"
    assert w.client.check(plan("pay"), again=again).refusal is None


def test_a_name_that_is_not_text_is_refused_with_the_names_that_there_are(world):
    w = world(tool("pay"))
    with refused("unknown_tool", "pay"):
        w.client.begin("it", tools=[1])
    with refused("invalid_args", "wrong type"):
        w.client.audit(tools=5)
    w.client.begin("it").call("pay", {"ref": "1"})
    with refused("invalid_args", "pay-1"):
        w.client.get("it").commit(despite=[1])
