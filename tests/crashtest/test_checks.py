"""A user's invariant never passes by not being run."""

from counterfoil.testing.crash import checks

INVARIANTS = """
from functools import partial
from counterfoil.testing import invariant

@invariant
def generator(run):
    yield False

bound = invariant(partial(lambda answer, run: answer, False))
"""


async def test_a_generator_and_a_partial_are_both_breached(tmp_path):
    (file := tmp_path / "invariants.py").write_text(INVARIANTS)
    first, second = await checks.Checks(checks.load(file)).breaches(None)
    assert "never ran" in first.detail
    assert second.detail == "It returned False."


def test_the_sdk_still_has_the_private_function_that_the_fork_server_warms_up():
    """Without it nothing fails, but every worker of a crash test hashes every module as it starts."""
    from temporalio.worker._worker import load_default_build_id

    assert load_default_build_id() is load_default_build_id()
