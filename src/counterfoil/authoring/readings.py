"""What a `current` hook returned: storing it, and giving it back with its types."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, RootModel

from counterfoil.authoring.arguments import Signature, keys_of, values_of
from counterfoil.authoring.results import ResultType
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.operation import Loose
from counterfoil.model.records import Reading
from counterfoil.model.values import Flaw, Message, canonical, clean, digest, flaw, secrets_in, to_json


class Current:
    """That of a tool which is no setter: it may return anything that can be stored."""

    def __init__(self, name: str, returns: ResultType) -> None:
        self.name = name
        self._returns = returns

    def store(self, value: Any, args: Any) -> Reading:
        """`args` are those of the operation."""
        effect, problem = self._returns.store(value, limits.ARGS_BYTES)
        if problem and effect.result in (None, {"id": effect.reference}):
            return self._wrong(f"can't be kept: {problem}", "less, and only what JSON has")
        return Reading(value=effect.result, secrets=effect.secrets)

    def restore(self, stored: Any) -> Any:
        return self._returns.restore(stored)

    def _wrong(self, problem: str, wanted: str) -> Reading:
        message = f"Nothing was sent, since what {self.name} returned {problem}."
        refused = Refused("invalid_args", message, f"Have the hook fixed. It must return {wanted}.")
        return Reading(failure=f"what it returned {problem}", refusal=refused.refusal)


class SetterCurrent(Current):
    """It returns the values of `fields`, and under names that start with `_`, anything else to keep."""

    def __init__(
        self, name: str, returns: ResultType, signature: Signature, fields: list[str], is_written_back: bool
    ) -> None:
        super().__init__(name, returns)
        self._signature = signature
        self.fields = fields
        self._is_written_back = is_written_back
        self._optional = [each for each in fields if signature.fields[each].default is None]

    def store(self, value: Any, args: Any) -> Reading:
        secrets: list[str] = []
        wanted = f"a dict of {', '.join(self.fields)}, as they stand"
        try:
            found = to_json(_whole(value), revealed=secrets)
        except Flaw as problem:
            return self._wrong(str(problem), wanted)
        if not isinstance(found, dict):
            return self._wrong(f"is a {type(value).__name__}", wanted)
        if unfit := flaw(found, limits.ARGS_BYTES):
            return self._wrong(str(unfit), f"less: {wanted}, and little else")
        names = {key: name for name, key in self._signature.names_under(found).items()}
        found = {names.get(key, key): each for key, each in found.items()}
        if problem_with_fields := self.mismatch(found):
            return self._wrong(problem_with_fields, wanted)
        kept = {name: each for name, each in found.items() if name in self.fields or name.startswith("_")}
        hashes = {}
        for name in self.fields:
            model = self._signature.read_one(name, kept[name])
            if (
                model
                and self._is_written_back
                and (lost := next(_lost(kept[name], getattr(model, name)), None))
            ):
                problem_with_type = f"has {clean(lost, 64)!r} within {name!r}, which an undo would drop"
                return self._wrong(
                    problem_with_type, f"only what the type of {name} has, or that needs the field"
                )
            now, asked = values_of(model)[name] if model else canonical(kept[name]), getattr(args, name, None)
            if type(asked) is dict and _without_nulls(now) == _without_nulls(canonical(asked)):
                # Many providers show a field that wasn't given as null.
                now = canonical(asked)
            hashes[name] = digest(now, length=16)
            secrets += secrets_in(model) if model else self._secrets_in_invalid(name, kept[name])
        nulls = tuple(name for name in self._optional if getattr(args, name, None) is None)
        return Reading(value=kept, secrets=tuple(dict.fromkeys(secrets)), hashes=hashes, nulls=nulls)

    def _secrets_in_invalid(self, name: str, value: Any) -> tuple[str, ...]:
        return ResultType(self._signature.fields[name].annotation).secrets_by_name(value)

    def mismatch(self, found: Mapping[str, Any]) -> str | None:
        if missing := [name for name in self.fields if name not in found]:
            return f"has no {', '.join(map(repr, missing))}"
        other = [name for name in found if name not in self._signature.fields and not name.startswith("_")]
        return f"has {clean(other[0], 64)!r}, which is no argument" if other else None

    def restore(self, stored: Any) -> Any:
        """A value that the tool wouldn't take from an agent, such as a retired plan, stays as it was read."""
        typed: Message = dict(stored)
        for name in self.fields:
            if name in typed and (model := self._signature.read_one(name, typed[name])):
                # Plain text isn't respelt, as a validator would respell an agent's.
                is_text = type(valid := getattr(model, name)) is str and type(typed[name]) is str
                typed[name] = typed[name] if is_text else valid
        return Loose(typed)


def _whole(value: Any) -> Any:
    """With the fields that a model's serializer leaves out or rounds, since an undo must write them back."""
    if isinstance(value, RootModel):
        return _whole(value.root)
    if isinstance(value, BaseModel):
        keys = {name: field.alias or name for name, field in type(value).model_fields.items()}
        return {keys.get(name, name): _whole(item) for name, item in value}
    if isinstance(value, Mapping):
        return {str(canonical(key)): _whole(item) for key, item in value.items()}
    return [*map(_whole, value)] if isinstance(value, list | tuple) else value


def _lost(read: Any, valid: Any) -> Iterator[str]:
    """The fields that have a value, and that validation has dropped."""
    if isinstance(valid, BaseModel) and not isinstance(valid, RootModel) and isinstance(read, dict):
        names = {
            key: name
            for name, field in type(valid).model_fields.items()
            for key in [name, *keys_of(name, field)]
        }
        for key, item in read.items():
            if key in names:
                yield from _lost(item, getattr(valid, names[key]))
            elif item is not None and key not in (valid.model_extra or ()):
                yield key
    elif isinstance(valid, dict) and isinstance(read, dict):
        yield from (
            key for key in read if key not in valid and read[key] is not None and len(valid) < len(read)
        )
        yield from (name for key in read if key in valid for name in _lost(read[key], valid[key]))
    elif isinstance(valid, list | tuple) and isinstance(read, list):
        yield from (name for pair in zip(read, valid, strict=False) for name in _lost(*pair))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
