"""What turns telemetry on, and whose providers it uses."""

import asyncio
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider

from counterfoil import telemetry
from counterfoil.telemetry import metrics as telemetry_metrics
from tests.telemetry.receiver import Receiver


@pytest.fixture
def receiver():
    made = Receiver()
    yield made
    made.close()


def application(deployment, mode, **env):
    command = [sys.executable, Path(__file__).with_name("application.py"), mode]
    done = subprocess.run(command, env=deployment.env | env, capture_output=True, text=True)
    assert done.stdout.startswith("pong"), done.stderr
    return done


def test_with_nothing_configured_opentelemetry_is_never_imported(deployment):
    assert application(deployment, "nothing").stdout.split() == ["pong", "False"]


def test_without_the_extra_work_goes_on_after_one_warning_that_names_it(deployment, receiver):
    done = application(deployment, "without the extra", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)
    assert done.stderr.count("Install Counterfoil's `otel` extra") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("mode", ["providers", "providers and interceptor"])
def test_an_applications_own_providers_get_each_span_once_under_its_own_span(deployment, receiver, mode):
    unwanted = Receiver()
    endpoints = {
        f"OTEL_EXPORTER_OTLP_{each}_ENDPOINT": f"{unwanted.url}/v1/{each.lower()}"
        for each in ("TRACES", "METRICS")
    }
    application(deployment, mode, OWN_COLLECTOR=receiver.url, **endpoints)
    unwanted.close()
    (turn,), (activity,), (attempt,) = map(receiver.spans, ("turn", "RunActivity:ping", "send ping"))
    assert (attempt.trace, attempt.parent, attempt.service) == (turn.trace, activity.id, "application")
    assert [point.count for _, point in receiver.points("counterfoil.call.duration")] == [1]
    assert unwanted.received == []
    assert len(receiver.spans("RunActivity:greet")) == ("interceptor" in mode)


async def test_the_cli_sends_its_spans_over_grpc_before_it_exits(deployment, reference, receiver):
    await deployment.serve(reference)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.listen_for_grpc(), "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    command = [Path(sys.executable).with_name("counterfoil"), "stats"]
    await asyncio.to_thread(subprocess.run, command, env=deployment.env | env, check=True)
    (span,) = receiver.spans("StartActivity:counterfoil.ledger")
    assert "::stats::" in span.attributes["temporalActivityID"]


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, ""),
        ({"OTEL_TRACES_EXPORTER": "None"}, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkn"}, "no exporter named 'zipkn' is installed"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "smoke"}, "must be grpc or http/protobuf"),
    ],
)
def test_a_setting_that_is_off_or_wrong_leaves_the_client_as_it_is(
    settings, warning, receiver, monkeypatch, caplog
):
    monkeypatch.setattr(telemetry, "_app_provider", lambda signal: None)
    for name, value in (settings | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}).items():
        monkeypatch.setenv(name, value)
    client = object()
    assert telemetry.traced(client) is client
    assert warning in caplog.text if warning else not caplog.text
    telemetry._make_provider.cache_clear()


@pytest.mark.parametrize(("interval", "rest"), [("5000", 5), ("0", 60), ("soon", 60)])
async def test_the_ledger_is_counted_once_in_each_export_interval(monkeypatch, interval, rest):
    async def stats(context, request):
        return {}

    async def sleep(seconds):
        raise InterruptedError(seconds)

    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", interval)
    monkeypatch.setattr(telemetry_metrics, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(telemetry_metrics.queries, "stats", stats)
    with pytest.raises(InterruptedError) as rested:
        await telemetry_metrics.Measures(MeterProvider()).follow(
            SimpleNamespace(ledger=SimpleNamespace(id="x"))
        )
    assert rested.value.args == (rest,)
