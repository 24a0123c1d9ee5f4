"""Find out whether a tool's contract is true, by running it against a test account.

`_trial.py` has the order of the checks. `_lookups.py` and `_readings.py` judge a lookup and a `current` hook,
and `_calls.py` calls a tool as a worker would.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import counterfoil as cf
from counterfoil.authoring.catalog import Catalog
from counterfoil.connectors.conformance._findings import Finding, Findings
from counterfoil.connectors.conformance._trial import Trial
from counterfoil.model.values import Duration, seconds

__all__ = ["Finding", "Findings", "check"]


async def check(
    tool: cf.Tool,
    args: Mapping[str, Any],
    *,
    records: Callable[[], Any],
    deps: Any = None,
    patience: Duration = 60,
    repeat_after: Duration = 0,
    correctives: Iterable[cf.Tool] = (),
) -> Findings:
    """Really send `tool`, then look it up, repeat it, undo it and confirm it, as far as its contract goes.

    `records` reads the provider's own records, without the tool's lookup. What it returns must change with
    each effect, and not otherwise. `patience` is the longest wait for an effect to show, `repeat_after` a
    wait before each repeat, and `correctives` the tools that the contract's `outcomes` name.

    A setter's `args` must differ from what stands. A repeatable tool's must succeed twice.
    """
    catalog = Catalog([tool, *correctives])
    trial = Trial(catalog, records, deps, seconds(patience), seconds(repeat_after))
    await trial.run(catalog[tool.name], dict(args))
    return Findings(trial.findings)
