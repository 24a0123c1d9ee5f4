"""A wrong contract or policy ends `python worker.py` with its message alone, and is an ordinary exception."""

import subprocess
import sys

import pytest

CONTRACT = "cf.Runtime([cf.tool(effect='compensatable', identity='transaction', name='pay')(lambda op: 1)])"
POLICY = "cf.Policy(standng=())"

CAUGHT = """
import asyncio

def make():
    {wrong}

async def in_a_task():
    make()

async def main():
    return await asyncio.gather(in_a_task(), asyncio.to_thread(make), return_exceptions=True)

assert [type(each) for each in asyncio.run(main())] == [cf.SetupError] * 2
try:
    make()
except SystemExit:
    print("taken for an exit")
except Exception:
    print("caught")
"""

OFTEN = f"""
for _ in range(2000):
    try:
        {POLICY}
    except cf.SetupError:
        pass
1 / 0
"""


@pytest.fixture
def run(tmp_path):
    def script(source):
        (tmp_path / "worker.py").write_text(f"import counterfoil as cf\n{source}")
        return subprocess.run([sys.executable, "worker.py"], cwd=tmp_path, capture_output=True, text=True)

    return script


@pytest.mark.parametrize(
    ("wrong", "said"), [(CONTRACT, "compensation"), (POLICY, "standng")], ids=["contract", "policy"]
)
def test_left_uncaught_it_is_a_message_and_a_failed_exit(run, wrong, said):
    done = run(wrong)
    assert done.returncode == 1 and said in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("wrong", [CONTRACT, POLICY], ids=["contract", "policy"])
def test_it_can_be_caught_and_ends_no_event_loop(run, wrong):
    done = run(CAUGHT.format(wrong=wrong))
    assert (done.returncode, done.stdout, done.stderr) == (0, "caught\n", "")


def test_another_error_keeps_its_traceback_however_many_were_caught_before(run):
    said = run(OFTEN).stderr
    assert said.startswith("Traceback") and said.endswith("ZeroDivisionError: division by zero\n")
