"""A tool's results: storing whatever it returned, finding the secrets in it, and restoring its type."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter

from counterfoil.authoring.tools import Reference
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.operation import Loose
from counterfoil.model.records import Effect
from counterfoil.model.values import SECRETS, Message, clean, flaw, secrets_in, to_json


class ResultType:
    def __init__(self, annotation: Any, reference: Reference = "id") -> None:
        self.annotation = annotation
        self._reference = reference
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        except PydanticSchemaGenerationError:
            # An SDK's own class, which is stored as the dict that it stands for.
            self._adapter = TypeAdapter(Any)

    @classmethod
    def of(cls, function: Callable[..., Any], reference: Reference = "id") -> "ResultType":
        found = inspect.signature(function, eval_str=True)
        return cls(Any if found.return_annotation is found.empty else found.return_annotation, reference)

    @cached_property
    def schema(self) -> Message:
        return self._adapter.json_schema(mode="serialization", by_alias=False)

    def store(self, value: Any, most_bytes: int = limits.RESULT_BYTES) -> tuple[Effect, str | None]:
        """A result as it is stored, and what is wrong with it. Never raises: it happened."""
        problem = None
        try:
            stored, secrets = self._valid(value)
        except Exception:
            try:
                stored, secrets, problem = self._loose(value)
            except Exception:
                stored, secrets, problem = None, (), "the result can't be stored as JSON"
        reference = self.reference_in(stored) or self.reference_in(value)
        if unfit := flaw(stored, most_bytes):
            stored, problem = None, f"the result {unfit}"
        if stored is None and problem and reference:
            stored = {self.reference_field: reference}
        return Effect(reference=reference, result=stored, secrets=tuple(map(_storable, secrets))), problem

    @property
    def reference_field(self) -> str:
        return self._reference if isinstance(self._reference, str) else "id"

    def reference_in(self, result: Any) -> str | None:
        if isinstance(self._reference, str) or result is None:
            return reference_of(result, self.reference_field)
        try:
            return reference_of({"id": self._reference(self.restore(result))})
        except Exception:
            return None

    def secrets_by_name(self, stored: Any) -> tuple[str, ...]:
        """For JSON that wasn't validated: whatever stands, at any depth, under the name of a secret field."""
        names = self._secret_names

        def found(value: Any, is_secret: bool) -> Iterator[str]:
            if isinstance(value, dict):
                for key, item in value.items():
                    yield from found(item, is_secret or key in names)
            elif isinstance(value, list):
                for item in value:
                    yield from found(item, is_secret)
            elif is_secret and value is not None and not isinstance(value, bool):
                yield str(value)

        return tuple(dict.fromkeys(found(stored, None in names))) if names else ()

    def restore(self, stored: Any) -> Any:
        if stored is not None:
            with suppress(Exception):
                stored = self._adapter.validate_python(stored, by_name=True)
        return Loose(stored) if type(stored) is dict else stored

    def may_have(self, path: list[str]) -> bool:
        """False only if the return type shows that no result has this path."""
        root = self.schema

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

    @cached_property
    def _secret_names(self) -> set[str | None]:
        return set(_secret_fields(self.annotation, (None,), set()))

    def _valid(self, value: Any) -> tuple[Any, tuple[str, ...]]:
        valid = self._adapter.validate_python(value)
        if secrets := tuple(secrets_in(valid)):
            # Later steps and the compensation need the secret itself. Receipts hide it.
            return to_json(self._adapter.dump_python(valid, by_alias=False)), secrets
        return self._adapter.dump_python(valid, mode="json", by_alias=False), ()

    def _loose(self, value: Any) -> tuple[Any, tuple[str, ...], str | None]:
        secrets: list[str] = []
        plain = to_json(value, revealed=secrets)
        try:
            stored, typed = self._valid(plain)
        except Exception:
            problem = "the result doesn't match the tool's return type"
            return plain, (*secrets, *self.secrets_by_name(plain)), problem
        return stored, (*secrets, *typed), None


def check_result(given: Any) -> None:
    """For one that a person or evidence gives, which can be refused as a tool's own can't."""
    if problem := flaw(given, limits.RESULT_BYTES):
        raise Refused("limit", f"The result {problem}.", "Give a smaller one.", field="result")


def reference_of(result: Any, field: str = "id") -> str | None:
    try:
        found = result.get(field) if isinstance(result, Mapping) else getattr(result, field, None)
        return None if found is None or found == "" else clean(found, limits.REFERENCE_CHARS)
    except Exception:
        return None


def holds_secret(annotation: Any) -> bool:
    return any(True for _ in _secret_fields(annotation, (None,), set()))


def _secret_fields(annotation: Any, names: tuple[str | None, ...], seen: set[type]) -> Iterator[str | None]:
    """The names and aliases of the secret fields within a type, and None if a secret stands in no field."""
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, SECRETS):
        yield from names
        return
    for inner in get_args(annotation):
        yield from _secret_fields(inner, names, seen)
    if not isinstance(kind, type) or kind in seen:
        return
    seen.add(kind)
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            aliases = (field.alias, field.validation_alias, field.serialization_alias)
            own = (name, *(each for each in aliases if isinstance(each, str)))
            yield from _secret_fields(field.annotation, names if name == "root" else own, seen)
    elif dataclasses.is_dataclass(kind) or issubclass(kind, dict):
        with suppress(NameError):
            for name, inner in get_type_hints(kind).items():
                yield from _secret_fields(inner, (name,), seen)


def _storable(secret: str) -> str:
    return clean(secret, limits.RESULT_BYTES)
