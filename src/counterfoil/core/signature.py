"""A tool's function as types: validating its arguments, and storing and restoring its results."""

import inspect
import json
import warnings
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model
from pydantic_core import to_jsonable_python

from counterfoil.core import limits
from counterfoil.core.errors import Refused
from counterfoil.core.operation import Loose
from counterfoil.core.records import Effect
from counterfoil.core.values import Message, clean, flaw, secrets_in, to_json

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True, protected_namespaces=(), allow_inf_nan=False)


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        """Raises if the function's annotations aren't ones that pydantic can validate."""
        self.name = name
        found = inspect.signature(function, eval_str=True)
        fields: dict[str, Any] = {}
        for each in list(found.parameters.values())[1:]:
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"{each.name!r} can't be passed by name")
            annotation = Any if each.annotation is each.empty else each.annotation
            fields[each.name] = (annotation, ... if each.default is each.empty else each.default)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Field name .* shadows")
            self.model: type[BaseModel] = create_model(name, __config__=_CONFIG, **fields)
        self.fields = self.model.model_fields
        returns = found.return_annotation
        self.returns: TypeAdapter[Any] = TypeAdapter(Any if returns is found.empty else returns)

    @cached_property
    def args_schema(self) -> Message:
        return self.model.model_json_schema()

    @cached_property
    def result_schema(self) -> Message:
        return self.returns.json_schema(mode="serialization", by_alias=False)

    def read(self, args: Message) -> BaseModel:
        try:
            return self.model.model_validate(self._plain(args))
        except ValidationError as error:
            raise self._refusal(error) from None

    def read_some(self, args: Message, later: Collection[str]) -> BaseModel:
        """Validate all but the `later` arguments, which the model that comes back doesn't have."""
        known = self._plain({name: value for name, value in args.items() if name not in later})
        for name in args:
            if name not in self.fields:
                raise self._invalid(name, "is not an argument")
        for name, field in self.fields.items():
            if field.is_required() and name not in args:
                raise self._invalid(name, "is required")
        partial = self.model.model_construct()
        try:
            for name, value in known.items():
                self.model.__pydantic_validator__.validate_assignment(partial, name, value)
        except ValidationError as error:
            raise self._refusal(error) from None
        for name in later:
            partial.__dict__.pop(name, None)
        return partial

    def store(self, value: Any) -> tuple[Effect, str | None]:
        """A result as it is stored, and what is wrong with it. Never raises: it happened."""
        problem = None
        secrets: tuple[str, ...] = ()
        try:
            valid = self.returns.validate_python(value)
            stored = self.returns.dump_python(valid, mode="json", by_alias=False)
            if secrets := tuple(secrets_in(valid)):
                # Later steps and the compensation need the secret itself. Receipts hide it.
                stored = to_json(self.returns.dump_python(valid, by_alias=False))
        except Exception:
            problem = "the result doesn't match the tool's return type"
            try:
                stored = to_jsonable_python(value)
            except Exception:
                stored, problem = None, "the result can't be stored as JSON"
        reference = reference_of(stored) or reference_of(value)
        if unfit := flaw(stored, limits.RESULT_BYTES):
            stored, problem = None, f"the result {unfit}"
        return Effect(reference=reference, result=stored, secrets=secrets), problem

    def restore(self, stored: Any) -> Any:
        if stored is not None:
            try:
                stored = self.returns.validate_python(stored, by_name=True)
            except Exception:
                return Loose(stored) if isinstance(stored, dict) else stored
        return Loose(stored) if type(stored) is dict else stored

    def may_return(self, path: list[str]) -> bool:
        """False only if the return type shows that no result has this path."""
        root = self.result_schema

        def reaches(schema: Any, rest: list[str]) -> bool:
            if not rest or not isinstance(schema, dict):
                return True
            if "$ref" in schema:
                return reaches(root["$defs"][schema["$ref"].rpartition("/")[2]], rest)
            if options := schema.get("anyOf") or schema.get("oneOf"):
                return any(reaches(option, rest) for option in options)
            kind = schema.get("type")
            if kind == "array":
                return rest[0].isdecimal() and reaches(schema.get("items"), rest[1:])
            if kind != "object":
                return kind is None
            if rest[0] in schema.get("properties", {}):
                return reaches(schema["properties"][rest[0]], rest[1:])
            others = schema.get("additionalProperties", "properties" not in schema)
            return others is not False and reaches(others, rest[1:])

        return reaches(root, path)

    def may_hold_secret(self, name: str) -> bool:
        schema = self.args_schema
        return '"writeOnly"' in json.dumps([schema["properties"].get(name), schema.get("$defs")], default=str)

    def _plain(self, args: Message) -> Message:
        plain = dict(args)
        for name, value in args.items():
            wanted = self.fields[name].annotation if name in self.fields else None
            if isinstance(value, bool) and wanted in (int, float, Decimal):
                raise self._invalid(name, "must be a number, not true or false")
            # JSON has one kind of number, so 500.0 must not become the text "500.0".
            if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
                plain[name] = int(value)
        return plain

    def _refusal(self, error: ValidationError) -> Refused:
        # The input is left out: it may be a secret.
        said = {"missing": "is required", "extra_forbidden": "is not an argument"}
        (field, problem), *others = [
            (_path(each["loc"]), said.get(each["type"]) or f"is wrong ({each['msg']})")
            for each in error.errors(include_input=False, include_url=False)[:6]
        ]
        return self._invalid(field, "; ".join([problem, *(f"{name!r} {wrong}" for name, wrong in others)]))

    def _invalid(self, field: str, problem: str) -> Refused:
        takes = ", ".join(name + ("" if each.is_required() else "?") for name, each in self.fields.items())
        message = f"{field!r} of {self.name} {clean(problem, 400)}."
        return Refused("invalid_args", message, f"Call it as {self.name}({takes}).", field=field)


def reference_of(result: Any) -> str | None:
    try:
        found = result.get("id") if isinstance(result, dict) else getattr(result, "id", None)
        return None if found is None or found == "" else clean(found, limits.REFERENCE_CHARS)
    except Exception:
        return None


def _path(location: tuple[int | str, ...]) -> str:
    return clean(".".join(map(str, location)), 100)
