"""The rules. They work on one transaction's `Facts`, and know neither Temporal nor SQL.

Start at decide.py, which says what a transaction needs next. The other files here are what can happen to it:
a worker claims a send, a person decides, amends or undoes, an agent takes a call back, an audit
finds something.
"""

import sys
from importlib import import_module

# A pickle or an agent's checkpoint names the module of each public class in it, and these were once here.
for _name in ("errors", "operation", "plan", "reports", "states"):
    sys.modules[f"{__name__}.{_name}"] = import_module(f"counterfoil.model.{_name}")
