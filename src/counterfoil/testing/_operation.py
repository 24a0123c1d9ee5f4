"""An `Operation` made by hand, for calling one function by itself."""

import time
import uuid
from collections.abc import Mapping
from typing import Any

from counterfoil.authoring.arguments import Signature
from counterfoil.authoring.results import ResultType
from counterfoil.authoring.tools import Tool
from counterfoil.model.operation import Loose, Operation
from counterfoil.model.values import moment, to_json

SECONDS_TO_DEADLINE = 30


def operation(tool: Tool | None = None, args: Mapping[str, Any] | None = None, **fields: Any) -> Operation:
    """It has a new key. `args` are validated if `tool` is given, and `fields` set any other attribute.

    Given `undoes` or `confirms`, it takes that operation's arguments and `deps`, as a real one does.
    """
    name = uuid.uuid4().hex[:24]
    made: dict[str, Any] = {"id": f"op_{name}", "key": f"cf_{name}", "intent": "test", "agent": "agent"}
    made |= {"deadline": moment(time.time() + SECONDS_TO_DEADLINE), "args": Loose(args or {})}
    if related := fields.get("undoes") or fields.get("confirms"):
        made |= {each: getattr(related, each) for each in ("intent", "agent", "tenant", "args", "deps")}
    elif tool:
        made["args"] = Signature(tool.name, tool.function).read(to_json(args or {}))
    fields |= {name: Loose(fields[name]) for name in ("result", "before") if type(fields.get(name)) is dict}
    returns = ResultType(Any, tool._options["reference"] if tool else "id")
    made["reference"] = returns.reference_in(fields.get("result"))
    return Operation(**made | fields)
