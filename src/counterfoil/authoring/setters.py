"""A setter's compensation, where it has none of the user's: the tool itself, with the values before."""

from dataclasses import replace
from typing import Any

from counterfoil.authoring.parameters import Bound, called_like
from counterfoil.authoring.tools import MISSING, Tool
from counterfoil.model.operation import Loose, Operation


def restoring(tool: Tool, send: Bound, fields: list[str]) -> Tool:
    """The core sends it only while `current` still shows what the step wrote."""

    def put_back(op: Operation) -> Any:
        was = {name: op.undoes.before[name] for name in fields if name in op.undoes.before}
        args = Loose(op.args | was) if isinstance(op.args, Loose) else op.args.model_copy(update=was)
        return send(replace(op, args=args))

    residue = tool._options["residue"]
    options = {name: tool._options[name] for name in ("dedupes_for", "reference", "rejects")}
    options |= {"name": f"undo_{tool.name}"[:64], "residue": None if residue is MISSING else residue}
    return Tool(called_like(send, put_back), options | {"restores": True})
