"""Labels are on spans and on no metric, and a recall is traced."""

import counterfoil as cf
from counterfoil import telemetry
from tests.support.provider import Provider
from tests.support.world import tool


async def test_labels_reach_the_spans_of_a_call_and_of_its_recall_but_no_metric(deployment, monkeypatch):
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    traces, exported, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
    traces.add_span_processor(SimpleSpanProcessor(exported))
    monkeypatch.setattr(
        telemetry, "_app_provider", {"traces": traces, "metrics": MeterProvider([reader])}.get
    )
    client = await deployment.serve(cf.Runtime([tool("pay")], deps=(provider := Provider())))
    bot = client.acting_as("bot", labels={"prompt": "v42", "acting for": "ada-lovelace"})
    await bot.call("pay", {"ref": "1"}, intent=deployment.queue, wait=120)
    recall = await client.recall(await client.preview_recall(agent="bot"), by="dana")
    assert ((await recall.result(120)).status, provider.live) == ("completed", [])

    spans = {each.context.span_id: each for each in exported.get_finished_spans()}
    calls = [each for each in spans.values() if "counterfoil.hook" in each.attributes]
    assert {each.name for each in calls} == {"send pay", "send undo_pay", "lookup pay", "lookup undo_pay"}
    for each in calls:
        assert each.attributes["counterfoil.label.prompt"] == "v42"
        assert each.attributes["counterfoil.label.acting for"] == "ada-lovelace"
    checking = spans[calls[-1].parent.span_id]
    assert checking.attributes["temporalWorkflowID"] == f"counterfoil::recalling::{recall.id}"
    assert checking.parent

    measured = reader.get_metrics_data().to_json()
    assert "undo_pay" in measured
    assert not [each for each in ("counterfoil.label", "v42", "ada-lovelace") if each in measured]
