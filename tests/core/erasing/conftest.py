import pytest

from tests.core.shapes.conftest import desk  # noqa: F401
from tests.support.erasing import ANN


@pytest.fixture(params=["erase", "prune"])
def forget(request):
    """Erases a text from a harness's ledger, or prunes all that has ended."""

    def run(w, text=ANN):
        if request.param == "erase":
            return w.client.erase(text, by="dana")
        return w.client.prune(before=0, by="dana")

    return run
