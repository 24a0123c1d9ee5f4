"""The part of a worker's rules that views read. Workers keep it in the ledger, for readers with no tools.

It is only data: contracts, standing approvals and approvers. Rules that are made from it raise for anything
else, so a view that comes to need more is left to a worker, and is never answered from a default.
"""

import asyncio
import json
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any, NoReturn, cast

from counterfoil.authoring.catalog import Catalog, Handler
from counterfoil.authoring.policy import Approver, Policy, Standing
from counterfoil.core.facts import Rules
from counterfoil.engine.engine import Engine
from counterfoil.ledger import registry
from counterfoil.ledger.unit import Unit
from counterfoil.model.contract import Contract, HandlerRole
from counterfoil.model.errors import Unavailable
from counterfoil.model.values import Frozen

REPUBLISH_SECONDS = 30.0


class _Handler(Frozen):
    key: str
    role: HandlerRole
    tool: str
    contract: Contract
    reads_reference: bool
    has_amount: bool
    description: str = ""
    summary: str | None = None
    arguments: dict[str, bool] = {}  # noqa: RUF012

    @classmethod
    def of(cls, handler: Handler) -> "_Handler":
        same = {name: getattr(handler, name) for name in cls.model_fields.keys() - {"has_amount"}}
        return cls(**same, has_amount=handler.options.get("amount") is not None)

    @property
    def signature(self) -> NoReturn:
        """As for an undo's preview of a setter, which reads `current`."""
        raise Unavailable("Only a worker has the tools' code.")

    @property
    def options(self) -> dict[str, Any]:
        return {"amount": self.has_amount or None}


class _Outline(Frozen):
    version: str
    handlers: list[_Handler]
    standing: tuple[Standing, ...]
    approvers: tuple[Approver, ...]
    pause_allowance: float


def outline_of(rules: Rules) -> str:
    return _Outline(
        version=_version(),
        handlers=[*map(_Handler.of, rules.catalog.values())],
        standing=rules.policy.standing,
        approvers=rules.policy.approvers,
        pause_allowance=rules.pause_allowance,
    ).model_dump_json()


def rules_from(outline: str) -> Rules | None:
    """None if another version of Counterfoil wrote it, since that one's views may differ from ours."""
    if json.loads(outline)["version"] != _version():
        return None
    found, catalog = _Outline.model_validate_json(outline), Catalog(())
    catalog.update({each.key: cast(Handler, each) for each in found.handlers})
    policy = Policy(standing=found.standing, approvers=found.approvers)
    for name in Policy.model_fields.keys() - policy.model_fields_set:
        del vars(policy)[name]
    return Rules(catalog, policy, found.pause_allowance)


async def publish(engine: Engine) -> None:
    """For a worker of the main queue, once it is paired."""
    ours = outline_of(engine.rules)

    def is_due(unit: Unit) -> bool:
        answers_reads = registry.setting(unit, registry.QUEUE) == engine.queue
        return answers_reads and registry.setting(unit, registry.OUTLINE) != ours

    if await engine.ledger.read(is_due):
        await engine.ledger.write(lambda unit: registry.set_setting(unit, registry.OUTLINE, ours))


async def keep_published(engine: Engine) -> None:
    """Until cancelled. The worker that started last may be withdrawn, and its rules must not outlast it."""
    while True:
        await asyncio.sleep(REPUBLISH_SECONDS)
        with suppress(Unavailable):
            await publish(engine)


@cache
def _version() -> str:
    return version("counterfoil")
