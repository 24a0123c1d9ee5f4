"""`cf.Runtime`: a set of tools and a policy, ready to be a worker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from counterfoil.engine.blueprint import Blueprint

if TYPE_CHECKING:
    from temporalio.worker import Plugin


class Runtime(Blueprint):
    def main(self, argv: Sequence[str] | None = None) -> None:
        """Run as a worker until SIGINT or SIGTERM. `--help` lists its options."""
        from counterfoil.temporal.worker import main

        main(self, argv)

    def plugin(self, *, ledger: str | None = None) -> "Plugin":
        """For `Worker(..., plugins=[runtime.plugin()])`. `ledger` stands in for COUNTERFOIL_LEDGER."""
        from counterfoil.temporal.plugin import RuntimePlugin

        return RuntimePlugin(self, ledger)
