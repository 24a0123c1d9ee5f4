"""`counterfoil crashtest`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil.cli.common import (
    FAILED,
    Commands,
    Options,
    add_connection,
    add_json,
    add_verb,
    print_json,
    say,
)

if TYPE_CHECKING:
    from counterfoil.testing.crash.results import Cell

WORKER = "worker.py"


def register(commands: Commands) -> None:
    summary = "kill a plan's worker at every boundary, and check what the providers hold"
    parser = add_verb(commands, "crashtest", _crashtest, summary)
    add = parser.add_argument
    add("plan", metavar="PLAN", help="a JSON or YAML file; $run in it stands for each run's own number")
    add("--test-providers", action="store_true", help="say that the worker's providers are test ones")
    add("--worker", default=WORKER, metavar="FILE[:NAME]", help="where the runtime is (default: worker.py)")
    add("--invariants", metavar="FILE", help="your checks (default: invariants.py beside the worker)")
    add("--step", action="append", default=[], help="only this step; may be repeated")
    add("--at", action="append", default=[], metavar="BOUNDARY", help="only this boundary; may be repeated")
    add("--times", type=int, default=1, metavar="N", help="run each cell N times")
    add("--jobs", type=int, metavar="N", help="runs at once (default: 4 if each has its own $run, or 1)")
    add("--local", action="store_true", help="run the tools as local activities")
    add("--junit", metavar="FILE", help="also write JUnit XML")
    add("--out", metavar="FILE", help="also write the JSON")
    add_connection(parser)
    add_json(parser)


def _crashtest(options: Options) -> int:
    import asyncio

    from counterfoil.cli.planfile import read_plan
    from counterfoil.testing.crash.matrix import crashtest

    plan = read_plan(options.plan)
    # Found out now, and not after the minutes that the runs take.
    for path in filter(None, (options.junit, options.out)):
        _write(path, "", "a")
    same = ("test_providers", "worker", "invariants", "at", "times", "jobs", "local", "agent", "tenant")
    given = {name: getattr(options, name) for name in same}
    matrix = asyncio.run(crashtest(plan, steps=options.step, progress=_progress, **given))
    matrix = matrix.model_copy(
        update={
            "rehearsal": _with_command(matrix.rehearsal, options),
            "cells": [_with_command(each, options) for each in matrix.cells],
        }
    )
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
        "agent": options.agent != "cli" and options.agent,
        "tenant": options.tenant,
    }
    words += [f"--{name}={each}" for name, each in flags.items() if each]
    # A rehearsal has no step or boundary. Once it is mended, the same cells should follow it as before.
    words += [f"--step={each}" for each in ([cell.step] if cell.boundary else options.step)]
    words += [f"--at={each}" for each in ([cell.boundary] if cell.boundary else options.at)]
    return cell.model_copy(update={"repeat": shlex.join(words)})


def _write(path: str, text: str, mode: str = "w") -> None:
    from counterfoil.model.errors import SetupError

    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SetupError(f"{path} can't be written: {error.strerror}. Name another file.") from None
