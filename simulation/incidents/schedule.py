"""Setting one schedule of this world going."""

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Unit
from simulation.audit import Schedule, all_has_ended, books_balance, every_effect_is_known
from simulation.incidents import tools
from simulation.incidents.agents import Agents
from simulation.incidents.checks import Checks
from simulation.incidents.operators import Operators
from simulation.incidents.outside import Outside
from simulation.incidents.people import People
from simulation.incidents.temporal import Temporal
from simulation.world import World


def start(world: World, ledger: Ledger) -> Schedule:
    runtime = tools.runtime(world.chance(0.3))
    checks = Checks(world, Outside(world))
    temporal = Temporal(world, runtime, ledger, checks)
    client = cf.Client(temporal, "operator", None)
    People(temporal, checks, client)
    agents = Agents(checks, client)
    agents.start()
    Operators(temporal, checks, agents, client).start()

    def audit(unit: Unit) -> None:
        checks.verdicts.audit(unit)
        all_has_ended(checks, ledger.twin(), runtime._rules, unit)
        checks.undoing.audit()
        checks.shapes.audit()
        every_effect_is_known(checks)
        books_balance(checks, unit)

    return Schedule(temporal, audit)
