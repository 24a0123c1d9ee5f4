"""What the check says of a contract."""

from dataclasses import dataclass
from typing import Literal

Claim = Literal["effect", "result", "lookup", "repeat", "current", "restore", "another"]


@dataclass(frozen=True)
class Finding:
    """`operation` is a path such as `charge` or `charge.compensation`."""

    operation: str
    claim: Claim
    verdict: Literal["held", "failed", "not_claimed"]
    detail: str

    def __str__(self) -> str:
        return f"{self.verdict:<11}  {self.operation} {self.claim}: {self.detail}"


class Findings(tuple[Finding, ...]):
    """True only if nothing failed, so that `assert await check(...)` is a test."""

    @property
    def failed(self) -> list[Finding]:
        return [finding for finding in self if finding.verdict == "failed"]

    def __bool__(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        return "\n".join(map(str, self))
