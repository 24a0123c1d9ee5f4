"""Pruning, by command and by the retention setting."""

import asyncio
import json
from datetime import timedelta
from unittest import mock

import pytest

import counterfoil as cf
from counterfoil.client import erasing
from counterfoil.engine.erasing import removing, stages
from counterfoil.model import limits, signing
from counterfoil.views.export import verified
from tests.support.erasing import ANN, dump, rows
from tests.support.world import DAY, HOUR, plan, refused, step, tool, usd

KEY = signing.new_key()


def bill(w, name, tool="charge"):
    return w.client.call(tool, {"ref": name, "memo": ANN}, intent=name)


def pruned(w):
    return len(rows(w, "SELECT 1 FROM counterfoil_stubs"))


def exports_in(folder):
    records = (verified(each.read_bytes(), signing.public_key(KEY)) for each in folder.iterdir())
    return {each["transaction"]["id"]: each for each in records}


def test_it_takes_what_ended_before_the_date_and_has_no_undo_window_open(world):
    w = world(tool("charge"), tool("ship", undo={"within": 30 * DAY}), tool("wire", "irreversible"))
    bill(w, "old"), bill(w, "returnable", "ship")
    w.run(plan("wire", intent="began early"))
    w.advance(DAY)
    date = w.now
    w.advance(HOUR)
    w.approve("began early"), bill(w, "new")

    preview = w.client.preview_prune(before=date)
    done = w.client.prune(before=date, by="dana")

    assert (preview.transactions, preview.undoable, done.transactions, done.undos_ended) == (1, 1, 1, 1)
    assert [each.intent for each in preview.left] == [each.intent for each in done.left] == ["returnable"]
    assert "can be undone until" in done.left[0].reason
    assert [each.intent for each in w.client.list().transactions if each.intent == "old"] == []
    assert (w.report("old").status, w.client.get("old").journal()[0].kind) == ("committed", "pruned")
    w.advance(30 * DAY)
    assert w.client.prune(before=timedelta(days=30, minutes=30), by="dana").transactions == 1
    assert (pruned(w), w.report("new").erased_at) == (2, None)


@pytest.mark.parametrize("before", [None, "", "soon", "2999-01-01", -1, 1.8e9])
def test_a_date_that_is_none_or_far_ahead_is_refused(world, before):
    w = world(tool("charge"))
    bill(w, "it")
    for ask in (w.client.preview_prune, lambda before: w.client.prune(before=before, by="dana")):
        with refused("invalid_args"):
            ask(before=before)
    assert not pruned(w)


