"""Setting one schedule of this world going."""

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Unit
from simulation.agents import heard
from simulation.approvals.tools import describe, honest_providers, runtime
from simulation.audit import Schedule
from simulation.providers import FAULTS
from simulation.reach import policies
from simulation.reach.checks import Checks
from simulation.reach.filler import Filler
from simulation.reach.greedy import Greedy
from simulation.workers import Temporal
from simulation.world import World


def start(world: World, ledger: Ledger) -> Schedule:
    policy, fills = policies.draw(world), world.chance(0.4)
    describe(world, policy)
    # A call that fails would look to the filler like a limit.
    checks = Checks(world, honest_providers(world, *(FAULTS if fills else ())))
    own = policies.tools(3 if fills else world.dice.choice((3, 9 * policies.HOUR)))
    temporal = Temporal(world, runtime(own, policy), ledger, checks, is_calm=fills)
    client = cf.Client(temporal, "operator", None)

    async def work() -> None:
        while not checks.rows:
            checks.rows = await heard(world, "operator", "asks for the reach", client.reach()) or []
        for row in checks.rows:
            world.say("reach", f"{row.agent} {row.currency}: {row.per_day}, {row.irreversible}. {row.reason}")
        await (Filler(checks, policy, client) if fills else Greedy(world, client)).run()

    working = world.spawn(work())

    def audit(unit: Unit) -> None:
        checks.require(working.done(), "P4", "the agent is still waiting")

    return Schedule(temporal, audit)
