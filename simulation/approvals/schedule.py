"""Setting one schedule of this world going."""

import counterfoil as cf
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Unit
from simulation.approvals import policies, tools
from simulation.approvals.agents import Agents
from simulation.approvals.checks import Checks
from simulation.approvals.people import People
from simulation.audit import Schedule, all_has_ended
from simulation.workers import Temporal
from simulation.world import World

MOST_POLICIES = 50


def start(world: World, ledger: Ledger) -> Schedule:
    policy, runtime = _deploy(world)
    checks = Checks(world, tools.honest_providers(world), policy)
    temporal = Temporal(world, runtime, ledger, checks)
    client = cf.Client(temporal, "operator", None)
    People(temporal, checks, client)
    Agents(checks, client).start()

    def audit(unit: Unit) -> None:
        all_has_ended(checks, ledger.twin(), runtime._rules, unit)
        checks.answers.audit()

    return Schedule(temporal, audit)


def _deploy(world: World) -> tuple[cf.Policy, cf.Runtime]:
    own = tools.tools(world.chance(0.3))
    for _ in range(MOST_POLICIES):
        policy = policies.draw(world)
        try:
            runtime = tools.runtime(own, policy)
        except cf.SetupError as error:
            if "could never pass" not in str(error):
                raise
            world.reached["rules that nobody could pass"] += 1
        else:
            tools.describe(world, policy)
            return policy, runtime
    raise AssertionError("Every policy was refused.")
