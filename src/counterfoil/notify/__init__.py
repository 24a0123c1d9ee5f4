"""Ready-made functions for `Runtime(notify=...)`.

Start at `_senders.py`. Each posts a gate or a case once, and raises if that failed: the runtime retries.
`_slack_app.py` also keeps a gate's message up to date. The service answers that message's buttons.
"""

from counterfoil.notify._senders import slack, webhook
from counterfoil.notify._slack_app import slack_app

__all__ = ["slack", "slack_app", "webhook"]
