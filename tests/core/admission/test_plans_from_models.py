"""A model names no intent, so its plan's meaning must name one."""

from counterfoil.client.toolbox import Toolbox
from tests.support.world import plan, result_of, step, tool


def test_models_plan_with_its_steps_renamed_joins_the_first(world):
    w = world(tool("charge"), tool("tip", identity="transaction"))
    box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20)

    for name in ("pay", "payment"):
        written = plan(step("charge", id=name), step("tip", link=result_of(f"{name}.id")))
        assert w.settle(w.wait(box.submit(written)).intent).status == "committed"

    assert w.provider.history == ["charge", "tip"]
