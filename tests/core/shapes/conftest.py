from contextlib import ExitStack

import pytest

from tests.support.backend import Desk


@pytest.fixture
def desk():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Desk(*args, **options))
