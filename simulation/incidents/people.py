"""The people of `once`, who leave the cases of setters and repeatable tools to those of `shapes`."""

import counterfoil as cf
from counterfoil.model.records import CaseRecord, Tx
from simulation import people as once
from simulation.incidents.checks import Checks
from simulation.incidents.tools import is_shaped
from simulation.shapes import people as shapes
from simulation.workers import Temporal


class People(once.People):
    def __init__(self, temporal: Temporal, checks: Checks, client: cf.Client) -> None:
        # Whoever is made last hears of each gate and case.
        self._others = shapes.People(temporal, checks.providers.backend, client)
        super().__init__(temporal, checks, client)

    async def _attend_case(self, tx: Tx, name: str) -> None:
        case = self._mirror.awaited[name]
        assert isinstance(case, CaseRecord)
        is_theirs = case.op and is_shaped(self._mirror.ops[case.op])
        await (self._others._attend_case if is_theirs else super()._attend_case)(tx, name)

    def _undo_by_hand(self, name: str) -> None:
        (self._others._undo_by_hand if is_shaped(self._mirror.ops[name]) else super()._undo_by_hand)(name)
