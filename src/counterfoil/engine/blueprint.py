"""All that a user gives `cf.Runtime`, checked: what an engine is made from."""

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from counterfoil.authoring.catalog import Catalog
from counterfoil.authoring.policy import Policy
from counterfoil.authoring.policy_mistakes import check_policy, doubts_about
from counterfoil.authoring.tools import Tool
from counterfoil.core.facts import Rules
from counterfoil.engine.probe import Probe
from counterfoil.model.errors import SetupError, spare_traceback
from counterfoil.model.protocol import names
from counterfoil.model.reports import Case, Gate
from counterfoil.model.values import Duration, seconds

if TYPE_CHECKING:
    from counterfoil.engine.engine import Engine
    from counterfoil.ledger.ledger import Ledger

PAUSE_ALLOWANCE = 5
LONGEST_DRAIN = 3600.0
LONGEST_TAKEOVER = 3600.0


class Blueprint:
    def __init__(
        self,
        tools: Iterable[Tool],
        *,
        policy: Policy | None = None,
        deps: Any = None,
        notify: Callable[[Gate | Case], Any] | None = None,
        pause_allowance: Duration = PAUSE_ALLOWANCE,
        busy_wait: Duration = 15,
        sweep_every: Duration = 15,
        takeover: Duration = names.TAKEOVER_SECONDS,
    ) -> None:
        """Raises SetupError if a contract is incomplete.

        `deps` is given to every tool as `op.deps`. `notify` is called for each new gate and case, and again
        as a case ages. `pause_allowance` is the longest that a worker may freeze between claiming a send and
        making it. `busy_wait` is how long a request waits for another transaction before it is `busy`.
        `takeover` is how long a worker may be silent in a call before another takes the step over.
        """
        try:
            catalog, policy = Catalog(tools), policy or Policy()
            check_policy(policy, catalog)
            try:
                pause, wait, self._sweep_every = map(seconds, (pause_allowance, busy_wait, sweep_every))
                self._takeover = seconds(takeover)
            except ValueError as error:
                raise SetupError(f"Runtime: {error}.") from None
            if not 1 <= self._takeover <= LONGEST_TAKEOVER:
                raise SetupError(f"Runtime: takeover={takeover!r} is out of range. Give 1 to 3,600 seconds.")
        except SetupError:
            spare_traceback()
            raise
        for doubt in doubts_about(policy, catalog):
            logging.getLogger("counterfoil").warning("%s", doubt)
        self._rules = Rules(catalog, policy, pause, wait, notifies=notify is not None)
        self._deps = deps
        self._notify = notify
        self._probes: list[Probe] = []
        longest = max((each.contract.timeout for each in catalog.values()), default=0.0)
        self._drain_seconds = min(2 * longest + 5, LONGEST_DRAIN)

    def _engine(self, ledger: "Ledger") -> "Engine":
        from counterfoil.engine.engine import Engine

        return Engine(self._rules, ledger, self._deps, self._notify, tuple(self._probes), self._takeover)
