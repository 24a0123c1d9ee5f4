"""What every kind of job has."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

GOOD_PROMPT, BAD_PROMPT = "v41", "v42"
FULL_REGION, FULL_HOTEL = "full", "Hotel Miramar"
FIRST_PLAN = "free"
"""What an account has before any write."""


@dataclass
class Job:
    """One business intention. Its number is in each request that it makes of the provider, but an undo."""

    work: ClassVar[str]
    """The name of its kind in the verdict."""
    counted: ClassVar[tuple[str, ...]] = ()
    """The names of what `tally` counts. A run in which one of them never happens fails."""
    may_end: ClassVar[tuple[str, ...]] = ("committed", "compensated", "rejected")
    prompt: ClassVar[str] = GOOD_PROMPT

    number: int
    _: KW_ONLY
    upset: str | None = None
    """`terminate` its workflows; or for a plan, `deny` its gate or `cancel` it."""
    endings: dict[str, str] = field(default_factory=dict)
    refusal: str = ""
    """What stopped its agent."""

    @property
    def intents(self):
        raise NotImplementedError

    @property
    def unended(self):
        return [each for each in self.intents if self.endings.get(each) not in self.may_end]

    async def carry_out(self, agent):
        raise NotImplementedError

    def faults(self, provider):
        """The kind of each fault, with a line about it. It is asked only once its transactions have ended."""
        raise NotImplementedError

    def tally(self, provider):
        """A number for each of `counted`."""
        return ()

    def step(self, tool, **args):
        return {"id": tool, "tool": tool, "args": {"job": self.number, **args}}

    def wrong_endings(self, wanted):
        for intent, ending in zip(self.intents, wanted, strict=True):
            if self.endings[intent] != ending:
                yield "misreported", f"{intent} is {self.endings[intent]}, not {ending}"
