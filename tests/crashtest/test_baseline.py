import asyncio

from benchmarks.baseline.trials import breached, honour_keys, saga_supervisor


async def test_plain_saga_is_safe_with_keys_and_charges_twice_without(sandbox):
    async with saga_supervisor() as supervisor:
        honour_keys(sandbox, True)
        assert not await breached(supervisor, "pay", "provider_done", look_first=False)
        assert len(sandbox.records("charges")) == 1 < len(sandbox.requests("charges", method="POST"))

        honour_keys(sandbox, False)
        assert await asyncio.gather(
            breached(supervisor, "pay", "provider_done", look_first=False),
            breached(supervisor, "pay", "provider_done", look_first=True),
            breached(supervisor, "pay", "compensation", look_first=True),
        ) == [True, False, False]
