"""Setting one schedule of this world going."""

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Unit
from simulation.audit import Schedule, all_has_ended
from simulation.shapes import tools
from simulation.shapes.agents import Agents
from simulation.shapes.backend import Backend
from simulation.shapes.checks import Checks
from simulation.shapes.outsiders import Outsiders
from simulation.shapes.people import People
from simulation.workers import Temporal
from simulation.world import World


def start(world: World, ledger: Ledger) -> Schedule:
    runtime = tools.runtime(world.chance(0.3), world.dice.choice((0.15, 0.15, 3)))
    backend = Backend(world)
    checks = Checks(world, backend)
    temporal = Temporal(world, runtime, ledger, checks)
    client = cf.Client(temporal, "operator", None)
    People(temporal, backend, client)
    Agents(checks, Outsiders(backend), client).start()

    def audit(unit: Unit) -> None:
        all_has_ended(checks, ledger.twin(), runtime._rules, unit)
        checks.audit()

    return Schedule(temporal, audit)
