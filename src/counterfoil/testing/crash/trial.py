"""One run of the plan: start and restart its workers, play the agent and the approver, and judge."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import temporalio.client
from temporalio.service import RPCError

from counterfoil.client.client import Client, connect
from counterfoil.client.transaction import Transaction
from counterfoil.ledger.ledger import sqlite_url
from counterfoil.model.errors import Refused, SetupError, Unavailable
from counterfoil.model.identifiers import workflow_id
from counterfoil.model.op_record import Op
from counterfoil.model.records import Finding, Reading
from counterfoil.model.reports import Report
from counterfoil.model.signing import new_key, public_key
from counterfoil.model.values import Message, masked, span
from counterfoil.temporal import sweeper
from counterfoil.testing.crash import judge
from counterfoil.testing.crash.boundaries import THEN_UNDO
from counterfoil.testing.crash.checks import Checks, Run
from counterfoil.testing.crash.link import OVER
from counterfoil.testing.crash.results import Breach, Cell, Moment, Verdict
from counterfoil.testing.crash.supervisor import Inbox, Process, Supervisor
from counterfoil.testing.crash.writes import by_resource, is_shared

T = TypeVar("T")

TESTER = "crashtest-approver"
AT_REST = "the transaction comes to rest"
# How long nothing may happen, beyond the longest wait that the contracts call for.
PATIENCE_SECONDS = 180.0


@dataclass(frozen=True)
class Setup:
    """What every trial of one crash test has in common."""

    worker: str
    checks: Checks
    agent: str
    tenant: str | None
    local: bool
    env: Mapping[str, str]
    key: str = field(default_factory=new_key)


class _Stuck(Exception):
    pass


class Trial:
    def __init__(
        self,
        supervisor: Supervisor,
        setup: Setup,
        run: str,
        plan: Message,
        step: str | None = None,
        boundary: str | None = None,
        refuse: Sequence[str] = (),
    ) -> None:
        self._supervisor, self._setup, self._run, self._plan = supervisor, setup, run, plan
        self._queue = f"crashtest-{run}"
        self._ledger = supervisor.folder / f"{run}.db"
        self._config: Message = {
            "worker": setup.worker,
            "local": setup.local,
            "tester": TESTER,
            "public_key": public_key(setup.key),
            "address": supervisor.address,
            "ledger": sqlite_url(self._ledger),
            "run": run,
            "main": self._queue,
            "workflow": workflow_id(setup.tenant, plan["intent"]),
            "step": step,
            "boundary": boundary,
            "refuse": [*refuse],
            "kills": 0,
            "reached": False,
            "held": None,
        }
        self._inbox: Inbox = asyncio.Queue()
        self._workers: dict[Process, str] = {}
        self._ready: set[str] = set()
        self._dying: set[Process] = set()
        self._examined: dict[str, Message] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._agent: asyncio.Task[Transaction] | None = None
        self._decided: dict[str, float] = {}
        self._sent: dict[str, float] = {}
        self._answers: dict[str, list[Message]] = {}
        self._moments: list[tuple[float, str]] = []
        self._patience = PATIENCE_SECONDS
        self._began = time.time()
        self.seen: list[judge.Observed] = []

    async def run(self, rehearsed: Sequence[judge.Observed] = ()) -> Cell:
        report = None
        self._client = await self._connect(self._supervisor.temporal)
        try:
            self._start(self._queue)
            report = await self._follow()
            self.seen = sorted(self._seen(), key=lambda each: each.op.seq)
            breaches = judge.breaches(report, self.seen, self._decided)
            comparable = [each for each in rehearsed if each.name not in self._config["refuse"]]
            breaches += judge.failures(report, self.seen, comparable, self._config["step"])
            # The user's own invariants can see what the built-in ones can't.
            if not breaches and not self._setup.checks.invariants:
                breaches += judge.without_evidence(self.seen)
            breaches += await self._setup.checks.breaches(Run(self._run, self._plan, report))
            await self._tidy()
        except _Stuck as stuck:
            breaches = [Breach(invariant=AT_REST, detail=str(stuck))]
        finally:
            await self._clean_up()
        cell = self.cell("breach") if breaches or not report else self.cell(*self._verdict(report))
        status = report.status if report else None
        return cell.model_copy(update={"status": status, "breaches": breaches})

    def cell(self, verdict: Verdict, reason: str = "") -> Cell:
        """The run so far."""
        return Cell(
            step=self._config["step"],
            boundary=self._config["boundary"],
            verdict=verdict,
            reason=reason,
            run=self._run,
            kills=self._config["kills"],
            seconds=round(time.time() - self._began, 2),
            timeline=[
                Moment(seconds=round(at - self._began, 2), text=text.strip())
                for at, text in sorted(self._moments, key=lambda each: each[0])
            ],
        )

    async def _follow(self) -> Report:
        while not self._is_examined():
            arrival = asyncio.ensure_future(self._inbox.get())
            try:
                done, _ = await asyncio.wait(
                    {arrival, *self._tasks}, timeout=self._patience, return_when=asyncio.FIRST_COMPLETED
                )
            finally:
                arrival.cancel()
            if not done:
                raise _Stuck(f"Nothing happened for {span(self._patience)}.")
            for task in done & self._tasks:
                self._tasks.remove(task)
                if not task.cancelled():
                    task.result()
            if arrival in done:
                self._handle(*arrival.result())
        try:
            async with asyncio.timeout(self._patience):
                assert self._agent
                tx = await self._agent
                report = await _retrying(tx.report)
                # The agent must hear of the ending too, by way of the workflow.
                return await tx.result() if report.ended and not report.cases else report
        except TimeoutError:
            raise _Stuck(f"The agent had no report after {span(self._patience)}.") from None

    async def _tidy(self) -> None:
        """Have the workers put back what the next run will set, now that the invariants have seen it."""
        resources = by_resource(each.op for each in self.seen)
        busy = {*self._workers} if any(is_shared(first, self._run) for first, *_ in resources) else set()
        for worker in busy:
            worker.reply(OVER)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience * len(resources)):
                while busy:
                    worker, message = await self._inbox.get()
                    if message["kind"] in ("tidied", "gone"):
                        busy.discard(worker)

    def _is_examined(self) -> bool:
        stages = {self._examined.get(queue, {}).get("stage") for queue in self._workers.values()}
        return len(stages) == 1 and None not in stages

    def _handle(self, worker: Process, message: Message) -> None:
        queue, at = self._workers[worker], message["at"]
        self._config["reached"] |= message.get("reached", False)
        if "text" in message:
            self._moments.append((at, message["text"]))
        match message["kind"]:
            case "failed":
                raise SetupError(message["text"])
            case "ready":
                self._ready.add(queue)
                self._patience = PATIENCE_SECONDS + message["longest_wait"]
                for other in {*message["queues"]} - {*self._workers.values()}:
                    self._start(other)
                if self._agent is None and len(self._ready) == len(self._workers):
                    self._submit(self._client)
            case "journal":
                self._moments += [(when, f"ledger: {text}") for when, text in message["lines"]]
            case "sent":
                self._sent.setdefault(message["op"], at)
            case "answer":
                self._answers.setdefault(message["op"], []).append(message)
            case "state":
                self._decide(message["gates"], self._client.approve)
                self._decide(message["allow"], partial(self._client.resolve, choice="compensate"))
            case "examined":
                self._examined[queue] = message
                self._supervisor.preload += message["libraries"]
            case "cancel" | "handoff" | "evidence":
                self._tasks.add(asyncio.create_task(self._serve_request(worker, message)))
            case "dying":
                self._dying.add(worker)
                self._config |= {"kills": self._config["kills"] + 1, "held": message.get("held")}
            case "gone":
                self._restart(worker, at)

    def _start(self, queue: str) -> None:
        env = {**self._setup.env, "TEMPORAL_ADDRESS": self._supervisor.address}
        env |= {"COUNTERFOIL_LEDGER": self._config["ledger"], "COUNTERFOIL_TASK_QUEUE": self._queue}
        config = self._config | {"queue": queue}
        self._workers[self._supervisor.start(f"{__package__}.worker", config, env, self._inbox)] = queue

    def _restart(self, worker: Process, at: float) -> None:
        if worker not in self._dying:
            problem = f"The worker ended by itself: {worker.log_tail()}"
            raise _Stuck(problem) if self._agent else SetupError(problem)
        queue = self._workers.pop(worker)
        self._supervisor.end(worker)
        self._examined.pop(queue, None)
        self._moments.append((at, "a new worker starts"))
        self._start(queue)

    def _submit(self, client: Client) -> None:
        if self._agent:
            self._agent.cancel()
        self._agent = asyncio.create_task(_retrying(partial(client.submit, self._plan)))
        self._tasks.add(self._agent)

    def _decide(self, awaited: list[str], how: Callable[..., Awaitable[Any]]) -> None:
        async def decide(name: str) -> None:
            try:
                await _retrying(partial(how, name, by=TESTER, signing_key=self._setup.key))
            except Refused as refused:
                # It may have been withdrawn, or decided by a request whose answer a kill took.
                self._moments.append((time.time(), f"{TESTER}: {refused.message}"))

        for name in {*awaited} - self._decided.keys():
            self._decided[name] = time.time()
            self._tasks.add(asyncio.create_task(decide(name)))

    async def _serve_request(self, worker: Process, message: Message) -> None:
        """Do what a worker has asked for, and let it go on."""
        if message["kind"] == "cancel":
            with suppress(Refused):
                await _retrying(partial(self._client.cancel, self._plan["intent"]))
        elif message["kind"] == "evidence":
            for _ in range(2):
                await _retrying(partial(self._client.evidence, **message["evidence"], source="crashtest"))
        else:
            other = await self._connect(await temporalio.client.Client.connect(self._supervisor.address))
            tx = await _retrying(partial(other.get, self._plan["intent"]))
            status = (await _retrying(tx.report)).status
            text = f"another client finds it {status}, and submits the same plan"
            self._moments.append((time.time(), text))
            self._submit(other)
        worker.reply()

    async def _connect(self, temporal: temporalio.client.Client) -> Client:
        setup = self._setup
        return await connect(setup.agent, setup.tenant, temporal=temporal, task_queue=self._queue)

    def _seen(self) -> list[judge.Observed]:
        seen = []
        for each in (each for examined in self._examined.values() for each in examined["ops"]):
            op = Op.from_row(each["op"])
            found = [*map(Finding.model_validate, each["found"])] if "found" in each else None
            # A pending request that was then refused is no effect.
            happened = ("executed", "partial", *(["pending"] if op.stands or op.doubt.pending else []))
            calls = self._answers.get(op.id, [])
            answers = [call["reference"] for call in calls if call["outcome"] in happened]
            failed = ("unknown", "not_executed", *(["rejected"] if op.role != "step" else []))
            raised = calls and calls[-1]["outcome"] in failed
            error = masked(calls[-1]["reason"], op.terms.secrets) if raised else None
            value = Reading.model_validate(each["value"]) if "value" in each else None
            seen.append(judge.Observed(each["name"], op, found, answers, self._sent.get(op.id), error, value))
        return seen

    def _verdict(self, report: Report) -> tuple[Verdict, str]:
        if self._config["boundary"] and not self._config["reached"]:
            return "not_reached", f"the transaction was {report.status} without passing it"
        undo = f"{self._config['step']}.undo"
        undone = any(each.name == undo and each.op.attempts.count for each in self.seen)
        if self._config["boundary"] in THEN_UNDO and not undone:
            return "not_reached", f"the transaction was {report.status} without undoing it"
        unknown = [each.op for each in self.seen if each.op.in_doubt and not each.op.doubt.pending]
        if unknown:
            return "needs_person", f"nothing can tell whether {unknown[0].name} happened"
        if report.cases:
            return "needs_person", f"{report.cases[0].tool} has a case: {report.cases[0].kind}"
        return ("passed", "") if report.ended else ("pending", "the provider has not decided yet")

    async def _clean_up(self) -> None:
        for worker in self._workers:
            self._supervisor.end(worker)
        for file in self._supervisor.folder.glob(f"{self._ledger.name}*"):
            with suppress(OSError):
                file.unlink()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        temporal = self._supervisor.temporal
        with suppress(RPCError):
            await temporal.get_schedule_handle(sweeper.schedule_id(self._queue)).delete()
        with suppress(RPCError):
            await temporal.get_workflow_handle(self._config["workflow"]).terminate()


async def _retrying(request: Callable[[], Awaitable[T]]) -> T:
    """A client has no worker to answer it between a kill and the restart."""
    while True:
        with suppress(Unavailable):
            return await request()
        await asyncio.sleep(0.5)
