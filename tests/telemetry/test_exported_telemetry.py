"""One worker and one agent, set up by OTEL_* alone. Each test reads what a receiver got from them."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from temporalio.worker import Replayer

from counterfoil.engine import driver
from counterfoil.model.reports import Stats
from counterfoil.telemetry.metrics import GAUGES
from counterfoil.temporal.workflows import WORKFLOWS
from tests.support.serving import ROOT, Deployment, until
from tests.support.waiting import eventually
from tests.telemetry.receiver import Receiver

HERE = Path(__file__).parent
SECRET = "4242-sesame-4242"
TURNS_PER_RUN = 4


@pytest.fixture(scope="module")
def seen(temporal_server, postgres_server, tmp_path_factory):
    receiver, name = Receiver(), uuid.uuid4().hex
    settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=payments",
        "OTEL_METRIC_EXPORT_INTERVAL": "300",
    }

    async def run():
        deployment = await Deployment.on(temporal_server.address, name, tmp_path_factory.mktemp("otel"))
        deployment.ledger = postgres_server.create_database()
        try:
            own = {"COUNTERFOIL_LOG_FORMAT": "JSON", "TURNS_PER_RUN": str(TURNS_PER_RUN)}
            worker = await deployment.spawn(HERE / "shop.py", "--log-level=debug", **settings, **own)
            env = deployment.env | settings | {"OTEL_SERVICE_NAME": "shopper"}
            subprocess.run([sys.executable, HERE / "shopper.py", name, SECRET], env=env, check=True)
            client = await deployment.client()
            await until(await client.get(f"{name}-fax"), "needs_review")
            await eventually(lambda: any(p.as_int for _, p in receiver.points("counterfoil.open_cases")), 300)
            stats, runs = await client.stats(), []
            for intent in (f"{name}-plan", f"{name}-open"):
                await deployment.temporal.get_workflow_handle(intent).result()
                run_id = None
                while run_id != "":
                    handle = deployment.temporal.get_workflow_handle(intent, run_id=run_id)
                    runs.append(await handle.fetch_history())
                    started = runs[-1].events[0].workflow_execution_started_event_attributes
                    run_id = started.continued_execution_run_id
            worker.end(signal.SIGTERM)
            return SimpleNamespace(
                name=name, got=receiver, stats=stats, runs=runs, log=worker.log.read_text()
            )
        finally:
            await deployment.close()
            postgres_server.drop_database(deployment.ledger)

    yield asyncio.run(run())
    receiver.close()


def calls(seen, intent):
    return [each for each in seen.got.spans(intent=f"{seen.name}-{intent}") if "hook" in each.attributes]


def root_of(seen, span):
    by_id = {each.id: each for each in seen.got.spans()}
    while span.parent:
        span = by_id[span.parent]
    return span


def test_a_plan_is_one_trace_from_the_agent_to_each_attempt_lookup_and_compensation(seen):
    found = calls(seen, "plan")
    assert [(each.name, each.attributes["attempt"], each.attributes["outcome"]) for each in found] == [
        ("send charge", 1, "unknown"),
        ("lookup charge", 1, "returned"),
        ("send ship", 1, "rejected"),
        ("send refund", 1, "not_executed"),
        ("send refund", 2, "returned"),
    ]
    assert [each.failed for each in found] == [True, False, True, True, False]
    assert found[0].attributes["error.type"] == "ConnectionError"
    assert found[1].attributes["found"] == 1
    assert found[4].attributes["undoes"] == found[0].attributes["operation"]
    ((_, agent, worker),) = {
        (root_of(seen, each).id, root_of(seen, each).service, each.service) for each in found
    }
    assert (agent, worker) == ("shopper", "counterfoil")


def test_that_trace_spans_several_runs_of_its_workflow(seen):
    runs = seen.got.spans("RunWorkflow:counterfoil.transaction", temporalWorkflowID=f"{seen.name}-plan")
    assert len({each.attributes["temporalRunID"] for each in runs}) > 1
    assert len({each.trace for each in runs}) == 1


def test_each_step_of_an_open_transaction_is_in_the_trace_of_the_call_that_added_it(seen):
    # The calls, and then the abort.
    *asked, _ = seen.got.spans("StartWorkflowUpdate:request", temporalWorkflowID=f"{seen.name}-open")
    assert len({each.trace for each in asked}) == 2
    for call, step in zip(asked, ("charge-1", "charge-2"), strict=True):
        found = [each for each in calls(seen, "open") if each.attributes["step"] == step]
        assert [each.name for each in found] == ["send charge", "lookup charge", "send refund", "send refund"]
        assert {root_of(seen, each).id for each in found} == {call.id}


def test_spans_that_a_tool_makes_on_its_thread_are_children_of_its_attempt(seen):
    assert (
        {each.parent for each in seen.got.spans("POST /charges")}
        == {each.id for each in seen.got.spans("send charge")}
        != set()
    )


def test_changes_of_state_are_events_on_the_activity_that_made_them(seen):
    (activity,) = seen.got.spans("RunActivity:charge", intent=f"{seen.name}-plan")
    assert activity.events == ["DISPATCHED", "UNKNOWN", "RECONCILING"]


def test_sweeps_and_polls_for_progress_make_no_spans(seen):
    assert not [each.name for each in seen.got.spans() if re.search("sweep|Query", each.name)]


def test_a_secret_that_tools_echo_reaches_no_span_metric_or_log(seen):
    everything = b"".join(each.SerializeToString() for each in seen.got.received) + seen.log.encode()
    assert b"lost while sending **********" in everything
    assert b"sesame" not in everything


def test_logs_have_fields_and_the_trace_both_exported_and_as_json_lines(seen):
    about, trace = {"intent": f"{seen.name}-plan", "event": "UNKNOWN"}, calls(seen, "plan")[0].trace
    (record,) = seen.got.logs(**about, step="pay", tool="charge")
    assert (record.severity_text, record.trace_id.hex()) == ("WARN", trace)
    lines = [json.loads(each) for each in seen.log.splitlines() if each.startswith("{")]
    (line,) = [each for each in lines if all(each.get(f"counterfoil.{k}") == v for k, v in about.items())]
    assert (line["level"], line["trace_id"], line["message"]) == ("WARNING", trace, record.body.string_value)


def test_gauges_say_all_that_stats_says(seen):
    assert GAUGES.keys() == Stats.model_fields.keys()
    assert seen.stats.transactions == {"compensated": 2, "needs_review": 1}
    for field, (name, _, by) in GAUGES.items():
        points, expected = seen.got.points(f"counterfoil.{name}"), getattr(seen.stats, field)
        values = {about.get(by): point.as_int or point.as_double for about, point in points}
        if name == "oldest_unresolved":
            assert 0 < values[None] < 600
        elif name == "unresolved":
            assert (len(values), sum(values.values())) == (5, 1)
        else:
            assert values == (dict.fromkeys(values, 0) | expected if by else {None: expected}), name


def test_calls_events_and_endings_are_counted(seen):
    timed = {
        (about["hook"], about["tool"], about["outcome"]): point.count
        for about, point in seen.got.points("counterfoil.call.duration")
    }
    assert timed == {
        ("send", "charge", "unknown"): 3,
        ("lookup", "charge", "returned"): 3,
        ("send", "ship", "rejected"): 1,
        ("send", "refund", "not_executed"): 3,
        ("send", "refund", "returned"): 3,
        ("send", "fax", "unknown"): 1,
    }
    events = {(a["event"], a.get("tool")): point.as_int for a, point in seen.got.points("counterfoil.events")}
    assert (events["UNKNOWN", "charge"], events["case_opened", "fax"]) == (3, 1)
    ((about, endings),) = seen.got.points("counterfoil.transaction.duration")
    assert (about["status"], endings.count) == ("compensated", 2)


def test_the_exporters_send_the_configured_headers(seen):
    assert {each["x-team"] for each in seen.got.headers} == {"payments"}


def test_the_manual_lists_exactly_the_metrics_that_are_sent(seen):
    sent = {
        each.name for _, each in seen.got._each("metrics", "metrics") if each.name.startswith("counterfoil")
    }
    section = (ROOT / "docs/telemetry.md").read_text().partition("## Metrics")[2].partition("\n## ")[0]
    cells = [row.split("|")[1] for row in section.splitlines() if row.startswith("|")]
    assert set(re.findall(r"`(counterfoil\.[a-z_.]+)`", " ".join(cells))) == sent


async def test_traced_histories_replay_on_a_worker_with_no_telemetry(seen, monkeypatch):
    monkeypatch.setattr(driver, "TURNS_PER_RUN", TURNS_PER_RUN)
    replayer = Replayer(workflows=WORKFLOWS)
    assert len(seen.runs) > 2
    for history in seen.runs:
        assert (await replayer.replay_workflow(history)).replay_failure is None
