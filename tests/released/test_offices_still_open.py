"""All that a release since 0.2.0 can store opens whole and carries on, and its histories replay."""

import pytest

import counterfoil as cf
from counterfoil import codec
from counterfoil.engine.recall_driver import RecallDriver
from counterfoil.model import incident_records, keyring
from counterfoil.model.protocol.names import RECALL, REQUEST, TRANSACTION
from tests.released import readings
from tests.released.carrying_on import CarryingOn
from tests.released.folders import OFFICES, stored
from tests.released.histories import in_words, replay_failures, workflow_type
from tests.released.ledgers import engine_for, restore
from tests.released.office import LEDGER_KEY, SECRET, Office
from tests.released.office_ledger import FORGOTTEN, UNLISTED

# With no office there is nothing to collect. Pytest would count each test as skipped.
__test__ = bool(OFFICES)
pytestmark = pytest.mark.parametrize("folder", OFFICES, ids=lambda folder: folder.parent.name)

# What a history has in it if it took each path.
PATHS = {
    TRANSACTION: [
        *(f'"verb":"{each}"' for each in ("call", "call.2", "undo_call", "hand_over", "commit.2", "abort")),
        *(f"signalName: {each}" for each in ("amend", "send_back")),
        *("A caller waits", '"no_place":true', '"misdirected":true', '"retry_in"', "task-bytes"),
    ],
    REQUEST: ["Wait for another transaction"],
    RECALL: [
        *("name: repay", "name: find_repayment", "Wait for an operation", '"code":"not_found"'),
        *("TIMER_FIRED", "TIMER_CANCELED", "CONTINUED_AS_NEW", "EXECUTION_CANCEL_REQUESTED"),
    ],
}


@pytest.fixture(autouse=True)
def ledger_key(monkeypatch):
    monkeypatch.setenv(keyring.VARIABLE, LEDGER_KEY)


async def test_every_history_replays(folder):
    assert await replay_failures(stored(folder, "histories").values(), codec.converter()) == {}


async def test_the_histories_take_every_path(folder):
    histories, converter = stored(folder, "histories").values(), codec.converter()
    for kind, marks in PATHS.items():
        texts = [await in_words(each, converter) for each in histories if workflow_type(each) == kind]
        assert [mark for mark in marks if not any(mark in text for text in texts)] == [], kind


async def test_replay_notices_a_change_to_a_recalls_workflow(folder, monkeypatch):
    run = RecallDriver.run

    async def after_a_pause(self):
        await self._host.sleep(1, "new")
        return await run(self)

    monkeypatch.setattr(RecallDriver, "run", after_a_pause)
    recalls = [each for each in stored(folder, "histories").values() if workflow_type(each) == RECALL]
    assert len(await replay_failures(recalls, codec.converter())) == len(recalls) > 0


def test_the_ledger_has_no_secret_in_clear_and_nothing_that_was_erased(folder):
    file = (folder / "ledger.sqlite").read_bytes()
    assert [each for each in (SECRET, FORGOTTEN, LEDGER_KEY) if each.encode() in file] == []


def hurry_the_recall(ledger, monkeypatch):
    """By now it would look again once a minute, or not at all if this clock is behind the recorder's."""
    monkeypatch.setattr(incident_records, "SLOWEST_LOOK", 1.0)
    with (engine := engine_for(ledger)).begin() as connection:
        connection.exec_driver_sql(
            "UPDATE counterfoil_recall_items SET look_at = 0 WHERE look_at IS NOT NULL"
        )
    engine.dispose()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_the_ledger_opens_whole_and_all_that_it_holds_carries_on(
    folder, database, deployment, request, monkeypatch
):
    restore(folder, database, deployment, request, monkeypatch)
    hurry_the_recall(deployment.ledger, monkeypatch)
    office, reports = Office(stored(folder, "sent")), stored(folder, "reports")
    were = {intent: cf.Report.model_validate(each) for intent, each in reports.items()}
    sent_before = len(office.sent)
    client = await deployment.serve(office.runtime())
    try:
        assert [*readings.losses(await readings.reports(client, UNLISTED), reports)] == []
        assert [*readings.losses(await readings.overviews(client), stored(folder, "overviews"))] == []
        for view, rows in stored(folder, "views").items():
            # SQLite's times are to the millisecond.
            expected = [pytest.approx(each, abs=0.002) for each in rows]
            assert readings.view_rows(deployment.ledger, view, rows[0]) == expected
        await CarryingOn(client, office, were, sent_before, deployment.queue).check_all()
    finally:
        # While its database is still there.
        await deployment.stop()
