"""Requests that switch something on or off, and so must take effect only once."""

from collections.abc import Callable

from counterfoil.core import controls
from counterfoil.ledger import registry
from counterfoil.ledger.unit import Unit


def once(unit: Unit, request: str, verb: str, message: object, work: Callable[[], str]) -> str:
    """What `work` gave the first time. Temporal may run a pause again after the resume that followed it."""
    use = controls.use_of(verb, message)
    unit.guard([use or request])
    if (first := registry.setting(unit, f"request:{request}")) is not None:
        return first
    if use:
        if registry.setting(unit, f"signature:{use}"):
            raise controls.used_already()
        registry.set_setting(unit, f"signature:{use}", request)
    registry.set_setting(unit, f"request:{request}", outcome := work())
    return outcome
