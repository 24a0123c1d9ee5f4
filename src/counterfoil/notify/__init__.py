"""Ready-made functions for `Runtime(notify=...)`.

Start at `_senders.py`. Each posts a gate or a case once, and raises if that failed: the runtime retries.
"""

from counterfoil.notify._senders import slack, webhook

__all__ = ["slack", "webhook"]
