"""What a removal is made of."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

Patches = dict[Callable[..., Any], Callable[..., Any]]
"""Each function of the library that is taken out, and what stands in its place."""


def calling_with(
    function: Callable[..., Any], module: object, name: str, instead: object
) -> Callable[..., Any]:
    """The function, with a name in a module replaced for just as long as it runs."""

    def patched(*args: Any) -> Any:
        with patch.object(module, name, instead):
            return function(*args)

    return patched
