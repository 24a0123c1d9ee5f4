"""The check passes an honest setter or repeatable tool, and names the lie of each that tells one."""

import pytest
from pydantic import BaseModel

import counterfoil as cf
from counterfoil.connectors.conformance import check


class Profiles:
    """A provider, and a setter of plain functions whose contract is true until `lie` says otherwise."""

    def __init__(self, lie=None):
        self.lie, self.history, self.stale_reads = lie, [{"city": "Bergen", "note": None}], 0

    def tool(self, visible_within=0):
        @cf.tool(effect="compensatable", sets=["user"])
        def move(user: str, city: str, note: str | None = None) -> None:
            is_undo = len(self.history) > 1
            if self.lie == "respells":
                city = city.title()
            if self.lie == "None means unchanged":
                note = note or self.history[-1]["note"]
            if self.lie == "never goes back" and is_undo:
                city, note = self.history[-1].values()
            self.history.append({"city": city, "note": note})
            self.stale_reads = 2 * (self.lie == ("slow undo" if is_undo else "slow"))

        @move.current(visible_within=visible_within)
        def address(user: str, city: str, note: str | None) -> dict:
            self.stale_reads -= 1
            stands = self.history[-2 if self.stale_reads >= 0 else -1]
            return (
                {
                    "missing field": {"note": None},
                    "extra field": stands | {"zip": 1},
                    "no dict": "Bergen",
                    "echoes": {"city": city, "note": note},
                    "reads elsewhere": self.history[0],
                }.get(self.lie, stands)
                if self.lie != "raises"
                else {}[user]
            )

        return move

    async def check(self, tool=None, patience=60):
        args = {"user": "ada", "city": "oslo", "note": "by the sea"}
        return await check(tool or self.tool(), args, records=lambda: self.history, patience=patience)


def held(findings):
    assert findings, findings
    return {(each.operation, each.claim) for each in findings if each.verdict == "held"}


@pytest.mark.parametrize("quirk", [None, "slow", "slow undo"])
async def test_honest_setter_passes_and_is_put_back(quirk):
    profiles = Profiles(quirk)
    findings = await profiles.check(profiles.tool(visible_within=600))
    assert held(findings) >= {("move", "current"), ("move.compensation", "restore")}
    assert [each["city"] for each in profiles.history] == ["Bergen", "oslo", "Bergen"]


@pytest.mark.parametrize(
    ("lie", "operation", "claim", "words", "writes"),
    [
        ("raises", "move", "current", "raised KeyError", 0),
        ("missing field", "move", "current", "has no 'city'", 0),
        ("extra field", "move", "current", "'zip', which is no argument", 0),
        ("no dict", "move", "current", "must return a dict of city, note", 0),
        ("echoes", "move", "effect", "before anything was sent", 0),
        ("reads elsewhere", "move", "current", "read what the tool writes", 2),
        ("respells", "move", "current", "do the same in normalize", 2),
        ("slow", "move", "current", "only after visible_within", 2),
        ("slow undo", "move.compensation", "restore", "only after visible_within", 2),
        ("None means unchanged", "move.compensation", "restore", "None too", 2),
        ("never goes back", "move.compensation", "restore", "after the undo it is", 2),
    ],
)
async def test_check_names_a_setters_lie(lie, operation, claim, words, writes):
    profiles = Profiles(lie)
    [failed] = (await profiles.check(patience=60 if "slow" in lie else 0.1)).failed
    assert (failed.operation, failed.claim) == (operation, claim)
    assert words in failed.detail
    assert len(profiles.history) == 1 + writes


async def test_setter_that_respells_as_its_provider_does_passes():
    profiles = Profiles("respells")
    move = profiles.tool()
    move.normalize(lambda city: {"city": city.title()})
    assert held(await profiles.check(move))