@pytest.mark.parametrize("tools", [["charge"], ["charge", "book", "mail"]])
def test_a_stub_takes_at_most_a_tenth_of_the_room(world, tools):
    w = world(tool("charge", amount=usd), tool("book"), tool("mail", "irreversible"))

    def size():
        w.client.find("indexed by now"), w.advance(limits.REQUEST_SECONDS)
        # By the sweep that follows, which also removes what is kept of each request.
        w.client.stats(), w.advance(HOUR), rows(w, "VACUUM")
        return rows(w, "PRAGMA page_count")[0][0]

    empty = size()
    for number in range(300 // len(tools)):
        written = plan(*(step(each, f"INV-{number}", memo=ANN) for each in tools), intent=f"order-{number}")
        if w.run(written).gates:
            w.approve(written["intent"])
    whole = size() - empty
    w.client.prune(before=0, by="dana")
    assert size() - empty <= whole / 10


def test_each_days_postings_and_each_decider_stay(world):
    w = world(tool("wire", amount=usd, undo={"residue": "a fee"}))
    for number in range(3):
        w.run(plan(step("wire", f"{number}", cents=150), intent=f"{number}"))
        w.approve(f"{number}", by=f"person {number}")
        w.advance(DAY)
    w.client.undo("0", by="omar").result()
    queries = (
        "SELECT date(posted_at), tool, account, currency, sum(amount) AS total FROM counterfoil_v1_postings "
        "GROUP BY 1, 2, 3, 4 HAVING total <> 0",
        "SELECT transaction_id, kind, choice, decided_by, decided_at FROM counterfoil_v1_decisions "
        "WHERE kind <> 'erasure' ORDER BY 1, 2",
        "SELECT id, transaction_id, agent, tool, kind, parent_id, state, amount, currency, key, "
        "provider_reference, approved_by, requested_at, confirmed_at "
        "FROM counterfoil_v1_operations ORDER BY 1",
    )
    before = [rows(w, each) for each in queries]
    assert [*map(len, before)] == [8, 4, 4]
    assert w.client.prune(before=0, by="dana").transactions == 3
    assert [rows(w, each) for each in queries] == before


def test_no_time_in_a_view_moves_to_another_millisecond(world):
    """A stub's times are whole microseconds. SQLite rounds up to a millisecond from 484.375 of them."""
    w = world(tool("charge"))
    for milliseconds in range(20):
        at = int(w.now.timestamp()) + milliseconds / 1e3 + 484.44e-6
        with mock.patch.object(w._cluster.ledger.database, "_clock", return_value=at):
            bill(w, f"{milliseconds}")
        w.advance(1)
    queries = (
        "SELECT id, requested_at, confirmed_at FROM counterfoil_v1_operations ORDER BY 1",
        "SELECT id, created_at, ended_at FROM counterfoil_v1_transactions ORDER BY 1",
    )
    before = [rows(w, each) for each in queries]
    assert w.client.prune(before=0, by="dana").transactions == 20
    assert [rows(w, each) for each in queries] == before


def test_old_unmatched_evidence_goes_too(world):
    w = world(tool("charge"))
    w.client.evidence(reference="old", outcome="executed", result={"to": ANN})
    w.advance(2 * DAY)
    w.client.evidence(reference="new", outcome="executed")
    assert w.client.prune(before="1d", by="dana").evidence == 1
    assert [each.reference for each in w.client.unmatched().evidence] == ["new"]


def test_a_reference_that_was_kept_can_be_erased_later(world):
    w = world(tool("charge"))
    bill(w, "it")
    w.client.prune(before=0, by="dana")
    assert w.client.erase("charge-1", by="dana").transactions == 1
    assert w.report().receipts[0].provider_reference.startswith("sha256:")
    assert w.client.evidence(reference="charge-1", outcome="executed").matched
    assert (w.client.inbox().cases, bill(w, "it").replayed) == ([], True)


def test_a_stub_hides_no_reference_from_a_later_erasure(world):
    @cf.tool(effect="read_only")
    async def who(number: int) -> dict:
        return {"id": ANN}

    @cf.tool(effect="idempotent", identity=["number"], dedupes_for=DAY, residue=None)
    async def enrol(number: int) -> dict:
        return {"id": ANN}

    w, calls = world(who, enrol), {"read": "who", "first": "enrol", "replay": "enrol"}
    for intent, name in calls.items():
        assert w.client.call(name, {"number": 1}, intent=intent).provider_reference == ANN
    w.client.prune(before=0, by="dana"), w.client.erase(ANN, by="dana")
    assert [ANN in w.report(intent).model_dump_json() for intent in calls] == [False] * 3


def test_it_first_writes_signed_exports_even_of_a_run_that_was_superseded(world, tmp_path):
    w = world(tool("charge"))
    bill(w, "it")
    first = w.client.undo("it", by="dana").result()
    second = w.client.submit(
        plan(step("charge", "it")) | {"steps": [step("charge", "it", id="call", memo=ANN)]}, again=True
    ).result()
    assert w.client.prune(before=0, by="dana", export_to=tmp_path, signing_key=KEY).transactions == 2
    found = exports_in(tmp_path)
    assert [found[each.id]["receipts"][0]["args"]["memo"] for each in (first, second)] == [ANN, ANN]
    assert ANN not in dump(w)


def test_nothing_is_pruned_that_is_not_whole_in_an_export(world, tmp_path, monkeypatch):
    w = world(tool("charge"))
    key, export_all = bill(w, "it").key, erasing.Erasing._export_all
    (tmp_path / "file").touch()
    with refused("invalid_args", "signed"):
        w.client.prune(before=0, by="dana", export_to=tmp_path)
    with refused("invalid_args", "can't be written to"):
        w.client.prune(before=0, by="dana", export_to=tmp_path / "file", signing_key=KEY)

    async def then_a_webhook(self, *args):
        about = await export_all(self, *args)
        await erasing.asyncio.sleep(1)
        await self.evidence(key, outcome="executed")
        return about

    monkeypatch.setattr(erasing.Erasing, "_export_all", then_a_webhook)
    done = w.client.prune(before=0, by="dana", export_to=tmp_path / "out", signing_key=KEY)
    assert ("changed since" in done.left[0].reason, pruned(w)) == (True, 0)


def test_a_refused_prune_writes_no_export(world, tmp_path):
    approvers = [cf.Approver(name="dana", keys=[signing.public_key(KEY)])]
    w = world(tool("charge"), policy=cf.Policy(approvers=approvers))
    bill(w, "it")
    for by, key in (("sam", KEY), ("dana", signing.new_key())):
        with refused("not_allowed"):
            w.client.prune(before=0, by=by, export_to=tmp_path, signing_key=key)
    assert [*tmp_path.iterdir()] == []
    assert w.client.prune(before=0, by="dana", export_to=tmp_path, signing_key=KEY).signed


def test_a_signature_that_nothing_checked_is_not_shown_as_one(world):
    assert not world(tool("charge")).client.prune(before=0, by="dana", signing_key=KEY).signed


def test_the_retention_setting_prunes_and_exports_with_nobody_asking(world, tmp_path):
    retention = cf.Retention(keep=timedelta(days=7), export_to=tmp_path / "out", signing_key=KEY)
    w = world(tool("charge"), tool("ship", undo={"within": 30 * DAY}), policy=cf.Policy(retention=retention))
    (tmp_path / "out").touch()
    bill(w, "it"), bill(w, "returnable", "ship")
    w.advance(7 * DAY - HOUR)
    assert (pruned(w), w.client.erasures().erasures) == (0, [])
    w.advance(3 * HOUR)
    assert (pruned(w), "Nothing can be exported" in w.client.erasures().erasures[0].problem) == (0, True)
    (tmp_path / "out").unlink()
    w.advance(DAY)
    (run,) = w.client.erasures().erasures
    assert (pruned(w), run.by, run.status) == (1, None, "completed")
    assert ANN in json.dumps(exports_in(tmp_path / "out")[w.report().id])
    assert KEY not in repr(retention) + dump(w)


def test_retention_prunes_only_what_it_exported_though_another_prune_moves_its_page(
    world, tmp_path, monkeypatch
):
    async def slowly(*args, export=stages._export):
        exported = await export(*args)
        await asyncio.sleep(5)
        return exported

    w = world(tool("charge"))
    acme, bolt = (w.client.acting_as("bot", tenant) for tenant in ("acme", "bolt"))
    for client in (acme, bolt):
        for number in range(removing.TRANSACTIONS_AT_ONCE):
            client.call("charge", {"ref": str(number)}, intent=str(number))
        w.advance(10)
    theirs = {each.id for each in bolt.list(limit=100).transactions}
    monkeypatch.setattr(stages, "_export", slowly)
    w.advance(8 * DAY)
    w.replace_worker(policy=cf.Policy(retention=cf.Retention(keep="7d", export_to=tmp_path, signing_key=KEY)))
    assert acme.prune(before=0, by="dana").transactions == len(theirs)
    w.advance(60)
    assert pruned(w) == 2 * len(theirs) and theirs <= {*exports_in(tmp_path)}


@pytest.mark.parametrize(
    "wrong",
    [
        {"keep": "0d"},
        {"keep": 400},
        {"keep": "400"},
        {"keep": "18M"},
        {"keep": "a year"},
        {"export_to": "x", "keep": "1d"},
        {"erase_share": 20},
        {"keep": "1d", "export_to": "x", "signing_key": signing.public_key(KEY)},
    ],
)
def test_a_wrong_retention_setting_stops_the_worker(wrong):
    with pytest.raises(cf.SetupError, match="Retention"):
        cf.Retention(**wrong)
