"""Tools made to order, short ways to write plans, and a harness whose worker can be replaced."""

import asyncio
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import pytest

import counterfoil as cf
from counterfoil.testing import Harness
from tests.support.provider import Provider

HOUR = 3600
DAY = 24 * HOUR
DECLINED = cf.Rejected("declined")


def usd(args):
    return Decimal(args.cents) / 100, "USD"


def tool(name, effect="compensatable", *, lookup=60, undo=None, **options):
    """Its records have its name as their kind. `undo` has options for its compensation, `undo_NAME`."""

    async def send(op, ref: str, cents: int = 100, memo: str = "", link: Any = None):
        return await op.deps.send(name, op.key, ref=ref, cents=cents, memo=memo, link=link)

    keyed = {} if effect == "read_only" else {"identity": ["ref"], "cosmetic": ["memo"]}
    made = cf.tool(effect=effect, name=name, **keyed | options)(send)
    if effect != "read_only":
        _findable(made, lookup)
    if effect == "compensatable":
        made.undo = _undoable(made, **undo or {})
    return made


def hold(name, *, within=None, lookup=60, **options):
    """A tool in two phases. The second is `capture_NAME`."""
    made = tool(name, **options)

    @made.confirm(name=f"capture_{name}", within=within)
    async def capture(op):
        return await op.deps.send(f"capture_{name}", op.key, hold=op.confirms.reference)

    _undoable(_findable(capture, lookup))
    return made


def _undoable(made, lookup=60, **options):
    @made.compensation(name=f"undo_{made.name}", **{"residue": None} | options)
    async def undo(op):
        return await op.deps.send(f"undo_{made.name}", op.key, of=op.undoes.reference)

    return _findable(undo, lookup)


def _findable(made, visible_within):
    if visible_within is not None:
        made.lookup(visible_within=visible_within)(lambda op: op.deps.find(made.name, op.key))
    return made


def step(name, ref="1", *, id=None, after=None, otherwise=(), **args):
    ways = [{"tool": each["tool"], "args": each["args"]} for each in otherwise]
    return {"id": id or name, "tool": name, "args": {"ref": ref, **args}, "after": after, "otherwise": ways}


def plan(*steps, intent="it"):
    """A step may be just the name of its tool."""
    return {"intent": intent, "steps": [step(each) if isinstance(each, str) else each for each in steps]}


def result_of(source):
    return {"$from": source}


def states(report):
    return {each.tool: each.current_state for each in report.receipts}


@contextmanager
def refused(code, match=None):
    with pytest.raises(cf.Refused, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert caught.value.remedy


class World(Harness):
    """Where a method takes no intent, it is about the transaction "it"."""

    def __init__(self, *tools, **options):
        self.provider = Provider()
        self._tools = tools
        super().__init__(cf.Runtime(tools, deps=self.provider, **options))

    def start(self, written):
        """Submit a plan, and let only what is instant happen."""
        tx = self.client.submit(written)
        self.advance(0.01)
        return tx

    def report(self, intent="it"):
        return self.client.get(intent).report()

    def gate(self, intent="it"):
        (gate,) = self.report(intent).gates
        return gate

    def case(self, intent="it"):
        (case,) = self.report(intent).cases
        return case

    def approve(self, intent="it", by="dana", **more):
        self.client.approve(self.gate(intent).id, by=by, **more)
        return self.settle(intent)

    def deny(self, intent="it", by="dana", **more):
        self.client.deny(self.gate(intent).id, by=by, **more)
        return self.settle(intent)

    def resolve(self, choice, intent="it", by="dana", **more):
        self.client.resolve(self.case(intent).id, choice, by=by, **more)
        self.advance(0.01)
        return self.settle(intent)

    def cancel(self, intent="it"):
        self.client.cancel(intent)
        return self.settle(intent)

    def key(self, kind):
        """The key of the provider's last request of this kind."""
        return self.provider.asked(kind)[-1]["key"]

    def signal(self, name, value):
        request = {"v": 1, "verb": name, "signal": True, "id": f"signal-{self.now}", "input": value}
        self._cluster.running("it").driver.tell(request)
        self.advance(0.01)

    def add_probe(self, probe):
        self._cluster.engine.probes = (*self._cluster.engine.probes, probe)

    def replace_worker(self, *tools, after=0, kill=True, **options):
        """No activity runs for `after` seconds. Without `kill`, the old worker is only given up on."""
        cluster = self._cluster
        for task in [*(cluster.engine.tasks if kill else ()), *(run.task for run in cluster.runs.values())]:
            task.cancel()
        if tools or options:
            cluster.runtime = cf.Runtime(tools or self._tools, deps=self.provider, **options)
        cluster.engine = cluster.new_engine()
        with self.delaying("activity", after):
            self.advance(after)
        self.wait(cluster.sweep())
        self.advance(0.01)

    @contextmanager
    def delaying(self, what, seconds):
        """Each "activity", or each "perform" of an action, that starts in here waits first."""
        prompt, until = getattr(self._cluster, what), self._loop.time() + seconds

        async def delayed(*args):
            await asyncio.sleep(until - self._loop.time())
            return await prompt(*args)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self._cluster, what, delayed)
            yield
