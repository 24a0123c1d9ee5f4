"""The check passes an honest tool, and names the lie of each tool that tells one."""

import asyncio

import pytest
from pydantic import BaseModel

import counterfoil as cf
from counterfoil.connectors.conformance import check
from counterfoil.connectors.http import Api
from counterfoil.connectors.stripe import Stripe


class Seat(BaseModel):
    id: str


class Venue:
    """A provider, and a tool whose contract is true until `lie` says otherwise."""

    def __init__(self, lie=None):
        self.lie, self.seats, self.releases, self.sends, self.lookups = lie, [], [], 0, 0

    def records(self):
        return self.seats, self.releases

    def tool(self, visible_within=0, **contract):
        @cf.tool(effect="compensatable", identity=["guest"], **{"dedupes_for": 60, **contract})
        async def book(op: cf.Operation, guest: str) -> Seat:
            self.sends += 1
            known = [seat for key, seat in self.seats if key == op.key]
            if self.lie == "hangs":
                await asyncio.Event().wait()
            if self.lie == "always busy" or (self.lie == "busy once" and self.sends == 1):
                raise cf.NotExecuted(retry_after=0)
            if known and self.lie == "refuses a repeat":
                raise cf.Rejected("already booked")
            if not known or self.lie in ("ignores the key", "hides the second effect"):
                self.seats.append((op.key, f"{guest}-{len(self.seats)}"))
            if self.lie == "books twice" and not known:
                self.seats.append((op.key, "another"))
            if self.lie == "pending":
                raise cf.Pending()
            if self.lie == "bad result":
                return {"seat": 1}
            if self.lie == "new id each time" and known:
                return Seat(id="fresh")
            mine = [seat for key, seat in self.seats if key == op.key]
            return Seat(id=mine[-1 if self.lie == "ignores the key" else 0])

        @book.lookup(visible_within=visible_within)
        def find(op):
            self.lookups += 1
            found = [Seat(id=s) for key, s in self.seats if key == op.key or self.lie == "finds any key"]
            if self.lie == "never finds" or (self.lie in ("slow", "pending") and self.lookups < 4):
                return []
            if self.lie == "finds before":
                return found or [Seat(id="someone else's")]
            if self.lie == "needs the result":
                return [op.result] if op.result else []
            if self.lie == "finds another":
                return [Seat(id="other") for _ in found]
            return (found or None) if self.lie == "returns None" else found

        @book.compensation(residue=None, dedupes_for=60)
        def release(op):
            if self.lie == "undo fails on repeat" and self.releases:
                raise cf.Rejected("no such seat")
            repeats = op.undoes.reference in self.releases
            if self.lie != "undo does nothing" and (not repeats or self.lie == "undoes twice"):
                self.releases.append(op.undoes.reference)

        return book


async def failures(venue, patience=60, **contract):
    findings = await check(venue.tool(**contract), {"guest": "ada"}, records=venue.records, patience=patience)
    assert bool(findings) == (not findings.failed)
    return {(finding.operation, finding.claim): finding.detail for finding in findings.failed}


@pytest.mark.parametrize("quirk", [None, "busy once", "slow", "pending"])
async def test_honest_tool_passes_and_is_undone(quirk):
    venue = Venue(quirk)
    assert await failures(venue, visible_within=600) == {}
    assert ([seat for _, seat in venue.seats], venue.releases) == (["ada-0"], ["ada-0"])


