"""`crashtest`: rehearse the plan to learn what it sends, then run it once for each step and boundary."""

import asyncio
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from counterfoil.engine.engine import logger
from counterfoil.model import limits
from counterfoil.model.errors import SetupError
from counterfoil.model.identifiers import checked_name
from counterfoil.model.plan import Plan, parse
from counterfoil.model.states import State
from counterfoil.model.values import Message
from counterfoil.testing.crash import checks, judge
from counterfoil.testing.crash.boundaries import BOUNDARIES, READS, THEN_UNDO, UNDOING, impossible
from counterfoil.testing.crash.results import Cell, Matrix
from counterfoil.testing.crash.supervisor import supervising
from counterfoil.testing.crash.trial import Setup, Trial
from counterfoil.testing.crash.writes import by_resource, changes_nothing, is_shared

# A run mostly waits: for a dead worker to be missed, and for an empty lookup to become proof.
JOBS = 4
MOST_JOBS = 64
MOST_TIMES = 1000

_PLACEHOLDER = re.compile(r"\$run\b")


class _Row(NamedTuple):
    """One operation that the plan sends."""

    name: str
    impossible: dict[str, str]
    unsent: bool
    accepted: bool
    refuse: list[str]
    """For an alternate: the step and earlier alternates, which must fail for it to run."""
    idle: bool
    """Whether it is a setter that found its value there already."""


async def crashtest(
    plan: Plan | Mapping[str, Any],
    *,
    test_providers: bool = False,
    worker: str | os.PathLike[str] = "worker.py",
    invariants: str | os.PathLike[str] | Sequence[Callable[..., Any]] | None = None,
    steps: Sequence[str] = (),
    at: Sequence[str] = (),
    times: int = 1,
    jobs: int | None = None,
    local: bool = False,
    agent: str = "agent",
    tenant: str | None = None,
    env: Mapping[str, str] | None = None,
    progress: Callable[[Cell, int, int], None] | None = None,
) -> Matrix:
    """Kill the plan's worker at every boundary of every step. docs/crashtest.md has each option.

    It causes real effects, many times over. Up to the end of the rehearsal it raises SetupError, or
    Refused if the plan is. After that, an error is the verdict of its cell.
    """
    if test_providers is not True:
        raise SetupError(
            "A crash test runs the plan dozens of times, with real effects. Point the worker at test "
            "providers, and say so with --test-providers (from Python, test_providers=True)."
        )
    began, boundaries = time.monotonic(), _chosen("boundary", at, [*BOUNDARIES, *THEN_UNDO, *READS])
    for name, count, most in (("times", times, MOST_TIMES), ("jobs", 1 if jobs is None else jobs, MOST_JOBS)):
        if not 1 <= count <= most:
            raise SetupError(f"{name} is {count}. Give a number from 1 to {most}.")
    written = _normalized(plan)
    for step in [steps] if isinstance(steps, str) else steps:
        _chosen("step", [step.partition(".")[0]], [each["id"] for each in written["steps"]])
    own = checks.Checks(_functions(invariants, os.fspath(worker)))
    setup = Setup(os.fspath(worker), own, checked_name("agent", agent), tenant, local, env or {})
    seen: list[judge.Observed] = []
    unchecked: list[str] = []

    async def fresh() -> tuple[str, Message]:
        run = str(10**11 + secrets.randbelow(9 * 10**11))
        filled = json.loads(_PLACEHOLDER.sub(run, json.dumps(written)))
        prepared = _normalized(await own.prepare(filled, run))
        # Workflow ids are shared by all runs.
        intent = prepared["intent"]
        return run, prepared | {"intent": intent if run in intent else f"{intent[:180]}-{run}"}

    async def run_of(trial: Trial, rehearsed: Sequence[judge.Observed] = ()) -> Cell:
        cell = await trial.run(rehearsed)
        seen.extend(trial.seen)
        unchecked.extend(judge.blind_spots(trial.seen))
        return cell

    async with supervising() as supervisor:
        run, first = await fresh()
        rehearsed = Trial(supervisor, setup, run, first)
        rehearsal = await run_of(rehearsed)
        # A breach in the rehearsal would only recur in every cell, each time with real effects.
        rows = {} if rehearsal.breaches else {row.name: row for row in _rows(rehearsed.seen)}
        names = _chosen("step", steps, [*rows]) if rows else []
        if not at and not any(each.op.contract.reads_before for each in rehearsed.seen):
            boundaries = [each for each in boundaries if each not in READS]
        wanted = [(rows[name], boundary) for _ in range(times) for name in names for boundary in boundaries]
        slots = asyncio.Semaphore(jobs or (JOBS if _may_overlap(run, first, rehearsed.seen) else 1))
        finished: list[Cell] = []

        async def attempt(row: _Row, boundary: str) -> Cell:
            trial = None
            try:
                trial = Trial(supervisor, setup, *await fresh(), row.name, boundary, row.refuse)
                return _discount(await run_of(trial, rehearsed.seen), row, trial.seen)
            except Exception as error:
                not_started = Cell(step=row.name, boundary=boundary, verdict="error")
                so_far = trial.cell("error") if trial else not_started
                return so_far.model_copy(update={"reason": checks.described(error)})

        async def fill(row: _Row, boundary: str) -> Cell:
            if not (cell := _verdict_without_run(row, boundary)):
                async with slots:
                    cell = await attempt(row, boundary)
            finished.append(cell)
            try:
                if progress:
                    progress(cell, len(finished), len(wanted))
            except Exception:
                # Such as a closed pipe. It isn't worth the runs that have been made.
                logger.warning("The crash test's progress can't be shown. It goes on.", exc_info=True)
            call = f"crashtest(..., steps=[{row.name!r}], at=[{boundary!r}])"
            return cell.model_copy(update={"repeat": call})

        tasks = [asyncio.create_task(fill(*each)) for each in wanted]
        try:
            cells = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    return Matrix(
        intent=written["intent"],
        rehearsal=rehearsal.model_copy(update={"repeat": "it starts every crash test"}),
        cells=cells,
        unchecked=[
            *dict.fromkeys([*unchecked, *judge.idle_writes(rehearsed.seen), *judge.untried_undos(seen)])
        ],
        invariants=[getattr(each, "__name__", repr(each)) for each in own.invariants],
        seconds=round(time.monotonic() - began, 2),
    )


