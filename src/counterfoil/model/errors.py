"""What a tool raises to say what happened, and what Counterfoil raises to say no."""

import re
import sys
from datetime import timedelta
from functools import cache
from typing import Any

from counterfoil.model.values import Frozen


class Rejected(Exception):
    """The provider refused for good, and nothing happened."""

    def __init__(self, reason: str = "rejected") -> None:
        super().__init__(reason)
        self.reason = reason


class NotExecuted(Exception):
    """This attempt provably did nothing, and may be tried again."""

    def __init__(self, reason: str = "not executed", retry_after: float | timedelta | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.retry_after = retry_after


class Pending(Exception):
    """The provider has the request and hasn't decided. It is never sent again."""

    def __init__(self, reference: str | None = None, expect_within: float | timedelta | None = None) -> None:
        super().__init__("the provider has not decided")
        self.reference = reference
        self.expect_within = expect_within


class PartlyExecuted(Exception):
    """Some of it happened. The step fails and is compensated."""

    def __init__(self, reason: str = "partly executed", result: Any = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.result = result


class InDoubt(Exception):
    """An error of ours that doesn't say whether the request took effect."""


# By name, since most HTTP clients and providers' SDKs derive theirs from none of Python's.
_LOST_ANSWER = re.compile(r"(Timeout|Timeout(Error|Exception)|(Connection|Transport)Error|InDoubt)$")


def is_lost_answer(kind: type[BaseException]) -> bool:
    """Such an error never means that nothing happened, whatever a contract's `rejects` says."""
    return any(_LOST_ANSWER.search(each.__name__) for each in kind.__mro__)


def follows_lost_answer(error: BaseException) -> bool:
    """Whether it is one, or was raised from one, or while one was being handled."""
    chain = [error]
    for each in chain:
        chain += [one for one in (each.__cause__, each.__context__) if one is not None and one not in chain]
    return any(is_lost_answer(type(each)) for each in chain)


class Refusal(Frozen):
    """Why a request was refused, in words that a model can act on."""

    code: str
    message: str
    remedy: str
    step: str | None = None
    field: str | None = None
    operation_id: str | None = None
    """For a repeatable tool: the operation to cite as `another`, if a further effect is wanted."""


class Refused(Exception):
    """The request was refused, and caused no effect."""

    _question: str | None = None
    """Set if the same request must be told to cite the same operation: see core/admission/repeats.py."""

    def __init__(
        self,
        code: str,
        message: str,
        remedy: str,
        step: str | None = None,
        field: str | None = None,
        operation_id: str | None = None,
    ) -> None:
        super().__init__(code, message, remedy, step, field)
        self.code = code
        self.message = message
        self.remedy = remedy
        self.step = step
        self.field = field
        self.operation_id = operation_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message} {self.remedy}"

    @property
    def _may_pass(self) -> bool:
        """Whether to wait and try again. A citation mustn't: its caller never saw that succeed."""
        return self.code == "busy" and self.field != "another"

    @property
    def refusal(self) -> Refusal:
        return Refusal.model_validate(self, from_attributes=True)

    def _at(self, step: str) -> "Refused":
        """The same refusal, naming the step that met it."""
        message = f"Step {step!r}: {self.message}"
        named = Refused(self.code, message, self.remedy, step, self.field, self.operation_id)
        named._question = self._question
        return named


class SetupError(Exception):
    """A contract, a policy or a setting is wrong. The message says what to change."""


class Unavailable(Exception):
    """Temporal or a worker didn't answer. Asking again with the same intent is always safe.

    Unless `queued` or `not_taken` is set, it isn't known whether the request takes effect.
    """

    def __init__(self, message: str, *, queued: bool = False, not_taken: bool = False) -> None:
        super().__init__(message)
        self.queued = queued
        """Temporal holds the request. If no worker has acted on it yet, the next one will."""
        self.not_taken = not_taken
        """It is certain that the request changed nothing, and never will."""


@cache
def spare_traceback() -> None:
    """A runtime and its policy are made as `worker.py` is imported, where nothing catches the error."""
    before = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if isinstance(error, SetupError):
            print(error, file=sys.stderr)
        else:
            before(kind, error, traceback)

    sys.excepthook = hook
