"""What a user adds to a crash test: invariants, and a hook that prepares each run."""

import asyncio
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from counterfoil.model.errors import SetupError
from counterfoil.model.reports import Report
from counterfoil.model.values import Message, clean
from counterfoil.testing.crash.results import Breach

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

FILE = "invariants.py"
_MARK = "_counterfoil_crashtest"


@dataclass(frozen=True)
class Run:
    """One run of the plan, once it has come to rest."""

    id: str
    """What `$run` stood for: twelve digits."""
    plan: Message
    report: Report


def invariant(function: F) -> F:
    """Register `(run) -> None`, which reads the provider's own records and asserts what must hold."""
    setattr(function, _MARK, "invariant")
    return function


def before_run(function: F) -> F:
    """Register `(plan, run_id) -> plan | None`, which prepares the providers, and may change the plan."""
    setattr(function, _MARK, "setup")
    return function


def load(path: Path) -> list[Function]:
    if not path.is_file():
        raise SetupError(f"There is no file {path}. Name the one that has your invariants.")
    before = [*sys.path]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise SetupError(f"{path} can't be loaded: {described(error)}") from None
    finally:
        sys.path[:] = before
    found: list[Function] = [
        each for each in names.values() if inspect.getattr_static(each, _MARK, None) is not None
    ]
    if not found:
        raise SetupError(f"{path} registers nothing. Decorate each check with @cf.testing.invariant.")
    return found


class Checks:
    def __init__(self, functions: Sequence[Function]) -> None:
        self.setups = [each for each in functions if getattr(each, _MARK, None) == "setup"]
        self.invariants = [each for each in functions if each not in self.setups]

    async def prepare(self, plan: Message, run: str) -> Any:
        for setup in self.setups:
            try:
                plan = await _call(setup, plan, run) or plan
            except (KeyboardInterrupt, asyncio.CancelledError):
                raise
            except BaseException as error:  # `pytest.fail` and `sys.exit` must cost only this run.
                raise SetupError(f"{_name(setup)} couldn't prepare a run: {described(error)}") from None
        return plan

    async def breaches(self, run: Run) -> list[Breach]:
        """One that can't be checked is breached too: it must never pass unseen."""
        found = []
        for check in self.invariants:
            try:
                if await _call(check, run) is False:
                    found.append(Breach(invariant=_name(check), detail="It returned False."))
            except (KeyboardInterrupt, asyncio.CancelledError):
                raise
            except BaseException as error:  # `pytest.fail` raises no Exception.
                found.append(Breach(invariant=_name(check), detail=described(error)))
        return found


async def _call(function: Function, *args: Any) -> Any:
    # On a thread, so that a slow provider doesn't hold up the runs beside it.
    value = await asyncio.to_thread(function, *args)
    if inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise TypeError("it has a `yield`, so its body never ran. Use `assert`")
    return await value if inspect.isawaitable(value) else value


def _name(function: Function) -> str:
    return str(getattr(function, "__name__", function))


def described(error: BaseException) -> str:
    if isinstance(error, AssertionError):
        return clean(str(error) or f"{traceback.extract_tb(error.__traceback__)[-1].line} failed")
    return clean(f"{type(error).__name__}: {error}")
