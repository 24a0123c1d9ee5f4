"""Runs the examples of docs/cli.md."""

import re
import shlex

from tests.support.serving import ROOT

MANUAL = (ROOT / "docs" / "cli.md").read_text()


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


async def test_tour_of_the_command_line_runs(cli, client, sandbox, monkeypatch):
    monkeypatch.chdir(ROOT)
    [tour] = blocks(MANUAL, "sh")
    for line in tour.splitlines():
        ran = await cli(*shlex.split(line)[1:])
    assert [each["intent"] for each in ran.json["transactions"]] == ["upgrade-acct-42"]
    assert len(sandbox.records("charges")) == 1 and sandbox.live() == []


def test_manual_names_every_verb(local):
    verbs = re.findall(r"^    ([\w-]+)", local().out, re.MULTILINE)
    assert "run" in verbs
    assert [verb for verb in verbs if not re.search(f"`{verb}[ `]", MANUAL)] == []
