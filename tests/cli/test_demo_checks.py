"""The demo's checks can fail."""

import httpx

from counterfoil.cli.demo import stories
from counterfoil.cli.demo.setup import conclude
from counterfoil.cli.views.screen import show


async def test_demo_fails_on_a_second_charge_and_on_a_story_that_goes_astray(client, sandbox, capsys):
    httpx.post(f"{sandbox.url}/charges", json={"invoice": "INV-93821", "cents": 50000}, trust_env=False)
    sandbox.configure("hotels", full=[])
    demo = stories.Demo(client, sandbox, show)
    await stories.run_stories(demo)
    assert conclude(demo, as_json=False) == 1
    told = capsys.readouterr().out
    assert "WRONG Charges at the provider: 2 live (expected 1 live)" in told
    assert "WRONG The status of trip-lisbon-7: committed (expected compensated)" in told


async def test_demo_fails_on_a_refund_too_many(client, sandbox):
    httpx.post(f"{sandbox.url}/order_refunds", json={"order": "ORD-1002", "cents": 1000}, trust_env=False)
    demo = stories.Demo(client, sandbox, show)
    await stories.second_thoughts(demo)
    assert [(each.found, each.ok) for each in demo.checks] == [
        ("pro, basic, pro", True),
        ("$10, $10, $10", False),
    ]
