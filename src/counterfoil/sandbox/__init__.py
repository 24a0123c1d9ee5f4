"""Stand-in providers that keep their own records and can be told to misbehave.

They run as a separate process, so they outlive a killed worker, and an effect is judged by their records.
Start at `handle.py`, which tests use. `server.py` lists the routes, `providers.ACTIONS` the actions, and
`faults.DELAYS` the faults.
"""

from counterfoil.sandbox.handle import Sandbox, SandboxError

__all__ = ["Sandbox", "SandboxError"]
