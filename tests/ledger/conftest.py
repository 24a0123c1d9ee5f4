import time
from contextlib import ExitStack, closing

import pytest

from counterfoil.ledger.ledger import Ledger
from tests.ledger.bank import engine_on


def url_for(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'ledger.db'}"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return url_for(request, tmp_path)


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def ledger(request, tmp_path):
    in_memory = request.param == "memory"
    opened = Ledger.in_memory(time.time) if in_memory else Ledger.open(url_for(request, tmp_path))
    yield opened
    opened.close()


@pytest.fixture
def book(tmp_path):
    return tmp_path / "provider.jsonl"


@pytest.fixture
def engine(ledger, book):
    return engine_on(ledger, book)


@pytest.fixture
def worker(book):
    """Gives an engine with connections of its own to a ledger's URL."""
    with ExitStack() as stack:
        yield lambda url: engine_on(stack.enter_context(closing(Ledger.open(url))), book)
