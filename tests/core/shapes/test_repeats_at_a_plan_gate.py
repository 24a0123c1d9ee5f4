"""Plans of a repeatable tool that are approved as a whole, while some steps still wait for a result."""

import random
from dataclasses import dataclass, field

import pytest

import counterfoil as cf
from counterfoil.client.toolbox import Toolbox
from tests.support.world import DECLINED, plan, refused, result_of, tool

BAD = "bad"


@pytest.fixture
def written():
    return []


@pytest.fixture
def w(world, written):
    @cf.tool(effect="irreversible", identity=["path"], repeatable=True, gate="plan", residue="It stays.")
    def put(path: str, text: str):
        if text == BAD:
            raise DECLINED
        written.append({"path": path, "text": text})

    return world(put, tool("make"))


@dataclass
class Write:
    path: str
    text: str
    late: str | None = None
    """The argument that it takes by `$from`."""
    amended: dict = field(default_factory=dict)
    has_alternate: bool = False


def steps_of(writes, citing, ref="1"):
    """One whose text is bad is optional. The first of each path cites what `citing` has for that."""
    citing = dict(citing)
    given = {f"put{number}": {"path": each.path, "text": each.text} for number, each in enumerate(writes)}
    steps = [{"id": "make", "tool": "make", "args": {"ref": ref, "link": given}}]
    for name, write in zip(given, writes, strict=True):
        args = given[name] | ({write.late: result_of(f"make.link.{name}.{write.late}")} if write.late else {})
        more = {"another": citing.pop(write.path, None), "optional": write.text == BAD}
        more["otherwise"] = [{"tool": "put", "args": given[name]}] * write.has_alternate
        steps.append({"id": name, "tool": "put", "args": args, **more})
    return steps


@pytest.fixture
def first(w, written):
    """What to cite, now that the path "p" has had one write."""
    w.start(plan(*steps_of([Write("p", "first")], {}, ref="0"), intent="before"))
    receipts = w.approve("before").receipts
    written.clear()
    return {"p": receipts[-1].operation_id}


@pytest.mark.parametrize("late", [None, "text"])
def test_a_step_that_fails_hands_its_citation_to_the_next_of_its_key(w, written, first, late):
    w.start(plan(*steps_of([Write("p", BAD, late), Write("p", "1", "text"), Write("p", "2")], first)))
    assert w.approve().status == "committed"
    assert [each["text"] for each in written] == ["1", "2"]


def test_a_step_of_another_key_isnt_handed_the_citation(w, written, first):
    w.start(plan(*steps_of([Write("q", BAD), Write("p", "first")], {"q": first["p"]})))
    assert (w.settle("it").status, written) == ("committed", [])


@pytest.mark.parametrize("cites", [True, False])
def test_the_same_plan_adds_nothing_though_its_failing_step_has_alternates(w, written, first, cites):
    path = "p" if cites else "q"
    steps = steps_of([Write(path, BAD, has_alternate=True), Write(path, "1"), Write(path, "2")], first)
    for intent in ("it", "again"):
        w.start(plan(*steps, intent=intent))
        while w.settle(intent).gates:
            w.approve(intent)
        assert w.report(intent).status == "committed"
        assert [each["text"] for each in written] == ["1", "2"]


def test_a_step_still_follows_an_effect_whose_replay_is_skipped(w, written, first):
    make, bad, replay, last = steps_of([Write("q", BAD), Write("p", "first"), Write("p", "next")], {})
    w.start(plan(make, bad, replay | {"optional": True, "after": [bad["id"]]}, last | {"after": ["make"]}))
    assert (w.approve().status, written) == ("committed", [{"path": "p", "text": "next"}])


BEHIND_A_RESULT = [Write("q", "late", "text"), Write("p", "mine"), Write("r", "new")]


def test_only_what_leaves_each_place_known_can_be_amended(w, written, first):
    w.start(plan(*steps_of(BEHIND_A_RESULT, first)))
    for step, args in (("put0", {"path": "s"}), ("put1", {"text": "first"})):
        with refused("prohibited", "only at its turn"):
            w.approve(step=step, args=args)
    with refused("prohibited", "what it acts on can't be changed yet"):
        w.approve(step="put2", args={"path": "s"})
    assert w.approve(step="put2", args={"text": "amended"}).status == "committed"
    assert [each["text"] for each in written] == ["late", "mine", "amended"]


def test_what_a_step_behind_a_result_cites_is_checked_before_any_effect(w, first):
    with refused("invalid_args", "is no operation of"):
        w.start(plan(*steps_of(BEHIND_A_RESULT, {"p": "op_0000"})))
    assert len(w.provider.asked("make")) == 1


def drawn(seed):
    draw, others = random.Random(seed), iter("abc")
    paths, texts = draw.choice(["p", "ppq"]), [*draw.choice(["000", "012"]), *draw.choice([[], [BAD]])]

    def writes():
        lates = draw.choices([None, None, "path", "text"], k=draw.randint(1, 3))
        made = [Write(draw.choice(paths), draw.choice(texts), late) for late in lates]
        if (one := draw.choice(made)).text != BAD:
            one.amended = draw.choice([{}, {"path": next(others)}, {"text": "amended"}])
        else:
            one.has_alternate = True
        return made

    return [writes() for _ in range(3)]


def decide(w, gate, writes):
    """An amendment that is refused, or of a step that the gate doesn't show, is dropped."""
    for number, write in enumerate(writes):
        if all(each.step != f"put{number}" for each in gate.steps):
            write.amended = {}
        if write.amended:
            try:
                return w.client.approve(gate.id, by="dana", step=f"put{number}", args=write.amended)
            except cf.Refused as refusal:
                assert refusal.code == "prohibited"
                write.amended = {}
    return w.client.approve(gate.id, by="dana")


def run_agent(w, run, plans):
    """In one scope, it cites its last receipt for each path. Returns the operations that it was told of."""
    box, last, told = Toolbox(w.async_client, w.client.tools(), "chat", None, 20, run), {}, []
    for number, writes in enumerate(plans):
        intent = w.wait(box.submit({"steps": steps_of(writes, last, f"{run}{number}")})).intent
        to_amend = writes if run == "first" else []
        while (report := w.settle(intent)).gates:
            decide(w, report.gates[0], to_amend)
            to_amend = []
        assert report.status == "committed", str(report)
        receipts = {each.step: each for each in report.receipts[1:]}
        for write, receipt in zip(writes, receipts.values(), strict=True):
            if write.text != BAD:
                last[write.path] = receipt.operation_id
                told.append(receipt.replays or receipt.operation_id)
    return told


def check(w, written, plans):
    told = run_agent(w, "first", plans)
    assert run_agent(w, "again", plans) == told
    good = [each for writes in plans for each in writes if each.text != BAD]
    assert written == [{"path": each.path, "text": each.text} | each.amended for each in good]


@pytest.mark.parametrize("seed", range(15))
def test_each_write_is_made_once_and_a_rerun_gets_the_same_receipts(w, written, seed):
    check(w, written, drawn(seed))


@pytest.mark.parametrize("amended", [{}, {"path": "a"}])
def test_a_rerun_finds_a_step_that_was_behind_one_that_failed(w, written, amended):
    check(w, written, [[Write("p", BAD), Write("p", "0", amended=amended)], [Write("p", "0")]])


def test_a_rerun_finds_an_amended_step_behind_one_that_fails_again(w, written):
    check(w, written, [[Write("p", "0")], [Write("p", BAD), Write("p", "1", amended={"path": "a"})]])
