"""`counterfoil crashtest`, and the examples of docs/crashtest.md."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from counterfoil.cli import main
from counterfoil.devserver.processes import running
from counterfoil.testing.crash.results import Cell, Matrix
from tests.support.serving import ROOT
from tests.support.waiting import eventually_sync

DOCS = (ROOT / "docs" / "crashtest.md").read_text()
UPGRADE = str(ROOT / "workflows" / "upgrade.yaml")
WORKER = f"--worker={ROOT / 'worker.py'}"


@pytest.fixture
def examples(sandbox, tmp_path, monkeypatch):
    """A project with the reference worker, and the docs' files."""
    for name in ("activities", "compensations"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "worker.py").write_text((ROOT / "worker.py").read_text())
    for name, code in re.findall(r"^\*\*(\S+)\*\*\n\n```\w+\n(.*?)^```", DOCS, re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    return tmp_path


async def test_documented_pytest_example_passes(examples, sandbox):
    await runpy.run_path("test_crashes.py")["test_charge_survives_a_kill"]()
    assert len(sandbox.live("charges")) == 3


def test_breach_exits_1_with_a_timeline_reports_and_a_command_that_repeats_it(examples, sandbox, capsys):
    # After the rehearsal it books another amount, which only the documented invariant can know to be wrong.
    sandbox.fault("charges", "slow", seconds=0)
    sandbox.fault("charges", "wrong_data", times=None, store={"cents": "1\x1b[2J"})
    flags = ["--test-providers", "--at=ledger_update", "--junit=out/junit.xml", "--out=out/report.json"]
    assert main(["crashtest", "plan.yaml", *flags]) == 1
    said = capsys.readouterr().out
    assert re.search(r"^ledger_update +BREACH$", said, re.MULTILINE), said
    assert "SIGKILL during the ledger update" in said and "\x1b" not in said

    report = json.loads(Path("out/report.json").read_text())
    [cell] = report["cells"]
    assert report["ok"] is False and [each["invariant"] for each in cell["breaches"]] == ["charged_once"]
    case = ElementTree.parse("out/junit.xml").find("*/testcase[@name='pay at ledger_update']")
    assert cell["repeat"] in said and cell["repeat"] in case.find("failure").text

    sandbox.clear_faults()
    assert main([*shlex.split(cell["repeat"])[1:], "--json"]) == 0
    [again] = json.loads(capsys.readouterr().out)["cells"]
    assert (again["step"], again["boundary"], again["verdict"]) == ("pay", "ledger_update", "passed")


STUMBLING = """
from counterfoil.testing import before_run

runs = []

@before_run
def stumble(plan, run_id):
    runs.append(run_id)
    if len(runs) == 2:
        raise OSError("the provider is down")
    if len(runs) == 3:
        plan["steps"][0]["tool"] = "nothing"
"""


def test_error_in_a_cell_exits_1_and_keeps_the_other_cells_each_under_its_own_name(examples, sandbox, capsys):
    Path("stumbling.py").write_text(STUMBLING)
    flags = ["--invariants=stumbling.py", "--at=repeat_request", "--times=3", "--jobs=1", "--junit=junit.xml"]
    assert main(["crashtest", "plan.yaml", "--test-providers", *flags]) == 1
    said = capsys.readouterr().out
    assert re.search(r"^repeat_request +ERROR$", said, re.MULTILINE), said
    assert "2 with an error" in said and "the provider is down" in said and "no tool 'nothing'" in said
    assert len(sandbox.live("charges")) == 2

    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert [suite.get(each) for each in ("tests", "failures", "errors")] == ["4", "0", "2"]
    assert [(case.get("name"), [each.tag for each in case]) for case in suite] == [
        ("the rehearsal", []),
        ("pay at repeat_request", ["error"]),
        ("pay at repeat_request (2)", ["error"]),
        ("pay at repeat_request (3)", []),
    ]


def test_report_is_printed_though_its_file_can_no_longer_be_written(tmp_path, monkeypatch, capsys):
    out = tmp_path / "report.json"

    async def crashtest(plan, **options):
        out.unlink()
        out.mkdir()
        cell = Cell(step="pay", boundary="answered", verdict="passed")
        return Matrix(intent="kept", rehearsal=cell, cells=[cell], unchecked=[], invariants=[], seconds=1)

    monkeypatch.setattr("counterfoil.testing.crash.matrix.crashtest", crashtest)
    assert main(["crashtest", UPGRADE, "--test-providers", f"--out={out}"]) == 2
    said = capsys.readouterr()
    assert "kept: no breach" in said.out and "can't be written" in said.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "say so with --test-providers"),
        (["--test-providers", "--at=never"], "There is no boundary 'never'. Use one of: before_send"),
        (["--test-providers", "--step=paid"], "There is no step 'paid'. Use one of: pay, book, open"),
        (["--test-providers", "--jobs=0"], "Give a number from 1 to 64"),
        (["--test-providers", "--invariants=none.py"], "There is no file none.py"),
        (["--test-providers", f"--invariants={ROOT / 'activities' / '__init__.py'}"], "registers nothing"),
        (["--test-providers", f"--junit={ROOT / 'worker.py' / 'x'}"], "can't be written"),
        (["--test-providers", "--worker=none.py"], "There is no file none.py"),
    ],
)
def test_bad_crashtest_command_is_refused_before_any_effect(sandbox, capsys, flags, message):
    assert main(["crashtest", UPGRADE, WORKER, *flags]) == 2
    assert message in capsys.readouterr().err
    assert sandbox.requests() == []


def test_tester_that_is_killed_leaves_no_process_or_file_behind(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # The rehearsal can't get past its first step.
    sandbox.fault("charges", "rate_limit", times=None, seconds=600)
    program = "import counterfoil.cli; counterfoil.cli.main()"
    command = [sys.executable, "-c", program, "crashtest", UPGRADE, WORKER, "--test-providers"]
    with subprocess.Popen(command) as tester:
        try:
            eventually_sync(lambda: sandbox.requests("charges"), 240)
            started = psutil.Process(tester.pid).children(recursive=True)
        finally:
            tester.kill()
    assert len(started) >= 3
    eventually_sync(lambda: not any(map(running, started)))
    assert not list(tmp_path.glob("counterfoil-crashtest-*"))
