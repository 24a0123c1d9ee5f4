"""`counterfoil reach`, with no server and no ledger."""

import sys

import pytest

WORKER = """
from datetime import timedelta
import counterfoil as cf

print("loading")

@cf.tool(effect="idempotent", identity=["n"], dedupes_for=60, residue=None, amount=lambda a: (a.n, "USD"))
async def pay(op, n: int): ...

def daily(limit, **more):
    return cf.Budget(name="day", limit=limit, currency="USD", per=["agent"], window=timedelta(1), **more)

runtime = cf.Runtime([pay], policy=cf.Policy(budgets=[daily(5000)]))
one_tenant = cf.Runtime([pay], policy=cf.Policy(budgets=[daily(10, tenants=["acme"])]))
"""


@pytest.fixture
def reach(local, tmp_path, monkeypatch):
    (tmp_path / "limits_worker.py").write_text(WORKER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return lambda *argv, name="runtime": local("reach", f"limits_worker.py:{name}", *argv)


@pytest.mark.parametrize("most", ["5000 USD", "5,000 USD", "5000usd", "USD 5000", " usd5,000.00 "])
def test_a_bound_within_max_passes_and_leaves_nothing_behind(reach, tmp_path, most):
    ran = reach("--max", most, "--json")
    assert ran.code == 0
    assert [(each["agent"], each["currency"], each["per_day"]) for each in ran.json] == [("*", "USD", "5000")]
    assert {each.name for each in tmp_path.iterdir()} <= {"limits_worker.py", "__pycache__"}


@pytest.mark.parametrize(
    ("most", "name", "said"),
    [
        ("4999.99 USD", "runtime", "can move 5,000 a day in USD, which is over 4,999.99"),
        ("9000 EUR", "runtime", "in USD, for which no --max was given"),
        ("9000 USD", "one_tenant", "has no bound in USD"),
    ],
)
def test_max_fails_and_says_which_row_and_why(reach, most, name, said):
    ran = reach("--max", most, name=name)
    assert ran.code == 1 and said in ran.err
    assert reach(name=name).code == 0


def test_tenant_limits_it_to_that_tenants_policy(reach):
    ran = reach("--max", "10 USD", "--tenant", "acme", name="one_tenant")
    assert ran.code == 0 and "10 USD" in ran.out


@pytest.mark.parametrize("most", ["5000", "$5000", "5.000 EUR", "5,00 EUR", "5k USD", "USD -5", "", "2 USD"])
def test_a_max_that_is_ambiguous_is_refused(reach, most):
    ran = reach("--max", "1 USD", "--max", most, "--json")
    assert (ran.code, ran.json["refusal"]["field"]) == (2, "max")
