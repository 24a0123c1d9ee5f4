"""`counterfoil crashtest`."""

import asyncio
import shlex
import sys
from pathlib import Path

from counterfoil import testing
from counterfoil.cli.common import AGENT, FAILED, Options, print_json, say
from counterfoil.cli.planfile import read_plan
from counterfoil.hosting.loading import DEFAULT as WORKER
from counterfoil.model.errors import SetupError
from counterfoil.testing.crash.results import Cell


def run(options: Options) -> int:
    plan = read_plan(options.plan)
    # A file that can't be written should fail now, not after minutes of runs.
    for path in filter(None, (options.junit, options.out)):
        _write(path, "", "a")
    same = ("test_providers", "worker", "invariants", "at", "times", "jobs", "local", "agent", "tenant")
    given = {name: getattr(options, name) for name in same}
    matrix = asyncio.run(testing.crashtest(plan, steps=options.step, progress=_progress, **given))
    cells = [_with_command(each, options) for each in matrix.cells]
    matrix = matrix.model_copy(update={"rehearsal": _with_command(matrix.rehearsal, options), "cells": cells})
    try:
        if options.junit:
            _write(options.junit, matrix.junit())
        if options.out:
            _write(options.out, matrix.model_dump_json(indent=2))
    finally:
        # A disk that has filled up meanwhile mustn't cost the report.
        if options.json:
            print_json(matrix)
        else:
            print(matrix)
    return 0 if matrix else FAILED


def _progress(cell: Cell, done: int, total: int) -> None:
    if cell.verdict in ("breach", "error") or (cell.run and sys.stderr.isatty()):
        say(f"{done}/{total} {cell.title}: {cell.verdict.replace('_', ' ')}")


def _with_command(cell: Cell, options: Options) -> Cell:
    words = ["counterfoil", "crashtest", options.plan, "--test-providers", *["--local"] * options.local]
    flags = {
        "worker": options.worker != WORKER and options.worker,
        "invariants": options.invariants,
        "agent": options.agent != AGENT and options.agent,
        "tenant": options.tenant,
    }
    words += [f"--{name}={each}" for name, each in flags.items() if each]
    # A rehearsal has no step or boundary. Once it is fixed, the same cells should follow it as before.
    words += [f"--step={each}" for each in ([cell.step] if cell.boundary else options.step)]
    words += [f"--at={each}" for each in ([cell.boundary] if cell.boundary else options.at)]
    return cell.model_copy(update={"repeat": shlex.join(words)})


def _write(path: str, text: str, mode: str = "w") -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SetupError(f"{path} can't be written: {error.strerror}. Name another file.") from None
