"""The tools of one runtime, checked as a whole: an incomplete contract stops here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import unwrap
from operator import attrgetter
from types import CodeType
from typing import Any

from counterfoil.authoring import mistakes, summaries
from counterfoil.authoring.arguments import Signature
from counterfoil.authoring.parameters import Bound, Parameters, Source, parameters_of, parameters_of_tool
from counterfoil.authoring.readings import Current, SetterCurrent
from counterfoil.authoring.results import ResultType
from counterfoil.authoring.setters import restoring
from counterfoil.authoring.tools import MISSING, Function, Tool
from counterfoil.model.contract import Confirm, Contract, GateLevel, HandlerRole, Undo, part_key
from counterfoil.model.errors import SetupError
from counterfoil.model.plan import unknown_tool
from counterfoil.model.values import clean

_INHERITED = ("timeout", "attempts", "resolve_within", "escalate_to", "queue", "local", "concurrency")
_PARTS: tuple[HandlerRole, ...] = ("compensation", "confirm")


@dataclass(frozen=True)
class Handler:
    """Something that can be sent: a tool, its compensation, or its confirm."""

    key: str
    """The path to it, such as `charge` or `authorize.confirm.compensation`. Operations store this."""
    role: HandlerRole
    tool: str
    """The key of the tool that it is, or is a part of."""
    function: Function
    hooks: Mapping[str, Any]
    options: Mapping[str, Any]
    contract: Contract
    signature: Signature
    description: str
    calls: Mapping[str, Bound]
    """Each hook but `listing`, and under "send" the function itself, to be called as `(op)`."""
    current: Current | None

    @property
    def queue(self) -> str | None:
        return self.options["queue"]  # type: ignore[no-any-return]

    @property
    def reads_reference(self) -> bool:
        """As far as its own code shows."""
        return _reads(self.function, "reference")

    @property
    def summary(self) -> str | None:
        return self.options.get("summary")

    @property
    def arguments(self) -> dict[str, bool]:
        """By name: whether each is required."""
        return {name: each.is_required() for name, each in self.signature.fields.items()}

    def hook_for(self, hook: str) -> str:
        """A setter's `current` stands in for a lookup or a check that it has none of its own for."""
        stands_in = (hook, self.contract.lookup_by) == ("lookup", "current") or (
            hook == "postcondition" and self.contract.postcondition
        )
        return "current" if stands_in and hook not in self.hooks else hook

    def name_of(self, hook: str) -> str:
        name = getattr(self.hooks.get(hook), "__name__", "")
        return name if mistakes.NAME.fullmatch(name) and name != "_" else f"{self.contract.name}_{hook}"