async def test_setters_own_hooks_are_given_the_values_before_and_need_not_restore():
    profiles, seen = Profiles(), []
    move = profiles.tool()

    @move.lookup(visible_within=0)
    def moved(city: str, before: dict) -> list:
        return [None] * (before["city"] != city == profiles.history[-1]["city"])

    @move.compensation(residue=None)
    def evict(op: cf.Operation, before: dict) -> None:
        seen.extend([before["city"], op.before["city"]])
        profiles.history.append({"city": "nowhere", "note": None})

    assert ("move", "lookup") in held(await profiles.check(move))
    assert seen == ["Bergen", "oslo"]


class Credit(BaseModel):
    credit_id: str


class Credits:
    """A provider, and a repeatable tool whose effects are found by key, or else by what is new."""

    def __init__(self, lie=None):
        self.lie, self.rows, self.voided = lie, [], []

    async def check(self, by_key):
        @cf.tool(effect="compensatable", identity=["user"], repeatable=True, reference="credit_id")
        def credit(op: cf.Operation, user: str) -> Credit:
            if self.rows and self.lie == "refuses":
                raise cf.Rejected("one is enough")
            if not (self.rows and self.lie == "swallows"):
                self.rows.append((op.key, Credit(credit_id=f"c{len(self.rows)}")))
            if self.lie == "files under the first key":
                self.rows[-1] = (self.rows[0][0], self.rows[-1][1])
            return self.rows[-1][1]

        @credit.compensation(residue=None)
        def void(result: Credit) -> None:
            self.voided.append(result.credit_id)

        def under_key(op):
            keys = [key for key, _ in self.rows]
            if self.lie == "finds later ones too" and op.key in keys:
                return [each for _, each in self.rows[keys.index(op.key) :]]
            return [each for key, each in self.rows if key == op.key]

        def new(before: int) -> tuple[Credit, ...]:
            rows = self.rows[0 if self.lie == "ignores before" else before :]
            return tuple(each for _, each in rows if each.credit_id not in self.voided)

        credit.lookup(visible_within=0)(under_key if by_key else new)
        if not by_key:
            credit.current(lambda: object() if self.lie == "reads no JSON" else len(self.rows))
        return await check(credit, {"user": "ada"}, records=lambda: (self.rows, self.voided), patience=0.1)


@pytest.mark.parametrize("by_key", [True, False])
async def test_honest_repeatable_tool_has_two_effects_and_both_are_undone(by_key):
    credits = Credits()
    assert ("credit", "another") in held(await credits.check(by_key))
    assert credits.voided == ["c1", "c0"]


@pytest.mark.parametrize(
    ("lie", "by_key", "claim", "words"),
    [
        ("swallows", True, "another", "was swallowed"),
        ("refuses", True, "another", "succeed twice"),
        ("files under the first key", True, "another", "wrong about the second effect"),
        ("finds later ones too", True, "another", "wrong about the first: it found 2 effects"),
        ("ignores before", False, "another", "the first effect before the second was sent"),
        ("reads no JSON", False, "current", "can't be kept"),
    ],
)
async def test_check_names_a_repeatable_tools_lie(lie, by_key, claim, words):
    credits = Credits(lie)
    [failed] = (await credits.check(by_key)).failed
    assert (failed.operation, failed.claim) == ("credit", claim)
    assert words in failed.detail
    assert len(credits.voided) == len(credits.rows)


async def test_value_before_is_read_again_for_a_retry():
    counts = [0]

    @cf.tool(effect="irreversible", identity="transaction")
    def add(op):
        counts.append(counts[-1] + (10 if op.attempt == 1 else 1))
        if op.attempt == 1:
            raise cf.NotExecuted("someone else was first", retry_after=0)

    add.current(lambda: counts[-1])
    add.lookup(visible_within=0)(lambda before: [None] * (counts[-1] - before))
    assert held(await check(add, {}, records=lambda: counts))


async def test_precondition_that_returns_false_stops_the_send():
    profiles = Profiles()
    move = profiles.tool()
    move.precondition(lambda user: user != "ada")
    assert "returned False" in (await profiles.check(move)).failed[0].detail
    assert len(profiles.history) == 1
