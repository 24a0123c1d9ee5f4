from tests.core.shapes.conftest import desk  # noqa: F401