class Catalog(dict[str, Handler]):
    """Handlers by key."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._problems: list[str] = []
        for each in tools:
            if not isinstance(each, Tool):
                name = getattr(each, "__name__", each)
                self._problems.append(f"{name}: it has no contract. Decorate it with @cf.tool(effect=...).")
            elif "effect" not in each._options:
                self._problems.append(f"{each.name}: it comes with its tool. List only the tool in tools=.")
            elif each.name in self:
                self._problems.append(f"{each.name}: two tools have this name. Give one a name=.")
            else:
                self._add(each.name, each, "tool", None)
        for handler in self.tools:
            for outcome, corrective in handler.contract.outcomes.items():
                if corrective and corrective not in self:
                    problem = f"{handler.key}: outcome {outcome!r} names {corrective!r}. Add that to tools=."
                    self._problems.append(problem)
        self._problems += mistakes.in_groups(each.contract for each in self.tools)
        if self._problems:
            raise SetupError("\n  ".join(["These contracts are incomplete:", *self._problems]))

    @property
    def tools(self) -> list[Handler]:
        return [handler for handler in self.values() if handler.role == "tool"]

    def offered(self, name: str) -> Handler:
        """The tool that a new step may use."""
        handler = self[name] if name in self and self[name].role == "tool" else None
        if handler and not handler.options["retired"]:
            return handler
        names = [each.key for each in self.tools if not each.options["retired"]]
        raise unknown_tool(name, names, "tool", retired=handler is not None)

    def _add(self, key: str, tool: Tool, kind: HandlerRole, parent: "_Parent | None") -> Handler | None:
        options = dict(tool._options)
        options |= {name: parent.options[name] for name in _INHERITED if parent and options.get(name) is None}
        problems = [*tool._mistakes, *mistakes.in_values(tool, options), *mistakes.in_hooks(tool, kind)]
        if kind == "compensation" and options["residue"] is MISSING:
            problems.append("it has no residue=. Say what stays after it runs, or None if nothing does.")
        signature = _signature(tool, kind, options, problems)
        own = _Parent(key, options, signature, options.get("amount") is not None)
        own = replace(parent, options=options, setter=None) if parent else own
        takes = _parameters(tool, kind, own.arguments, problems) if own.arguments else {}
        if own.arguments:
            problems += summaries.mistakes_in(options.get("summary"), own.arguments.fields, own.has_amount)
        hooks, current = dict(tool._hooks), None
        calls = {name: each.bind(hooks.get(name, tool.function)) for name, each in takes.items()}
        if "lookup" in takes:
            options["lookup_is_blind"] = not takes["lookup"].has_op
            problems += mistakes.in_lookup(options, takes["lookup"])
        if signature and "current" in hooks and not problems:
            current = _current(tool, options, signature)
        if isinstance(current, SetterCurrent):
            own = replace(own, setter=(hooks["current"], calls["current"], current))
            if options["effect"] == "compensatable" and "compensation" not in hooks:
                hooks["compensation"] = restoring(tool, calls["send"], current.fields)
        elif parent and parent.setter:
            hooks["current"], calls["current"], current = parent.setter
            options["current_within"] = _visible_within(parent.options)

        label = tool.name if kind == "tool" else f"{tool.name} ({kind} of {own.tool})"
        self._problems += [f"{label}: {problem}" for problem in problems]
        parts = {
            part: self._add(part_key(key, part), hooks[part], part, own) for part in _PARTS if part in hooks
        }
        if problems or signature is None or None in parts.values():
            return None
        contract = _contract(tool, options, current, parts.get("compensation"), parts.get("confirm"))
        about = tool.__doc__ or ""
        self[key] = Handler(
            key, kind, own.tool, tool.function, hooks, options, contract, signature, about, calls, current
        )
        return self[key]


@dataclass(frozen=True)
class _Parent:
    """What a compensation or a confirm takes from the handler that it belongs to."""

    tool: str
    options: Mapping[str, Any]
    arguments: Signature | None
    has_amount: bool
    setter: tuple[Function, Bound, SetterCurrent] | None = None


def _signature(
    tool: Tool, kind: HandlerRole, options: dict[str, Any], problems: list[str]
) -> Signature | None:
    try:
        signature = Signature(tool.name, tool.function, options["reference"], has_arguments=kind == "tool")
    except Exception as error:
        remedy = "Give each argument a plain name, and a type that pydantic knows."
        problems.append(f"its signature can't be read ({clean(error, 200)}). {remedy}")
        return None
    problems += mistakes.in_result(options, signature)
    if kind == "tool":
        problems += [*mistakes.in_effect(tool, options), *mistakes.in_shape(tool, options)]
        problems += mistakes.in_arguments(options, signature)
    return signature


def _parameters(
    tool: Tool, kind: HandlerRole, arguments: Signature, problems: list[str]
) -> dict[str, Parameters]:
    """Those of each hook, and under "send" those of the function itself."""
    takes = {}
    functions = {name: hook for name, hook in tool._hooks.items() if name not in (*_PARTS, "listing")}
    if kind == "tool":
        takes["send"] = parameters_of_tool(tool.function, arguments)
    else:
        functions["send"] = tool.function
    for name, function in functions.items():
        try:
            takes[name] = parameters_of(function, arguments, _extras(tool, kind, name))
        except (TypeError, ValueError) as error:
            problems.append(f"its {kind if name == 'send' else name} {error}")
    return takes


def _extras(tool: Tool, kind: HandlerRole, hook: str) -> dict[str, Source]:
    """Whose `result` and `before` a function may take by name: its own, or else those of its step."""
    has_own = {
        "result": hook == "postcondition" or (kind, hook) == ("tool", "lookup"),
        "before": "current" in tool._hooks and hook in ("lookup", "postcondition", "simulate"),
    }
    related = {"compensation": "undoes", "confirm": "confirms"}.get(kind)
    paths = {name: name if own else related and f"{related}.{name}" for name, own in has_own.items()}
    return {name: attrgetter(path) for name, path in paths.items() if path}


def _current(tool: Tool, options: dict[str, Any], signature: Signature) -> Current:
    name = f"the current hook of {tool.name}"
    try:
        returns = ResultType.of(tool._hooks["current"])
    except NameError:
        returns = ResultType(Any)
    if options.get("sets") is None:
        return Current(name, returns)
    is_written_back = options["effect"] == "compensatable" and "compensation" not in tool._hooks
    return SetterCurrent(name, returns, signature, mistakes.written_by(options, signature), is_written_back)


def _visible_within(options: Mapping[str, Any]) -> Any:
    own = options.get("visible_within")
    return options.get("current_within") if own is None else own


def _reads(function: Function, attribute: str) -> bool:
    """As far as its own code shows."""

    def within(code: CodeType) -> bool:
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        return attribute in code.co_names or any(map(within, inner))

    return (code := getattr(unwrap(function), "__code__", None)) is not None and within(code)


def _reading(tool: Tool, options: dict[str, Any], current: Current | None) -> dict[str, Any]:
    """The part of a contract that follows from its `current` hook, and from what its lookup can see."""
    lookup, made = tool._hooks.get("lookup"), dict[str, Any](reads_before=True)
    if current is None:
        return {"lookup_by": "arguments"} if options.get("lookup_is_blind") else {}
    if lookup and not _reads(lookup, "key"):
        made["lookup_by"] = "state"
    if isinstance(current, SetterCurrent):
        made["shape"] = "setter"
        # What a compensation of the user's writes isn't known, so only a lookup of its own can find it.
        if not lookup and ("effect" in options or options.get("restores")):
            made |= {"lookup_by": "current", "visible_within": options["current_within"]}
        if options.get("restores"):
            made["postcondition"] = True
    return made


def _contract(
    tool: Tool,
    options: dict[str, Any],
    current: Current | None,
    undo: Handler | None,
    confirm: Handler | None,
) -> Contract:
    # A compensation or a confirm is never gated by itself; its class says only whether it can be undone.
    effect: Any = options.get("effect") or ("compensatable" if undo else "idempotent")
    residues = [
        options.get("residue") if "effect" in options else None,
        undo and undo.options["residue"],
        confirm and confirm.contract.residue,
    ]
    residue = "; ".join(dict.fromkeys(text for text in residues if isinstance(text, str))) or None
    key, outcomes = options.get("identity") or options.get("sets"), options.get("outcomes", ())
    identity = key if key == "transaction" else tuple(sorted(key or ()))
    # A setter of one thing that has no name, such as a site's banner, has an empty key.
    has_identity = effect != "read_only" and (
        identity or options.get("sets") is not None or mistakes.has_one_series(options)
    )
    named = outcomes if isinstance(outcomes, Mapping) else dict.fromkeys(outcomes)
    return Contract(
        name=tool.name,
        effect=effect,
        identity=identity if has_identity else None,
        cosmetic=tuple(sorted(options.get("cosmetic", ()))),
        residue=residue,
        gate=_gate_level(options, residue) if "effect" in options else None,
        outcomes={name: fix.name if isinstance(fix, Tool) else fix for name, fix in named.items()},
        precondition="precondition" in tool._hooks,
        postcondition="postcondition" in tool._hooks,
        undo=_undo(undo) if undo else None,
        confirm=_confirm(confirm) if confirm else None,
        shape="repeatable" if options.get("repeatable") else "once",
        group=options.get("identity_group"),
        reference=options["reference"] if isinstance(options["reference"], str) else "id",
        **_some(options, "identity_for", "dedupes_for", "visible_within", "timeout", "attempts"),
        **_some(options, "resolve_within", "delay", "pivot", "escalate_to"),
    ).but(**_reading(tool, options, current))


def _gate_level(options: dict[str, Any], residue: str | None) -> GateLevel | None:
    """What can't be undone is approved as it is about to be sent, and what leaves residue with its plan."""
    given: GateLevel | None = options["gate"]
    if given or options["effect"] == "irreversible":
        return given or "step"
    return "plan" if residue or options["authority"] else None


def _undo(handler: Handler) -> Undo:
    return Undo(name=handler.contract.name, **_some(handler.options, "residue", "within", "authority"))


def _confirm(handler: Handler) -> Confirm:
    return Confirm(name=handler.contract.name, within=handler.options["within"], undo=handler.contract.undo)


def _some(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}
