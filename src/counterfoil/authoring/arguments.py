"""A tool's arguments as types: their names, and validating them."""

import inspect
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Literal, get_origin

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, ValidationError, create_model
from pydantic.fields import FieldInfo
from typing_extensions import is_protocol

from counterfoil.authoring.results import ResultType, holds_secret
from counterfoil.authoring.tools import Reference
from counterfoil.model.errors import Refused
from counterfoil.model.habits import as_meant, under_aliases
from counterfoil.model.operation import Operation
from counterfoil.model.values import Message, canonical, clean

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True, protected_namespaces=(), allow_inf_nan=False)
# Within a union, or in an annotation that is still text.
_NAMES_OPERATION = re.compile(r"(^|\bcf\.|\bcounterfoil[\w.]*\.)Operation\b")


class Signature:
    """An argument has a name, in the function and its contract, and a key, under which callers give it.

    They differ if it has an alias. Stored arguments are by key, and all that is derived from them is by name.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        reference: Reference = "id",
        *,
        has_arguments: bool = True,
    ) -> None:
        """Raises if the function's annotations aren't ones that pydantic can validate."""
        self.name = name
        found = inspect.signature(function, eval_str=True)
        self._declared: dict[str, Any] = {}
        for place, each in enumerate(found.parameters.values() if has_arguments else ()):
            if is_op(each, place):
                continue
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"{each.name!r} can't be passed by name")
            if each.name.startswith("_") and each.default is each.empty:
                raise TypeError(f"{each.name!r} starts with an underscore")
            annotation = Any if each.annotation is each.empty else each.annotation
            self._declared[each.name] = (annotation, ... if each.default is each.empty else each.default)
        self.takes_op = len(self._declared) < len(found.parameters)
        self._model_without = lru_cache(64)(self._make_model)
        self.model = self._model_without(frozenset())
        self.fields = self.model.model_fields
        self._keys = {name: keys_of(name, field) for name, field in self.fields.items()}
        self.returns = ResultType.of(function, reference)

    @cached_property
    def args_schema(self) -> Message:
        return self.model.model_json_schema()

    def names_under(self, keys: Iterable[str]) -> dict[str, str]:
        """The arguments that these keys give, each with its key."""
        return {name: key for key in keys for name, own in self._keys.items() if key in own}

    def repair(self, args: Message, later: Collection[str] = ()) -> Message:
        """What a caller meant. A value that is valid as it stands is never changed."""
        args = self._by_key(args)
        try:
            model = self._validate(args, later, by_name=True)
        except ValidationError as error:
            wrong = {str(each["loc"][0]) for each in error.errors() if each["loc"]} & args.keys()
            meant = as_meant({key: args[key] for key in wrong}, self._schema_by_key)
            args = {key: value for key, value in args.items() if key not in wrong} | meant
            try:
                model = self._validate(args, later, by_name=True)
            except ValidationError:
                return args
        given = self.names_under(args)
        return args | {
            given[name]: under_aliases(args[given[name]], value) for name, value in model if name in given
        }

    def replacing(self, args: Message, changes: Message) -> Message:
        """`changes` may name an argument in another way than `args` does."""
        changes = self._by_key(changes)
        replaced = {key for name in self.names_under(changes) for key in self._keys[name]}
        return {key: value for key, value in args.items() if key in changes or key not in replaced} | changes

    def read(self, args: Message, later: Collection[str] = ()) -> BaseModel:
        """Validate all but the `later` keys, whose arguments the model that comes back doesn't have."""
        try:
            return self._validate(args, later)
        except ValidationError as error:
            raise self._refusal(error) from None

    def read_one(self, name: str, value: Any) -> BaseModel | None:
        """A model with this argument alone, or None if the value isn't valid for it."""
        others = [keys[0] for each, keys in self._keys.items() if each != name]
        try:
            return self.read({self._keys[name][0]: value}, others)
        except Refused:
            return None

    def may_hold_secret(self, name: str) -> bool:
        return holds_secret(self.fields[name].annotation)

    def _make_model(self, left_out: frozenset[str]) -> type[BaseModel]:
        fields = {name: each for name, each in self._declared.items() if name not in left_out}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Field name .* shadows")
            return create_model(self.name, __config__=_CONFIG, **fields)

    @cached_property
    def _schema_by_key(self) -> Message:
        """The schema lists only the first of an argument's keys."""
        listed = self.args_schema.get("properties", {})
        others = {key: listed[own[0]] for own in self._keys.values() for key in own if own[0] in listed}
        return self.args_schema | {"properties": others}

    def _by_key(self, args: Message) -> Message:
        """An argument with an alias may be given by its name too, as receipts and contracts have it."""
        keyed: Message = {}
        for given, value in args.items():
            renamed = given in self._keys and not self.names_under([given])
            if (key := self._keys[given][0] if renamed else given) in keyed:
                raise self._invalid(key, "is given twice, under two names")
            keyed[key] = value
        return keyed

    def _validate(self, args: Message, later: Collection[str], by_name: bool | None = None) -> BaseModel:
        unknown = self.names_under(later)
        if extra := next((key for key in later if key not in unknown.values()), None):
            raise self._invalid(extra, "is not an argument")
        known = self._plain({key: value for key, value in args.items() if key not in later})
        try:
            return self._model_without(frozenset(unknown)).model_validate(known, by_name=by_name)
        except ValidationError:
            raise
        except Exception as error:
            # Pydantic passes on whatever else a validator raises. Its text may quote a secret.
            message = f"A validator of {self.name}'s arguments raised {type(error).__name__}."
            raise Refused("invalid_args", message, "Check the arguments, or have the tool fixed.") from None

    def _plain(self, args: Message) -> Message:
        plain = dict(args)
        for name, key in self.names_under(args).items():
            value = args[key]
            if isinstance(value, bool) and self.fields[name].annotation in (int, float, Decimal):
                raise self._invalid(key, "must be a number, not true or false")
            # JSON has one kind of number, so 500.0 must not become the text "500.0".
            if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
                plain[key] = int(value)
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
        takes = (self._keys[name][0] + "?" * (not each.is_required()) for name, each in self.fields.items())
        message = f"{clean(field, 100)!r} of {self.name} {clean(problem, 400)}."
        remedy = f"Call it as {self.name}({', '.join(dict.fromkeys(takes))})."
        return Refused("invalid_args", message, remedy, field=clean(field, 100))


def values_of(model: BaseModel) -> Message:
    """A stored format: each validated argument in its one spelling, as its serializer gives it."""
    try:
        dumped = model.model_dump(warnings=False)
    except TypeError:
        # A set of models can't be dumped.
        dumped = {}
    return {name: canonical(dumped.get(name, value)) for name, value in model}


def is_op(parameter: inspect.Parameter, place: int) -> bool:
    """Whether a function takes the operation here. After the first place, only its type says so."""
    annotation = parameter.annotation
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, Operation):
        return True
    if place or kind in (str, Literal):
        # An existing function may have an `op` of its own, as a JSON patch does.
        return False
    stands_in = is_protocol(kind) and "Operation" in kind.__name__
    return parameter.name == "op" or stands_in or bool(_NAMES_OPERATION.search(str(annotation)))


def keys_of(name: str, field: FieldInfo) -> list[str]:
    alias = field.validation_alias or name
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    # Plain ones first, since a value can't simply be put under the start of a path.
    paths = [str(each.path[0]) for each in choices if isinstance(each, AliasPath)]
    return [*(each for each in choices if isinstance(each, str)), *paths]


def _path(location: tuple[int | str, ...]) -> str:
    return clean(".".join(map(str, location)), 100)
