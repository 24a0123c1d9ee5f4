"""`python -m simulation.longrun`: how often a long plan ends finished and correct, by way of recovery.

It exits with 1 if a cell of its table is more than two points from what the chances give.
"""

import argparse
import logging
import math
import multiprocessing
import os
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import counterfoil as cf

FAILS = 0.08
LEAVES_EFFECT = 0.55
RETRIES = 3
LENGTHS = (10, 40, 80)

TOLERANCE = 0.02
STANDARD_ERRORS = 2.6
"""The tolerance is at least this many, so chance alone puts a cell outside it about once in a hundred."""
FEWEST_PLANS = 300
PLANS_PER_TASK = 20

NONE, BLIND, OURS = "No recovery", "Blind retry", "Counterfoil"


class Cell(NamedTuple):
    correct: int
    plans: int

    @property
    def rate(self) -> float:
        return self.correct / self.plans


Table = dict[str, dict[int, Cell]]


class Provider:
    """It has no idempotency keys, and a failure looks the same whether or not it left an effect."""

    def __init__(self, seed: str) -> None:
        self._dice = random.Random(seed)
        self.effects: Counter[int] = Counter()

    def act(self, number: int) -> None:
        failed = self._dice.random() < FAILS
        self.effects[number] += not failed or self._dice.random() < LEAVES_EFFECT
        if failed:
            raise ConnectionError("no answer")


def _misread(failure: type[Exception], attempts: int) -> cf.Tool:
    """A tool that takes a failure to mean that nothing happened."""

    @cf.tool(
        effect="idempotent", identity=["number"], dedupes_for=cf.FOREVER, residue=None, attempts=attempts
    )
    def step(op: cf.Operation, number: int) -> None:
        if op.deps.effects[number - 1] > 1:
            raise cf.Rejected("The plan has gone wrong already, so the rest needn't be run.")
        try:
            op.deps.act(number)
        except ConnectionError:
            raise failure("no answer") from None

    return step


def _honest() -> cf.Tool:
    @cf.tool(effect="compensatable", identity=["number"], attempts=1 + RETRIES, timeout=1)
    def step(op: cf.Operation, number: int) -> None:
        op.deps.act(number)

    @step.lookup(visible_within=0)
    def find(op: cf.Operation) -> list[None]:
        return [None] * op.deps.effects[op.args.number]

    @step.compensation(residue=None)
    def undo(op: cf.Operation) -> None:
        op.deps.effects[op.args.number] -= 1

    return step


@cache
def _runtime(recovery: str) -> cf.Runtime:
    tools = {NONE: _misread(cf.Rejected, 1), BLIND: _misread(cf.NotExecuted, 1 + RETRIES), OURS: _honest()}
    return cf.Runtime([tools[recovery]], pause_allowance=0)


def ends_well(recovery: str, steps: int, trial: int) -> bool:
    """The plan committed, and the provider has exactly one effect for each step."""
    provider = Provider(f"{steps} {trial}")
    plan = {"steps": [{"id": f"s{n}", "tool": "step", "args": {"number": n}} for n in range(steps)]}
    with cf.testing.Harness(_runtime(recovery), deps=provider) as harness:
        report = harness.client.submit(plan, intent="long").result()
    return report.status == "committed" and provider.effects == dict.fromkeys(range(steps), 1)


def expected(recovery: str, steps: float) -> float:
    """What the chances alone give."""
    clean = FAILS * (1 - LEAVES_EFFECT)
    each = {
        NONE: 1 - FAILS,
        BLIND: (1 - FAILS) * sum(clean**retry for retry in range(1 + RETRIES)),
        OURS: 1 - clean ** (1 + RETRIES),
    }
    return float(each[recovery] ** steps)


def sample_size(recovery: str, steps: int) -> int:
    rate = expected(recovery, steps)
    return max(FEWEST_PLANS, math.ceil(rate * (1 - rate) * (STANDARD_ERRORS / TOLERANCE) ** 2))


def sample_sizes(times: float = 1) -> dict[tuple[str, int], int]:
    cells = [(recovery, steps) for recovery in (NONE, BLIND, OURS) for steps in LENGTHS]
    return {cell: math.ceil(times * sample_size(*cell)) for cell in cells}


