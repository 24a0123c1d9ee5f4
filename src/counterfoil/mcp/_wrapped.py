"""An upstream tool under a contract: from our names for its arguments to the server's, and back."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from counterfoil.mcp._arguments import LEFT_OUT, takes_null
from counterfoil.model.errors import Rejected, SetupError
from counterfoil.model.operation import Operation
from counterfoil.model.values import Message


@dataclass(frozen=True)
class Wrapped:
    schema: Message
    taken: Mapping[str, Parameter]
    """By the server's name for each."""
    fixed: Mapping[str, Any]
    contract: Mapping[str, Any]

    def arguments(self, op: Operation, given: Mapping[str, Any]) -> Message:
        """An optional argument that is None is left out, unless a setter's undo has to clear it."""

        def is_sent(name: str, each: Parameter) -> bool:
            if each.default is LEFT_OUT:
                return bool(given[each.name] != LEFT_OUT)
            if given[each.name] is not None or each.default is not None:
                return True
            was_set = op.undoes and getattr(op.undoes.args, each.name, None) is not None
            return bool(was_set) and takes_null(self.schema, name)

        own = {name: given[each.name] for name, each in self.taken.items() if is_sent(name, each)}
        return own | dict(self.fixed)

    def naming(self, reader: str, schema: Message) -> Callable[[Operation], Message]:
        """The arguments with which the tool `reader` is asked about the same resource."""
        wanted, key = schema.get("properties", {}), self._listed("sets") or self._listed("identity")
        names = {name: each.name for name, each in self.taken.items() if each.name in key}
        fixed = {name: value for name, value in self.fixed.items() if name in wanted}
        if missing := [name for name in schema.get("required", ()) if name not in names | fixed]:
            raise SetupError(f"{reader} needs {missing[0]!r}, which is no part of the key. Pass args=.")
        if unused := [name for name in names if name not in wanted]:
            # It would read some other resource, and an undo would write that one's values.
            raise SetupError(f"{reader} takes no {unused[0]!r}, which is a part of the key. Pass args=.")

        def arguments(op: Operation) -> Message:
            given = {name: getattr(op.args, ours) for name, ours in names.items()}
            return fixed | {name: value for name, value in given.items() if value not in (None, LEFT_OUT)}

        return arguments

    def values_in(self, reader: str, result: Any) -> Any:
        """A setter's values in what `reader` returned. For any other tool, all of it."""
        if self.contract.get("sets") is None:
            return result
        if isinstance(result, str):
            with suppress(ValueError, RecursionError):
                result = json.loads(result)
        others = [*self._listed("sets"), *self._listed("cosmetic")]
        fields = {name: each for name, each in self.taken.items() if each.name not in others}
        for name, each in fields.items():
            # Many servers leave out what is null.
            if not isinstance(result, dict) or (name not in result and each.default is not None):
                raise Rejected(f"What {reader} returned has no {name!r}. Pass read= to take the values out.")
        return {each.name: result.get(name) for name, each in fields.items()}

    def _listed(self, option: str) -> list[str]:
        names = self.contract.get(option)
        return [*names] if isinstance(names, list | tuple | set | frozenset) else []