@pytest.mark.parametrize(
    ("lie", "operation", "claim", "words"),
    [
        ("ignores the key", "book", "repeat", "changed the records"),
        ("hides the second effect", "book", "repeat", "changed the records"),
        ("refuses a repeat", "book", "repeat", "already booked"),
        ("new id each time", "book", "repeat", "'ada-0' and then 'fresh'"),
        ("books twice", "book", "lookup", "2 effects"),
        ("never finds", "book", "lookup", "still empty after visible_within"),
        ("slow", "book", "lookup", "still empty after visible_within"),
        ("needs the result", "book", "lookup", "still empty"),
        ("finds before", "book", "lookup", "Match on op.key"),
        ("finds any key", "book", "lookup", "under a new key"),
        ("finds another", "book", "lookup", "it found 'other'"),
        ("returns None", "book", "lookup", "returns a list"),
        ("bad result", "book", "result", "return type"),
        ("always busy", "book", "effect", "NotExecuted"),
        ("undoes twice", "book.compensation", "repeat", "changed the records"),
        ("undo fails on repeat", "book.compensation", "repeat", "no such seat"),
        ("undo does nothing", "book.compensation", "effect", "stayed the same"),
    ],
)
async def test_check_names_the_lie(lie, operation, claim, words):
    failed = await failures(Venue(lie), patience=0.1)
    assert list(failed) == [(operation, claim)]
    assert words in failed[operation, claim]


async def test_lookup_that_promises_nothing_must_still_find_the_effect():
    failed = await failures(Venue("never finds"), patience=0.1, visible_within=cf.FOREVER)
    assert "raise patience=" in failed["book", "lookup"]


async def test_check_holds_a_tool_to_its_timeout():
    assert "TimeoutError" in (await failures(Venue("hangs"), timeout=0.05))["book", "effect"]


async def test_tool_that_claims_no_deduplication_is_sent_once():
    venue = Venue("ignores the key")
    findings = await check(venue.tool(dedupes_for=None), {"guest": "ada"}, records=venue.records)
    assert findings and venue.sends == 1
    assert "not_claimed  book repeat" in str(findings)


async def test_records_that_cannot_see_the_effect_fail_the_check():
    findings = await check(Venue("ignores the key").tool(), {"guest": "ada"}, records=list, patience=0)
    assert (findings.failed[0].operation, findings.failed[0].claim) == ("book", "effect")


async def test_repeat_after_catches_a_key_that_is_forgotten_early():
    keys, effects = set(), []

    @cf.tool(effect="idempotent", identity="transaction", dedupes_for=3600, residue=None)
    async def ping(op):
        if op.key not in keys:
            effects.append(op.key)
            keys.add(op.key)
            asyncio.get_running_loop().call_later(0.2, keys.clear)

    findings = await check(ping, {}, records=lambda: effects, repeat_after=0.3)
    assert [finding.claim for finding in findings.failed] == ["repeat"]


@pytest.mark.parametrize("writes", [False, True])
async def test_read_only_tool_must_leave_the_records_alone(writes):
    rows = []

    @cf.tool(effect="read_only")
    def read(op):
        op.deps.extend([1] * writes)

    assert bool(await check(read, {}, records=lambda: rows, deps=rows)) is not writes


async def test_check_normalizes_and_asks_the_precondition_first():
    venue = Venue()
    book = venue.tool()
    book.normalize(lambda op: {"guest": op.args.guest.lower()})

    @book.precondition
    def known(op):
        raise cf.Rejected(f"{op.args.guest} is unknown")

    findings = await check(book, {"guest": "ADA"}, records=venue.records)
    assert "ada is unknown" in findings.failed[0].detail
    assert venue.sends == 0


async def test_check_catches_a_real_server_that_ignores_the_key(http_rig):
    api = Api(http_rig.env["REST_URL"], auth=(http_rig.env["REST_TOKEN"], ""))

    @api.tool("POST /v1/customers", effect="idempotent", identity=["email"], dedupes_for=3600, residue=None)
    def enrol(op, email: str):
        return {"email": email}

    findings = await check(enrol, http_rig.values, records=http_rig.records)
    assert [finding.claim for finding in findings.failed] == ["repeat"]
    assert len(http_rig.records()) == 2


async def test_check_catches_bare_localstripe_charging_and_refunding_twice(stripe_rig):
    stripe_rig.provider.honours_keys = False
    charge = Stripe(stripe_rig.env["STRIPE_API_KEY"], base_url=stripe_rig.proxy.url).charge()
    findings = await check(charge, stripe_rig.plan["steps"][0]["args"], records=stripe_rig.records)
    assert [(f.operation, f.claim) for f in findings.failed] == [
        ("charge", "repeat"),
        ("charge.compensation", "repeat"),
    ]
