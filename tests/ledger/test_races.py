"""Processes that ask the same ledger for the same thing at the same moment."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.ledger import bank
from tests.ledger.bank import records, request, submit

PROCESSES = 4
ROUNDS = range(8)


@pytest.fixture(scope="module")
def processes():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, bank.__file__], **pipes) for _ in range(PROCESSES)]
    assert [each.stdout.readline() for each in started] == ["ready\n"] * PROCESSES
    yield started
    for each in started:
        each.kill()
        each.communicate()


@pytest.fixture
def race(processes, url, book):
    """Deals `(way, message)` pairs out to the processes, and returns the replies in the same order."""

    def at_once(*work):
        for place, each in enumerate(processes):
            print(json.dumps([url, str(book), work[place::PROCESSES]]), file=each.stdin, flush=True)
        replies = [json.loads(each.stdout.readline()) for each in processes]
        return [replies[place % PROCESSES][place // PROCESSES] for place in range(len(work))]

    return at_once


def codes(replies):
    return Counter(reply["refusal"]["code"] if "refusal" in reply else "ok" for reply in replies)


def test_workers_that_start_at_once_on_an_empty_database_make_one_ledger(race):
    replies = race(*[("ask", request("hello"))] * PROCESSES)
    assert len({reply["answer"]["ledger"] for reply in replies}) == 1


def test_one_identity_asked_for_under_many_intents_is_paid_once(race, book):
    for n in ROUNDS:
        replies = race(*[("run", submit(f"{n}-{agent}", invoice=f"I{n}")) for agent in range(8)])
        assert codes(replies).keys() <= {"ok", "busy"}
    assert [each["invoice"] for each in records(book, "pay")] == [f"I{n}" for n in ROUNDS]


def test_attempts_of_one_request_are_all_taken_or_all_refused(race, book):
    for n in range(4 * len(ROUNDS)):
        good = submit(f"r{n}", invoice=f"I{n}")
        # As a worker would refuse it that lacks its tool.
        bad = good | {"plan": {"intent": f"r{n}", "steps": [{"id": "a", "tool": "unheard_of"}]}}
        replies = race(*[("ask", (good, bad)[(n + place) % 2]) for place in range(PROCESSES)])
        [found] = race(("ask", request("summary", intent=f"r{n}")))
        told = {kind for reply in replies for kind in ("answer", "refusal") if kind in reply}
        assert told == found.keys() & {"answer", "refusal"}


def test_one_intent_submitted_by_every_process_is_one_transaction(race):
    for n in ROUNDS:
        asks = [("ask", submit(f"t{n}")) for _ in range(PROCESSES)]
        first = race(*asks)
        assert codes(first).keys() <= {"ok", "busy"}
        # A refusal is final, so whoever is told `busy` makes a new request.
        anew = [
            ("ask", submit(f"t{n}")) if "refusal" in reply else ask
            for ask, reply in zip(asks, first, strict=True)
        ]
        replies = race(*anew)
        assert len({reply["next"]["tx"] for reply in replies}) == 1
        assert sorted(reply["answer"]["repeated"] for reply in replies) == [False, True, True, True]


def test_twenty_agents_never_overspend_one_budget(race, book):
    race()
    replies = race(*[("run", submit(f"t{n}", agent=f"agent-{n}", dollars=30)) for n in range(20)])
    assert codes(replies) == {"ok": 3, "limit": 17}
    assert len(records(book, "pay")) == 3


def test_locks_wanted_in_opposite_orders_go_to_one_transaction(race):
    for n in ROUNDS:
        both = [f"a{n}", f"b{n}"]
        asks = [("ask", submit(f"{n}-{each}", accounts=both[:: (-1) ** each])) for each in range(8)]
        assert codes(race(*asks)) == {"ok": 1, "busy": 7}


def test_one_attempt_delivered_to_every_process_is_sent_once(race, book):
    for n in ROUNDS:
        [admitted] = race(("ask", submit(f"t{n}")))
        race(*[("perform", admitted["next"]["actions"][0])] * PROCESSES)
        assert race(("ask", request("summary", intent=f"t{n}")))[0]["answer"]["status"] == "committed"
    assert [each["invoice"] for each in records(book, "pay")] == [f"t{n}" for n in ROUNDS]


def test_a_claim_and_a_cancel_never_pass_each_other(race, book):
    for n in range(20):
        intent = f"t{n}"
        [admitted] = race(("ask", submit(intent)))
        pair = [("perform", admitted["next"]["actions"][0]), ("ask", request("cancel", intent=intent))]
        cancelled = "answer" in race(*pair[:: (-1) ** n])[1 - n % 2]
        [ended] = race(("run", request("advance", within=intent, signal=True)))
        paid, refunded = (
            sum(r["intent"] == intent for r in records(book, each)) for each in ("pay", "refund")
        )
        assert (cancelled, ended["next"]["status"], paid, refunded) in [
            (True, "rejected", 0, 0),
            (True, "compensated", 1, 1),
            (False, "committed", 1, 0),
        ]


def test_of_people_who_decide_a_gate_at_once_exactly_one_counts(race, book):
    for n in ROUNDS:
        intent, verbs = f"t{n}", ["approve", "deny", "deny", "approve"]
        race(("ask", submit(intent, "wire")))
        [gate] = race(("ask", request("inbox")))[0]["answer"]["gates"]
        decisions = [
            request(verb, input={"gate": gate["id"], "by": f"p{at}"}) for at, verb in enumerate(verbs)
        ]
        replies = race(*[("ask", each) for each in decisions])
        assert codes(replies) == {"ok": 1, "conflict": 3}
        [winner] = [verb for verb, reply in zip(verbs, replies, strict=True) if "answer" in reply]
        race(("run", request("advance", within=intent, signal=True)))
        assert sum(each["intent"] == intent for each in records(book, "wire")) == (winner == "approve")


def test_one_webhook_delivered_to_every_process_counts_once(race):
    for n in ROUNDS:
        race(("run", submit(f"t{n}", memo="lose the answer")))
        report = ("ask", request("report", intent=f"t{n}"))
        said = {"key": race(report)[0]["answer"]["receipts"][0]["key"], "outcome": "executed", "event_id": n}
        replies = race(*[("ask", request("evidence", input=said)) for _ in range(PROCESSES)])
        assert sorted(reply["answer"]["repeat"] for reply in replies) == [False, True, True, True]
        [receipt] = race(report)[0]["answer"]["receipts"]
        assert [each["source"] for each in receipt["evidence"]].count("evidence") == 1
