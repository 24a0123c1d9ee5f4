"""A plan as an agent writes it, and the checks that need no tools."""

import difflib
import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.habits import decoded
from counterfoil.model.values import Flaw, Message, TooBig, checked_json, clean, flaw, to_json

FROM = "$from"
ANOTHER = "another"

_SHAPE = 'A plan is {"intent": ..., "steps": [{"id": ..., "tool": ..., "args": {...}}, ...]}.'
_NEVER_TEXT = ("steps", "args", "after", "otherwise")
# A `$from` anywhere in a text, or a text that is all `${STEP.FIELD}`. `{{ ... }}` is left for real templates.
_IN_TEXT = re.compile(r"\$from\W{1,8}([\w-]{1,64})|^\$\{?([\w-]{1,64})\.[a-zA-Z_][\w.-]*\}?$")


class _Written(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _as_models_write_it(cls, data: Any) -> Any:
        if not isinstance(data := decoded(data), dict):
            return data
        lowered = {str(key).lower(): value for key, value in data.items()}
        if len(lowered) < len(data):
            raise ValueError("a key is repeated in another letter case")
        lowered |= {key: decoded(lowered[key]) for key in _NEVER_TEXT if key in lowered}
        if isinstance(args := lowered.get("args"), dict):
            lowered["args"] = {key: _with_references(value) for key, value in args.items()}
        return {
            key: value for key, value in lowered.items() if value is not None or key not in cls.model_fields
        }


class Alternate(_Written):
    """Another way to do a step, tried once the way before it is known not to have happened."""

    tool: str
    args: dict[str, Any] = Field(default_factory=dict)


class Step(_Written):
    """One call of a tool."""

    id: str = Field(pattern=r"^[\w-]{1,64}$", description="A short name, unique in the plan.")
    tool: str
    args: dict[str, Any] = Field(
        default_factory=dict, description='Use {"$from": "STEP.FIELD"} for part of an earlier result.'
    )
    after: list[str] | None = Field(
        default=None, description="The steps that must succeed first. By default, the one before."
    )
    otherwise: list[Alternate] = Field(default_factory=list, max_length=limits.ALTERNATES)
    another: str | None = Field(
        default=None,
        description="For one more of a repeatable tool: the operation id of its last receipt.",
    )
    optional: bool = Field(
        default=False,
        description="If it fails, skip the steps that need it and go on with the rest, undoing nothing.",
    )

    @property
    def _alternates(self) -> list[Alternate]:
        return [
            Alternate.model_construct(tool=self.tool, args=citing(self.args, self.another)),
            *self.otherwise,
        ]

    @property
    def _wording(self) -> Message:
        """A stored format: hashes of plans are made from it."""
        return self.model_dump(exclude={name for name in (ANOTHER, "optional") if not getattr(self, name)})


class Plan(_Written):
    """Steps that take effect together, or are undone together."""

    intent: str | None = Field(
        default=None, description="Names the business intention. The same intent never runs twice."
    )
    goal: str = Field(default="", max_length=limits.NOTE_CHARS, description="What this is for, for people.")
    steps: list[Step] = Field(min_length=1)


def citing(args: Mapping[str, Any] | None, another: str | None) -> Message:
    """A citation travels among the arguments, where a model gives it. A worker too old for it refuses."""
    return {**(args or {}), ANOTHER: another} if another else dict(args or {})


def as_cited(given: object) -> object:
    """None for each of the ways in which a model leaves `another` out."""
    cited = given.strip() if isinstance(given, str) else given
    return None if cited is False or cited in ("", "null", "None") else cited


def as_message(plan: Any) -> Message:
    """A caller's plan as JSON that is within the limits."""
    try:
        plain = checked_json(plan := decoded(plan), limits.PLAN_BYTES)
    except TooBig as problem:
        raise Refused("limit", f"The plan {problem}.", "Split it, or pass large data by reference.") from None
    except Flaw as problem:
        if problem.place:
            raise _wrong_at(
                to_json(plan), [*problem.place], str(problem), "Give only values that JSON has."
            ) from None
        raise Refused("invalid_plan", f"The plan {problem}.", _SHAPE) from None
    if not isinstance(plain, dict):
        raise Refused("invalid_plan", "The plan is not an object.", _SHAPE)
    return plain


def parse(written: Any, most_steps: int) -> Plan:
    try:
        plan = Plan.model_validate(written := as_message(written))
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        said = {
            "missing": "is required",
            "extra_forbidden": "is not a field of a plan",
            "string_pattern_mismatch": "is wrong: use 1 to 64 letters, digits, _ and -",
        }
        problem = said.get(first["type"]) or f"is wrong ({first['msg']})"
        raise _wrong_at(written, [*first["loc"]], problem, _SHAPE) from None
    if (count := sum(1 + len(step.otherwise) for step in plan.steps)) > most_steps:
        raise too_many_steps(count, most_steps)
    return plan


def _wrong_at(written: Any, place: list[str | int], problem: str, remedy: str) -> Refused:
    step = None
    if len(place) > 1 and str(place[0]).lower() == "steps" and isinstance(number := place[1], int):
        listed = decoded(written.get(place[0]))
        found = listed[number] if isinstance(listed, list) else None
        named = found.get("id") if isinstance(found, dict) else None
        step, place = clean(named if named and not flaw(named, 256) else f"#{number + 1}", 64), place[2:]
    field = ".".join(clean(part, 60) for part in place)
    subject = repr(field) if field else "It" if step else "The plan"
    refused = Refused("invalid_plan", f"{subject} {problem}.", remedy, field=field or None)
    return refused._at(step) if step else refused


def too_many_steps(count: int, most: int) -> Refused:
    message = f"That makes {count} steps and alternates, and the limit is {most}."
    return Refused("limit", message, "Split the work into several transactions.", field="steps")


def references(value: Any) -> Iterator[Any]:
    """Each `$from` object in a value, well-formed or not."""
    if isinstance(value, dict) and FROM in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def later_fields(args: Message) -> list[str]:
    return [name for name, value in args.items() if any(references(value))]


def _with_references(value: Any) -> Any:
    """A `$from` that was written as a string of JSON would otherwise reach the provider as text."""
    if isinstance(value, str) and FROM in value and any(references(inner := decoded(value))):
        return inner
    if isinstance(value, dict):
        return {key: _with_references(item) for key, item in value.items()}
    return [*map(_with_references, value)] if isinstance(value, list) else value


def _named_in_text(value: Any) -> Iterator[str]:
    """What may be the ids of steps, in references that stand inside a text."""
    if isinstance(value, str):
        yield from (found[1] or found[2] for found in _IN_TEXT.finditer(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_in_text(item)


def substitute(value: Any, fetch: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        if FROM in value:
            return fetch(value[FROM])
        return {key: substitute(item, fetch) for key, item in value.items()}
    return [substitute(item, fetch) for item in value] if isinstance(value, list) else value


def sources(args: Message) -> list[str]:
    """The steps whose results well-formed arguments take."""
    return [str(each[FROM]).partition(".")[0] for each in references([*args.values()])]


def with_results(args: Message, result_of: Callable[[str], Any]) -> Message:
    """Each `$from` replaced. A result is never searched for more of them."""
    return {
        name: substitute(value, lambda source: pick(result_of(source.partition(".")[0]), source))
        for name, value in args.items()
    }


def pick(result: Any, source: str) -> Any:
    """The part of a step's result that `STEP.FIELD...` names."""
    step, *path = source.split(".")
    for part in path:
        if isinstance(result, dict) and part in result:
            result = result[part]
        elif isinstance(result, list) and part.isdecimal() and len(part) < 9 and int(part) < len(result):
            result = result[int(part)]
        else:
            message = f"The result of {step!r} has no {clean('.'.join(path), 100)!r}."
            raise Refused("invalid_args", message, "Refer to a field that the step returns.")
    return result


class Graph:
    """The order of a plan's steps."""

    def __init__(self, plan: Plan) -> None:
        by_id: dict[str, Step] = {}
        for step in plan.steps:
            if step.id in by_id:
                raise _invalid(step, "id", "Its id is used twice.", "Give each step its own id.")
            by_id[step.id] = step
        self.needs = {step.id: self._sources(step, by_id) for step in plan.steps}
        """The steps whose results each step uses."""
        self.after: dict[str, tuple[str, ...]] = {}
        for place, step in enumerate(plan.steps):
            before = [each.id for each in plan.steps[max(place - 1, 0) : place]]
            for name in step.after or ():
                if name not in by_id:
                    message = f"It comes after {clean(name, 64)!r}, which is no step."
                    remedy = did_you_mean(name, by_id) + "Name the id of a step in this plan."
                    raise _invalid(step, "after", message, remedy)
            listed = before if step.after is None else step.after
            self.after[step.id] = tuple(dict.fromkeys([*self.needs[step.id], *listed]))
        self.steps = self._sorted(plan.steps)
        self.at_risk: dict[str, tuple[str, ...]] = {}
        """Each step that the plan can end without, with those of that kind that must succeed before it."""
        for step in self.steps:
            # The step before is only an order, unless `after` names it.
            needed = dict.fromkeys([*self.needs[step.id], *(step.after or ())])
            if (risky := tuple(name for name in needed if name in self.at_risk)) or step.optional:
                self.at_risk[step.id] = risky

    @staticmethod
    def _sources(step: Step, by_id: dict[str, Step]) -> list[str]:
        found = []
        for field, value in (pair for each in step._alternates for pair in each.args.items()):
            others = (each for each in _named_in_text(value) if each in by_id and each != step.id)
            if name := next(others, None):
                message = f"{field!r} refers to the step {name!r} inside a text, where nothing is replaced."
                raise _invalid(step, field, message, 'Make the whole value {"$from": "STEP.FIELD"}.')
            for reference in references(value):
                source = reference[FROM]
                if len(reference) > 1 or not isinstance(source, str):
                    raise _invalid(
                        step, field, f"{field!r} has a malformed $from.", 'Write {"$from": "STEP.FIELD"}.'
                    )
                if (name := source.partition(".")[0]) not in by_id or name == step.id:
                    message = f"{field!r} takes $from {clean(source, 100)!r}, but no other step has that id."
                    close = did_you_mean(name, (each for each in by_id if each != step.id))
                    remedy = close + 'Write {"$from": "STEP.FIELD"} with an earlier step.'
                    raise _invalid(step, field, message, remedy)
                found.append(name)
        return found

    def _sorted(self, steps: list[Step]) -> list[Step]:
        waiting = {step.id: len(self.after[step.id]) for step in steps}
        followers: dict[str, list[int]] = {step.id: [] for step in steps}
        for place, step in enumerate(steps):
            for name in self.after[step.id]:
                followers[name].append(place)
        ready = [place for place, step in enumerate(steps) if not waiting[step.id]]
        ordered = []
        while ready:
            ordered.append(step := steps[heapq.heappop(ready)])
            for place in followers[step.id]:
                waiting[steps[place].id] -= 1
                if not waiting[steps[place].id]:
                    heapq.heappush(ready, place)
        if stuck := next((step for step in steps if waiting[step.id]), None):
            awaited = next(name for name in self.after[stuck.id] if waiting[name])
            message = f"It waits for {awaited!r}, and the steps wait for each other in a circle."
            raise _invalid(stuck, "after", message, "List each step after those whose results it uses.")
        return ordered


def _invalid(step: Step, field: str, message: str, remedy: str) -> Refused:
    return Refused("invalid_plan", message, remedy, field=field)._at(step.id)


def did_you_mean(name: str, ids: Iterable[str]) -> str:
    lowered = {each.lower(): each for each in ids}
    close = difflib.get_close_matches(name[:64].lower(), lowered, n=1)
    return f"Did you mean {lowered[close[0]]!r}? " if close else ""


def unknown_tool(
    name: str, tools: Sequence[str], field: str | None = None, *, retired: bool = False
) -> Refused:
    problem = f"The tool {name!r} is retired." if retired else f"There is no tool {clean(name, 100)!r}."
    remedy = did_you_mean(name, tools).strip() or f"Use one of: {', '.join(tools[:40])}."
    return Refused("unknown_tool", problem, remedy, field=field)