def measure(sizes: dict[tuple[str, int], int], processes: int = 1) -> Table:
    """A plan's seed is its length and its place in the sample, so `processes` can't change the table."""
    trials = [(*cell, trial) for cell, plans in sizes.items() for trial in range(plans)]
    if processes == 1:
        outcomes = [ends_well(*each) for each in trials]
    else:
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(processes, spawn, initializer=_log_errors_only) as pool:
            outcomes = [*pool.map(ends_well, *zip(*trials, strict=True), chunksize=PLANS_PER_TASK)]
    correct = Counter(each[:2] for each, is_correct in zip(trials, outcomes, strict=True) if is_correct)
    table: Table = {}
    for (recovery, steps), plans in sizes.items():
        table.setdefault(recovery, {})[steps] = Cell(correct[recovery, steps], plans)
    return table


def _log_errors_only() -> None:
    logging.getLogger("counterfoil").setLevel(logging.ERROR)


def misses(table: Table) -> list[str]:
    """A line for each cell that is further than the tolerance from what the chances give."""
    return [
        f"{recovery}, {steps} steps: {cell.rate:.2%} of {cell.plans:,} plans is more than "
        f"{100 * TOLERANCE:g} points from {expected(recovery, steps):.2%}."
        for recovery, cells in table.items()
        for steps, cell in cells.items()
        if abs(cell.rate - expected(recovery, steps)) > TOLERANCE
    ]


def markdown(table: Table) -> str:
    lengths = [*table[OURS]]
    rows = [["Finished and correct", *(f"{steps} steps" for steps in lengths)], ["---"] * (1 + len(lengths))]
    for recovery, cells in table.items():
        told = (
            f"{cell.rate:.1%} of {cell.plans:,} ({expected(recovery, n):.1%})" for n, cell in cells.items()
        )
        rows.append([recovery, *told])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(table: Table, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes: Any = figure.subplots()
    lengths = range(max(table[OURS]) + 1)
    for recovery, colour, offset in ((OURS, "#0b7a55", 7), (BLIND, "#b8620a", 7), (NONE, "#666666", -14)):
        rates = {steps: cell.rate for steps, cell in table[recovery].items()}
        axes.plot(lengths, [100 * expected(recovery, n) for n in lengths], color=colour, linewidth=1.2)
        axes.plot([*rates], [100 * rate for rate in rates.values()], "o", color=colour, label=recovery)
        for steps, rate in rates.items():
            place = {"xytext": (offset, offset), "textcoords": "offset points", "ha": "center"}
            axes.annotate(f"{rate:.0%}", (steps, 100 * rate), color=colour, **place)
    axes.set(xlabel="Steps in the plan", ylabel="Finished and correct (%)", xticks=[0, *table[OURS]])
    axes.set(xlim=(0, 1.07 * lengths[-1]), ylim=(-10, 112), yticks=range(0, 101, 25))
    axes.set_title(f"Each step fails {FAILS:.0%} of the time (dots: measured; lines: expected)", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(path, dpi=130)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m simulation.longrun", description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="also draw it, with matplotlib")
    parser.add_argument("--times", type=float, default=1, metavar="N", help="run N times as many plans")
    parser.add_argument(
        "--processes",
        type=int,
        default=os.cpu_count() or 1,
        metavar="N",
        help="by default, one for each core",
    )
    options = parser.parse_args(argv)
    plot = options.plot
    if not 0 < options.times < math.inf:
        parser.error("--times must be a number over 0.")
    if options.processes < 1:
        parser.error("--processes must be 1 or more.")
    if plot and not plot.parent.is_dir():
        parser.error(f"There is no folder {plot.parent}. Make it first.")
    _log_errors_only()
    sizes = sample_sizes(options.times)
    print(f"Running {sum(sizes.values()):,} plans", file=sys.stderr)
    table = measure(sizes, options.processes)
    print(markdown(table), flush=True)
    if plot:
        draw(table, plot)
    for line in (missed := misses(table)):
        print(line, file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
