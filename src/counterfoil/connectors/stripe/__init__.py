"""Stripe: charge and refund; authorize, capture and cancel; webhook events as evidence.

Start at `_tools.py`, which has the contracts. `_api.py` sends the requests, `_objects.py` reads the answers.
"""

from counterfoil.connectors.stripe._events import evidence
from counterfoil.connectors.stripe._objects import Payment, Refund
from counterfoil.connectors.stripe._tools import Stripe

__all__ = ["Payment", "Refund", "Stripe", "evidence"]
