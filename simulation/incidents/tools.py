"""The tools of `once` and of `shapes` in one deployment, under the policy of `once`."""

from functools import cache

import counterfoil as cf
from counterfoil.model.op_record import Op
from simulation import tools as once
from simulation.shapes import tools as shapes

# Both worlds have a `credit`, and that of `once` is taken.
SHAPED = (*shapes.SETTERS, "refund", "bump")
TENANTS = ("acme", "bolt")


def is_shaped(op: Op) -> bool:
    """Whether it is of a setter or a repeatable tool."""
    return op.tool.partition(".")[0] in SHAPED


@cache
def runtime(local: bool) -> cf.Runtime:
    shaped = [each for each in shapes.tools(local) if each.name in SHAPED]
    return cf.Runtime(
        [*once.tools(local, refund="uncharge"), *shaped],
        policy=once.policy(),
        pause_allowance=once.PAUSE_ALLOWANCE,
        busy_wait=0.15,
        sweep_every=15,
    )
