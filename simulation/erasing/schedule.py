"""Setting one schedule of this world going."""

from collections.abc import Callable, Mapping

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Unit
from simulation.audit import Schedule
from simulation.erasing.checks import Checks
from simulation.erasing.erasers import Erasers
from simulation.erasing.repeaters import Repeaters
from simulation.erasing.settings import Settings
from simulation.erasing.webhooks import Webhooks
from simulation.world import World

BASES = ("once", "once", "once", "shapes", "shapes", "approvals", "incidents")


def start(
    worlds: Mapping[str, Callable[[World, Ledger], Schedule]], world: World, ledger: Ledger
) -> Schedule:
    base = world.dice.choice(BASES)
    world.say("world", f"is laid over {base}")
    temporal, audit_base = worlds[base](world, ledger)
    temporal.overlay = checks = Checks(temporal, base)
    client = cf.Client(temporal, "operator", None)
    Webhooks(checks, client)
    Settings(temporal, checks).start()
    Erasers(checks, Repeaters(checks, temporal.checks, client), client).start()

    def audit(unit: Unit) -> None:
        audit_base(unit)
        checks.audit(unit)

    return Schedule(temporal, audit)
