"""What a crash test found. Programs read these fields as JSON: add to them, and never take away."""

from collections import Counter
from typing import Literal
from xml.etree import ElementTree

from pydantic import Field, computed_field

from counterfoil._spelling import safe
from counterfoil.model.values import Frozen

Verdict = Literal["breach", "error", "not_reached", "needs_person", "pending", "passed", "not_applicable"]

# The worst first: of several runs of one cell, the matrix shows the worst.
MARKS: dict[Verdict, str] = {
    "breach": "BREACH",
    "error": "ERROR",
    "not_reached": "not reached",
    "needs_person": "person",
    "pending": "pending",
    "passed": "ok",
    "not_applicable": "-",
}
STEPS_ACROSS = 7
TIMELINES_SHOWN = 5


class Breach(Frozen):
    invariant: str
    detail: str


class Moment(Frozen):
    seconds: float
    text: str


class Cell(Frozen):
    """One run of the plan. The rehearsal, in which nothing goes wrong, has no step and no boundary."""

    step: str | None
    boundary: str | None
    verdict: Verdict
    reason: str = ""
    status: str | None = None
    """The transaction's, in the end."""
    run: str | None = None
    kills: int = 0
    seconds: float = 0.0
    breaches: list[Breach] = Field(default_factory=list)
    timeline: list[Moment] = Field(default_factory=list)
    repeat: str = ""
    """How to run this cell alone."""

    @property
    def title(self) -> str:
        return f"{self.step} at {self.boundary}" if self.step else "the rehearsal"

    def __str__(self) -> str:
        lines = [f"{MARKS[self.verdict]}: {self.title}" + (f", {self.status}" if self.status else "")]
        lines += [f"  {self.reason}"] if self.reason else []
        lines += [f"  {each.invariant}: {each.detail}" for each in self.breaches]
        lines += [f"  {each.seconds:7.2f} s  {each.text}" for each in self.timeline]
        return _printable([*lines, f"  To repeat it: {self.repeat}"])


class Matrix(Frozen):
    """True if there was no breach and no error, and some boundary was reached."""

    intent: str
    rehearsal: Cell
    cells: list[Cell]
    unchecked: list[str]
    """What the built-in invariants had to take on trust."""
    invariants: list[str]
    """The user's own."""
    seconds: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        reached = any(each.verdict in ("passed", "needs_person", "pending") for each in self.cells)
        return reached and not self.breached and not self._errors

    @property
    def breached(self) -> list[Cell]:
        return [each for each in (self.rehearsal, *self.cells) if each.verdict == "breach"]

    @property
    def _errors(self) -> list[Cell]:
        return [each for each in self.cells if each.verdict == "error"]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        failed = [*self.breached, *self._errors]
        parts = [str(each) for each in failed[:TIMELINES_SHOWN]]
        if more := len(failed[TIMELINES_SHOWN:]):
            parts.append(f"The JSON has the timelines of {more} more.")
        reasons: dict[tuple[Verdict, str], dict[str, None]] = {}
        for cell in self.cells:
            if cell.verdict in ("not_reached", "needs_person", "pending"):
                reasons.setdefault((cell.verdict, cell.reason), {})[cell.step or ""] = None
        notes = [f"{MARKS[verdict]} ({', '.join(steps)}): {why}" for (verdict, why), steps in reasons.items()]
        if self.rehearsal.breaches:
            notes.append("No boundary was tried, since there is a breach with nothing going wrong.")
        notes += [f"unchecked: {each}" for each in self.unchecked]
        return "\n\n".join([*parts, *self._tables(), _printable([*notes, self._summary()])])

    def junit(self) -> str:
        cells = [self.rehearsal, *self.cells]
        skipped = ("not_reached", "not_applicable")
        counts = {
            "tests": len(cells),
            "failures": len(self.breached),
            "errors": len(self._errors),
            "skipped": sum(each.verdict in skipped for each in cells),
        }
        name = _printable([f"crashtest.{self.intent}"])
        root = ElementTree.Element("testsuites")
        attributes = {key: str(count) for key, count in counts.items()}
        suite = ElementTree.SubElement(root, "testsuite", attributes, name=name)
        suite.set("time", f"{self.seconds:.2f}")
        times: Counter[str] = Counter()
        for cell in cells:
            # Readers of JUnit XML merge cases with the same name, and a later pass can hide a failure.
            times[cell.title] += 1
            title = cell.title if times[cell.title] == 1 else f"{cell.title} ({times[cell.title]})"
            case = ElementTree.SubElement(
                suite, "testcase", classname=name, name=title, time=f"{cell.seconds:.2f}"
            )
            said = _printable([cell.breaches[0].detail if cell.breaches else cell.reason])
            if cell.breaches:
                ElementTree.SubElement(case, "failure", message=said).text = str(cell)
            elif cell.verdict == "error":
                ElementTree.SubElement(case, "error", message=said).text = str(cell)
            elif cell.verdict in skipped:
                ElementTree.SubElement(case, "skipped", message=said)
            elif said:
                ElementTree.SubElement(case, "system-out").text = said
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"

    def _tables(self) -> list[str]:
        worst: dict[tuple[str | None, str | None], str] = {}
        for cell in sorted(self.cells, key=lambda each: [*MARKS].index(each.verdict)):
            worst.setdefault((cell.step, cell.boundary), MARKS[cell.verdict])
        steps = [*dict.fromkeys(each.step or "" for each in self.cells)]
        boundaries = [*dict.fromkeys(each.boundary or "" for each in self.cells)]
        tables = []
        for start in range(0, len(steps), STEPS_ACROSS):
            across = steps[start : start + STEPS_ACROSS]
            rows = [["", *across], *([at, *(worst[step, at] for step in across)] for at in boundaries)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            tables.append(_printable(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]))
        return tables

    def _summary(self) -> str:
        runs = [each for each in (self.rehearsal, *self.cells) if each.run]
        failed = {"a breach": self.breached, "an error": self._errors}
        verdict = ", ".join(f"{len(cells)} with {what}" for what, cells in failed.items() if cells)
        verdict = verdict or ("no breach" if self.ok else "nothing reached")
        kills, own = sum(each.kills for each in runs), len(self.invariants)
        return (
            f"{self.intent}: {verdict}. Runs: {len(runs)}. Kills: {kills}. Invariants of your own: {own}. "
            f"Undisturbed, it is {self.rehearsal.status or 'stuck'}. {self.seconds:.0f} s."
        )


def _printable(lines: list[str]) -> str:
    """A provider's text can't start a line of its own, steer a terminal or spoil XML."""
    return "\n".join(map(safe, lines))