def _normalized(plan: Any) -> Message:
    parsed = parse(plan, limits.STEPS)
    return parsed.model_dump(mode="json", exclude_defaults=True) | {"intent": parsed.intent or "plan"}


def _functions(given: Any, worker: str) -> Sequence[checks.Function]:
    if given is None:
        beside = Path(worker).with_name(checks.FILE)
        return checks.load(beside) if beside.exists() else []
    return checks.load(Path(given)) if isinstance(given, str | os.PathLike) else [*given]


def _chosen(what: str, given: Sequence[str], offered: list[str]) -> list[str]:
    given = [given] if isinstance(given, str) else given
    for name in given:
        if name not in offered:
            raise SetupError(f"There is no {what} {name!r}. Use one of: {', '.join(offered[:40])}.")
    return [name for name in offered if name in given or not given]


def _may_overlap(run: str, plan: Message, rehearsed: Sequence[judge.Observed]) -> bool:
    """Only if each run has business identities of its own, and none can see another's writes."""
    ops = [each.op for each in rehearsed]
    # A setter names its resource. Nothing says how much any other `current` reads.
    compares = any(op.contract.lookup_by == "state" and op.contract.shape != "setter" for op in ops)
    shares = any(is_shared(first, run) for first, *_ in by_resource(ops))
    return run in json.dumps(plan["steps"]) and not (compares or shares)


def _rows(rehearsed: Sequence[judge.Observed]) -> Iterator[_Row]:
    ops = [each.op for each in rehearsed]
    for seen in rehearsed:
        op, lacks = seen.op, impossible(seen.op.contract)
        before = [
            each
            for each in rehearsed
            if op.role == each.op.role == "step"
            and each.op.step == op.step
            and each.op.place.alternate < op.place.alternate
        ]
        forced = not op.attempts.count and any(each.op.attempts.count for each in before)
        if op.attempts.count and op.state is State.REJECTED:
            lacks = dict.fromkeys(UNDOING, f"{op.name} is refused, so there is nothing to undo") | lacks
        only_reads = op.contract.shape == "setter" and op.binding.replays is not None
        if only_reads:
            lacks |= dict.fromkeys(
                (*BOUNDARIES, *THEN_UNDO), f"{seen.name} repeats a write, so it only reads"
            )
        refuse, unsent = (
            [each.name for each in before if forced],
            not (op.attempts.count or forced or only_reads),
        )
        yield _Row(seen.name, lacks, unsent, bool(seen.answers), refuse, changes_nothing(op, ops))


def _discount(cell: Cell, row: _Row, seen: Sequence[judge.Observed]) -> Cell:
    """A kill around a refusal, or a write that changes nothing, says nothing of the rehearsal's effect."""
    target = next((each for each in seen if each.name == row.name), None)
    if target is None or cell.breaches or not row.accepted:
        return cell
    if target.op.doubt.refused and not target.answers:
        reason = "the provider refused what it took in the rehearsal. Put $run in each business identity."
    elif target.happened_unsent and target.op.contract.lookup_by == "arguments":
        reason = "its lookup found an earlier run's effect. Put $run in each business identity."
    elif changes_nothing(target.op, [each.op for each in seen]) and not row.idle:
        reason = "an earlier run's value couldn't be put back. Put $run in the name of each resource."
    else:
        return cell
    return cell.model_copy(update={"verdict": "not_reached", "reason": reason})


def _verdict_without_run(row: _Row, boundary: str) -> Cell | None:
    if reason := row.impossible.get(boundary):
        return Cell(step=row.name, boundary=boundary, verdict="not_applicable", reason=reason)
    if row.unsent:
        reason = "the plan doesn't get as far as sending it"
        return Cell(step=row.name, boundary=boundary, verdict="not_reached", reason=reason)
    return None
