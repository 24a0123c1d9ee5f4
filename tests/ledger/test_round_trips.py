"""What a step costs the ledger, and that sending statements together loses none of their errors."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import registry
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.pipeline import Pipeline
from counterfoil.ledger.unit import Statement, Unit
from tests.ledger.bank import engine_on, finish, records, submit


@pytest.fixture
def postgres(postgres_url):
    with closing(Ledger.open(postgres_url)) as ledger:
        yield ledger


def spy(monkeypatch, owner, name):
    seen, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, given: (seen.append(self), real(self, given))[1])
    return seen


async def test_a_step_that_succeeds_takes_two_commits(engine, book, monkeypatch):
    admitted = await ask(engine, submit("a"))
    units = spy(monkeypatch, Unit, "carry_out")
    await finish(engine, admitted["next"])
    assert ([each.writes for each in units], len(records(book, "pay"))) == ([True, True], 1)


async def test_a_step_that_succeeds_takes_five_round_trips_to_postgresql(postgres, book, monkeypatch):
    admitted = await ask(engine := engine_on(postgres, book), submit("a"))
    exchanges = spy(monkeypatch, Pipeline, "exchange")
    assert (await finish(engine, admitted["next"]))["status"] == "committed"
    assert len(exchanges) == 5


@pytest.mark.parametrize("broken", ["SELECT 1 / 0", "SELECT * FROM nowhere"], ids=["running", "preparing"])
async def test_an_error_that_nobody_waited_for_still_stops_the_commit(postgres, broken):
    def work(unit):
        registry.set_paused(unit, "pay", "dana")
        unit.later(Statement(text(broken)))
        registry.set_setting(unit, "name", "lost")

    for _ in range(2):
        with pytest.raises(psycopg.Error, match=r"division by zero|nowhere"):
            await postgres.write(work)
    assert await postgres.read(lambda unit: (registry.paused(unit), registry.setting(unit, "name"))) == (
        {},
        None,
    )
    await postgres.write(lambda unit: registry.set_setting(unit, "name", "kept"))
    assert await postgres.read(lambda unit: registry.setting(unit, "name")) == "kept"


async def test_more_than_the_socket_holds_travels_both_ways_at_once(postgres):
    echo, large = Statement(text("SELECT CAST(:value AS text)")), "é'\\" * 100_000

    def work(unit):
        answers = [unit.later(echo, value=f"{number}{large}") for number in range(60)]
        return [each() == [(f"{number}{large}",)] for number, each in enumerate(answers)]

    assert await postgres.read(work) == [True] * 60


async def test_text_with_a_nul_is_refused_and_not_cut_short(postgres):
    with pytest.raises(psycopg.DataError):
        await postgres.write(lambda unit: registry.set_setting(unit, "name", "before\0after"))
    assert await postgres.read(lambda unit: registry.setting(unit, "name")) is None


async def test_a_connection_that_is_cut_inside_a_unit_runs_it_again(postgres, postgres_url):
    pids = []

    def work(unit):
        pids.append(unit.value(Statement(text("SELECT pg_backend_pid()"))))
        registry.set_setting(unit, f"try {len(pids)}", "stored")
        if len(pids) == 1:
            with psycopg.connect(postgres_url) as other:
                other.execute("SELECT pg_terminate_backend(%s, 10000)", pids)

    await postgres.write(work)
    assert await postgres.read(lambda unit: [registry.setting(unit, f"try {n}") for n in (1, 2)]) == [
        None,
        "stored",
    ]
