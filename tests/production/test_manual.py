"""The examples in docs/operating.md, and the commands of the other pages for operators."""

import asyncio
import re
import shlex
from importlib import import_module

import pytest

from counterfoil.cli import _parser
from counterfoil.temporal import search
from tests.docs.pages import page
from tests.production.shop import plan, shop
from tests.support.waiting import eventually

OPERATING = page("operating")


def commands(program):
    pages = OPERATING + "".join(map(page, ["runbook", "upgrading", "crashtest", "serve"]))
    lines = re.findall(rf"^(?:\$ )?{program} (.*)", pages, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("words", commands("counterfoil"), ids=" ".join)
def test_each_command_in_the_manual_is_one_that_the_cli_takes(words):
    module, function = _parser().parse_args(words).run.split(".")
    assert callable(getattr(import_module(f"counterfoil.cli.{module}"), function))


async def test_the_manuals_worker_and_search_attributes_work(
    deployment, provider, namespace, temporal_cli, monkeypatch
):
    [words] = commands("temporal")
    where = ["--address", deployment.address, "--namespace", namespace]
    assert await (await asyncio.create_subprocess_exec(temporal_cli, *words, *where)).wait() == 0
    await eventually(lambda: search.are_registered(deployment.temporal))

    [source], example = re.findall(r"```python\n(.*?)```", OPERATING, re.DOTALL), {}
    exec(source, example)
    monkeypatch.setenv("COUNTERFOIL_LEDGER", deployment.ledger)
    report = await example["run_here"](deployment.temporal, shop(provider), plan("pay"))
    assert report.status == "committed"
    assert len(provider.records("pay")) == 1
