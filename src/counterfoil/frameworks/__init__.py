"""The worker's tools as those of an agent framework. Each but `plain` needs its extra: see docs/agents.md.

Start at `_shared.py`: `BoundTool` makes a call and words the answer. Each framework's module wraps that in
its own kind of tool, finds an id that a replayed call keeps, pauses at a gate in its own way, and reads
the host's answer as a `Decision`.
"""

from counterfoil.frameworks._plans import plan_type

__all__ = ["plan_type"]
