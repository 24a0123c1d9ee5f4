"""Seeded mixes of calls and plans of a repeatable tool, some of which an approver amends."""

import random
from dataclasses import dataclass

import pytest

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from tests.support.world import result_of, tool


@dataclass
class Write:
    path: str
    text: str
    late: str | None
    """The argument that it takes by `$from`, if it is a plan's step."""
    amended: dict


class Agent:
    """In one scope, it cites its last receipt for each path. Each run's plans have new intents."""

    def __init__(self, w, run):
        self.w, self.run, self.last, self.told = w, run, {}, []
        self.box = Toolbox(w.async_client, w.client.tools(), "chat", None, 20, run)

    def do(self, writes):
        receipts = self._plan(writes) if len(writes) > 1 else [self._call(*writes)]
        for write, receipt in zip(writes, receipts, strict=True):
            self.last[write.path] = receipt.operation_id
            self.told.append(receipt.replays or receipt.operation_id)

    def _call(self, write):
        args = {"path": write.path, "text": write.text, "another": self.last.get(write.path)}
        while (receipt := self.w.wait(self.box.call(self.box.tools["put"], args))).gate:
            self._approve(receipt.gate, write)
        return receipt

    def _plan(self, writes):
        steps, named, citing = [], {}, dict(self.last)
        for number, write in enumerate(writes):
            args, name = {"path": write.path, "text": write.text}, f"put{number}"
            steps.insert(
                0, {"id": f"read{number}", "tool": "read", "args": {"ref": self.run, "link": dict(args)}}
            )
            if write.late:
                args[write.late] = result_of(f"read{number}.link.{write.late}")
            steps.append({"id": name, "tool": "put", "args": args, "another": citing.pop(write.path, None)})
            named[name] = write
        intent = self.w.wait(self.box.submit({"steps": steps})).intent
        while (report := self.w.settle(intent)).gates:
            (step,) = report.gates[0].steps
            self._approve(report.gates[0].id, named[step.step], step=step.step)
        assert report.status == "committed", str(report)
        return [each for each in report.receipts if each.step in named]

    def _approve(self, gate, write, **step):
        self.w.client.approve(gate, by="dana", **({"args": write.amended, **step} if write.amended else {}))


def drawn(seed):
    draw, others = random.Random(seed), iter("abcdefghijkl")
    paths, texts = draw.choice(["p", "ppq"]), draw.choice(["0", "0123456789"])

    def write():
        amended = draw.choice([{}, {}, {"path": next(others)}, {"text": "amended"}])
        return Write(
            draw.choice(paths), draw.choice(texts), draw.choice([None, None, "path", "text"]), amended
        )

    return [[write() for _ in range(draw.randint(1, 3))] for _ in range(3)]


def check(world, requests):
    written = []

    def put(path: str, text: str):
        written.append({"path": path, "text": text})

    w = world(
        cf.tool(effect="irreversible", identity=["path"], repeatable=True)(put), tool("read", "read_only")
    )
    wanted = [{"path": each.path, "text": each.text} | each.amended for writes in requests for each in writes]
    first, again = Agent(w, "first"), Agent(w, "again")
    for agent in (first, again):
        for writes in requests:
            agent.do(writes)
        assert written == wanted
    assert again.told == first.told


@pytest.mark.parametrize("seed", [*range(20), 54, 83, 86])
def test_each_write_is_made_once_and_a_rerun_gets_the_same_receipts(world, seed):
    check(world, drawn(seed))


PLAIN, LATE = Write("p", "0", None, {}), Write("p", "0", "text", {})
MOVED = Write("p", "0", None, {"path": "a"})


@pytest.mark.parametrize("requests", [[[MOVED, PLAIN], [PLAIN]], [[PLAIN], [MOVED, LATE]]])
def test_a_step_keeps_its_place_when_the_one_before_it_is_amended_to_another_key(world, requests):
    check(world, requests)


def test_a_step_keeps_its_place_when_the_one_before_it_is_amended_to_its_key(world):
    onto = Write("p", "0", None, {"path": "q"})
    check(world, [[Write("q", "0", None, {}), onto], [onto, Write("q", "1", "text", {})]])
