"""What every request is, and reading one from JSON."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, cast, dataclass_transform, get_args

from pydantic import AfterValidator, BeforeValidator, StrictInt, TypeAdapter, ValidationError

from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import checked_labels, checked_name
from counterfoil.model.values import Message, clean

A = TypeVar("A")

VERBS: dict[str, type["Request[Any]"]] = {}
_WANTED = {
    "string_type": "text",
    "dict_type": "an object",
    "list_type": "a list",
    "int_type": "a whole number",
    "bool_type": "true or false",
}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Request(Generic[A]):
    """A frozen dataclass whose answer is an `A`. On the wire its fields stand beside those of its sender."""

    verb: ClassVar[str]
    shown_in: ClassVar[str | None] = None
    """Where a caller who got no answer can see whether it took effect. None if it only reads."""
    durable: ClassVar[bool] = False
    """Whether it waits in Temporal until a worker takes it, even after its caller has given up."""
    needs_workflow: ClassVar[bool] = False
    """Whether it must not go as a standalone activity, of which some servers keep rows after its deletion."""

    def __init_subclass__(cls, verb: str | None = None) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, kw_only=True)(cls)
        if verb:
            cls.verb, VERBS[verb] = verb, cls

    @classmethod
    def only_reads(cls) -> bool:
        return cls.shown_in is None and not cls.durable

    @property
    def is_binding(self) -> bool:
        """Whether it has a field that a worker must not ignore: see `wire.BINDING`."""
        return False

    @classmethod
    def read_answer(cls, answer: Any) -> A:
        kind = get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]
        return cast(A, answer and _adapter(kind).validate_python(answer))

    @classmethod
    def read(cls, message: Message) -> Self:
        """A null counts as left out, and a field that this version doesn't know is ignored."""
        given: Message = {each.name: None for each in fields(cast(Any, cls)) if each.default is MISSING}
        given |= {name: each for name, each in message.items() if each is not None}
        try:
            return cast(Self, _adapter(cls).validate_python(given))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        name = [each for each in first["loc"] if isinstance(each, str)][-1]
        if wanted := _WANTED.get(first["type"]):
            remedy = f"Give it as {wanted}."
            raise Refused("invalid_args", f"{name!r} has the wrong type.", remedy, field=name)
        remedy = "Correct it, and ask again."
        raise Refused("invalid_args", f"{name!r} is wrong: {first['msg']}.", remedy, field=name)


def checked_text(name: str | None, value: object) -> str:
    if not isinstance(value, str):
        raise Refused("invalid_args", f"{name!r} has the wrong type.", "Give it as text.", field=name)
    if len(value) > limits.REFERENCE_CHARS or clean(value) != value:
        remedy = f"Give at most {limits.REFERENCE_CHARS} ordinary characters."
        raise Refused("invalid_args", f"{name!r} is too long, or isn't text.", remedy, field=name)
    return value


def _page_size(rows: int) -> int:
    if not 1 <= rows <= limits.PAGE_ROWS:
        remedy = "Ask for the rest with `after`."
        raise Refused("limit", f"A page holds 1 to {limits.PAGE_ROWS} rows.", remedy, field="limit")
    return rows


# Short text that is looked up in the ledger.
Name = Annotated[str, AfterValidator(lambda value, info: checked_text(info.field_name, value))]
Text = Annotated[str, BeforeValidator(lambda value: clean(value, limits.NAME_CHARS))]
Flag = Annotated[bool, BeforeValidator(lambda value: value or False)]
Intent = Annotated[str, BeforeValidator(lambda value: checked_name("intent", value))]
PersonName = Annotated[str, BeforeValidator(lambda value: checked_name("person in 'by'", value))]
Labels = Annotated[dict[str, str], BeforeValidator(checked_labels)]
PageSize = Annotated[StrictInt, AfterValidator(_page_size)]
