"""`cf.Runtime`: a set of tools and a policy, ready to be a worker."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from os import PathLike
from typing import TYPE_CHECKING

from counterfoil.engine.blueprint import Blueprint
from counterfoil.model.errors import SetupError

if TYPE_CHECKING:
    from temporalio.worker import Plugin

    from counterfoil.hosting.local import Local

being_loaded: ContextVar[str | None] = ContextVar("being_loaded", default=None)
"""The file that a command is importing for its tools. That must never run its agent."""


class Runtime(Blueprint):
    def local(
        self,
        agent: str = "agent",
        tenant: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        folder: str | PathLike[str] = ".",
    ) -> "Local":
        """A worker in this process, and a client: a `SyncClient` from `with`, a `Client` from `async with`.

        What has been done is remembered in `.counterfoil`, in `folder`, and work that is left carries on at
        the next start. If TEMPORAL_ADDRESS and COUNTERFOIL_LEDGER are set, it uses those servers.
        """
        from counterfoil.hosting.local import Local

        if file := being_loaded.get():
            raise SetupError(
                f"{file} calls runtime.local() as it is imported, so loading its tools would run its agent. "
                'Put that part under `if __name__ == "__main__":`.'
            )
        return Local(self, agent, tenant, labels, folder)

    def main(self, argv: Sequence[str] | None = None) -> None:
        """Run as a worker until SIGINT or SIGTERM. `--help` lists its options."""
        from counterfoil.temporal.worker import main

        main(self, argv)

    def plugin(self, *, ledger: str | None = None) -> "Plugin":
        """For `Worker(..., plugins=[runtime.plugin()])`. `ledger` stands in for COUNTERFOIL_LEDGER."""
        from counterfoil.temporal.plugin import RuntimePlugin

        return RuntimePlugin(self, ledger)
