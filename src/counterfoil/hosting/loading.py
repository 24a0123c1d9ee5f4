"""Finding the user's `cf.Runtime`."""

from __future__ import annotations

import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from counterfoil.hosting.runtime import Runtime

DEFAULT = "worker.py"
T = TypeVar("T")


def load_runtime(target: str = DEFAULT) -> Runtime:
    from counterfoil.hosting.runtime import Runtime

    return load(target, Runtime, "cf.Runtime", "tools=[...]", "start a project with `counterfoil init`")


def split(target: str) -> tuple[str, str | None]:
    """`FILE[:NAME]`. A file's own name may have a colon."""
    file, colon, name = target.rpartition(":")
    return (file, name) if colon and name.isidentifier() else (target, None)


def load(target: str, kind: type[T], called: str, arguments: str, otherwise: str) -> T:
    """Import `FILE[:NAME]`, with its folder on the path as `python FILE` has it. Raises SetupError."""
    from counterfoil.hosting.runtime import being_loaded
    from counterfoil.model.errors import SetupError

    file, given = split(target)
    name = given or kind.__name__.lower()
    path = Path(file).resolve()
    if not path.is_file():
        raise SetupError(
            f"There is no file {file}. Name the one that makes your {called}, as FILE or FILE:NAME, "
            f"or {otherwise}."
        )
    sys.path.insert(0, str(path.parent))
    # Under its own name if that is free, so that a module which imports it gets these same tools.
    module_name = path.stem if path.stem not in sys.modules else f"_counterfoil_{path.stem}"
    loader = SourceFileLoader(module_name, str(path))
    spec = spec_from_loader(module_name, loader)
    assert spec
    module = sys.modules[module_name] = module_from_spec(spec)
    loading = being_loaded.set(file)
    try:
        loader.exec_module(module)
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(
            f"{file} can't be loaded: {type(error).__name__}: {error}{_place(error, path.parent)}. "
            f"`python {file}` shows the traceback."
        ) from None
    finally:
        being_loaded.reset(loading)
    found = getattr(module, name, None)
    if not isinstance(found, kind):
        others = [each for each, value in vars(module).items() if isinstance(value, kind)]
        remedy = f"Try {file}:{others[0]}." if others else f"Add `{name} = {called}({arguments})`."
        raise SetupError(f"{file} has no {called} named {name!r}. {remedy}")
    return found


def _place(error: Exception, folder: Path) -> str:
    """The last line of the user's own code that the error passed through."""
    from traceback import extract_tb

    for frame in reversed(extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_relative_to(folder) and "site-packages" not in path.parts:
            return f" ({path.relative_to(folder)}, line {frame.lineno})"
    return ""
