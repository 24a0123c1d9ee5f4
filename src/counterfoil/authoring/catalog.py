"""The tools of one runtime, checked as a whole: an incomplete contract stops here."""

import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from counterfoil.authoring.arguments import Signature
from counterfoil.authoring.tools import MISSING, Function, Tool
from counterfoil.model.contract import Confirm, Contract, EffectClass, GateLevel, HandlerRole, Undo, part_key
from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.plan import did_you_mean
from counterfoil.model.values import clean, seconds

CHOICES = ("executed", "not_executed", "retry", "compensate", "undone", "accept")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_DURATIONS = ("dedupes_for", "identity_for", "timeout", "resolve_within", "delay", "within", "visible_within")
_INHERITED = ("timeout", "attempts", "resolve_within", "escalate_to", "queue", "local", "concurrency")
_PARTS: tuple[HandlerRole, ...] = ("compensation", "confirm")
_HOOKS_OF = {
    "compensation": {"lookup", "precondition", "postcondition"},
    "confirm": {"lookup", "precondition", "postcondition", "compensation"},
}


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

    @property
    def queue(self) -> str | None:
        return self.options["queue"]  # type: ignore[no-any-return]

    @property
    def reads_reference(self) -> bool:
        """As far as its own code shows."""
        return "reference" in getattr(getattr(self.function, "__code__", None), "co_names", ())

    def name_of(self, hook: str) -> str:
        name = getattr(self.hooks.get(hook), "__name__", "")
        return name if _NAME.fullmatch(name) and name != "_" else f"{self.contract.name}_{hook}"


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
                self._add(each.name, each, "tool", each.name, {})
        for handler in self.tools:
            for outcome, corrective in handler.contract.outcomes.items():
                if corrective and corrective not in self:
                    problem = f"{handler.key}: outcome {outcome!r} names {corrective!r}. Add that to tools=."
                    self._problems.append(problem)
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
        problem = f"The tool {name!r} is retired." if handler else f"There is no tool {clean(name, 100)!r}."
        remedy = did_you_mean(name, names).strip() or f"Use one of: {', '.join(names[:40])}."
        raise Refused("unknown_tool", problem, remedy, field="tool")

    def _add(
        self, key: str, tool: Tool, kind: HandlerRole, root: str, parent: Mapping[str, Any]
    ) -> Handler | None:
        options = dict(tool._options)
        options.update({name: parent[name] for name in _INHERITED if parent and options.get(name) is None})
        problems = [*tool._mistakes, *_check_values(tool, options), *_check_hooks(tool, kind)]
        try:
            signature = Signature(tool.name, tool.function)
        except Exception as error:
            why = clean(error, 200)
            problems.append(f"its signature can't be read ({why}). Use types that pydantic knows.")
        else:
            if kind == "tool":
                problems += [*_check_effect(tool, options), *_check_arguments(options, signature)]
        if kind == "compensation" and options["residue"] is MISSING:
            problems.append("it has no residue=. Say what stays after it runs, or None if nothing does.")
        label = tool.name if kind == "tool" else f"{tool.name} ({kind} of {root})"
        self._problems += [f"{label}: {problem}" for problem in problems]
        parts = {
            part: self._add(part_key(key, part), tool._hooks[part], part, root, options)
            for part in _PARTS
            if part in tool._hooks
        }
        if problems or None in parts.values():
            return None
        contract = _contract(tool, options, parts.get("compensation"), parts.get("confirm"))
        about = tool.__doc__ or ""
        self[key] = Handler(key, kind, root, tool.function, tool._hooks, options, contract, signature, about)
        return self[key]


def _check_values(tool: Tool, options: dict[str, Any]) -> Iterable[str]:
    """Also turns each duration into seconds."""
    if not isinstance(tool.name, str) or not _NAME.fullmatch(tool.name):
        yield "its name isn't usable. Give it a name= of up to 64 letters, digits, _ and -."
    for name in _DURATIONS:
        if options.get(name) is MISSING:
            yield "its lookup has no visible_within=. Say how late an effect can show, or cf.FOREVER."
        elif options.get(name) is not None or name in ("timeout", "resolve_within"):
            try:
                options[name] = seconds(options[name])
            except ValueError as error:
                yield f"{name}={error}."
            if options[name] == 0 and name in ("timeout", "dedupes_for"):
                yield f"{name}=0 means nothing. Give a time above zero, or leave it out."
    for name in ("attempts", "concurrency"):
        if not isinstance(options[name], int) or options[name] < 1:
            yield f"{name}= must be a whole number, 1 or more."
    for name in ("amount", "locks"):
        if options.get(name) is not None and not callable(options[name]):
            yield f"{name}= must be a function of the arguments, such as `lambda args: ...`."
    for name in ("residue", "escalate_to", "queue", "authority"):
        value = options.get(name)
        computed = name == "authority" and "effect" in options and callable(value)
        if value not in (None, MISSING) and not computed and not (isinstance(value, str) and value.strip()):
            yield f"{name}= must be some text, or None."
    if options["local"] and options["queue"]:
        yield "a local activity can't run on another queue. Drop local= or queue=."


def _check_hooks(tool: Tool, kind: str) -> Iterable[str]:
    for name in tool._hooks.keys() - _HOOKS_OF.get(kind, tool._hooks.keys()):
        yield f"a {kind} can't have a {name} hook. Remove it."
    calls = {name: hook for name, hook in tool._hooks.items() if not isinstance(hook, Tool)}
    for name, function in {**calls, kind: tool.function}.items():
        try:
            found = inspect.signature(function)
            if name != "tool":
                found.bind(*[None] * (2 if name == "listing" else 1))
            elif not (first := next(iter(found.parameters.values()), None)) or (
                first.name != "op" and "Operation" not in str(first.annotation)
            ):
                yield "its first parameter must be `op: cf.Operation`. Add it."
        except (TypeError, ValueError):
            yield f"its {name} must take just {'(deps, since)' if name == 'listing' else '(op)'}."


def _check_effect(tool: Tool, options: dict[str, Any]) -> Iterable[str]:
    effect, undoable = options["effect"], "compensation" in tool._hooks
    if effect not in get_args(EffectClass):
        yield f"it needs effect=, one of {', '.join(get_args(EffectClass))}."
        return
    if effect != "read_only" and not options["identity"]:
        yield 'it has no identity=. List the arguments that make its business key, or say "transaction".'
    if effect == "compensatable" and not undoable:
        yield f"it has no compensation. Add one with @{tool.name}.compensation(residue=...), and import it."
    if effect != "compensatable" and (undoable or "confirm" in tool._hooks):
        yield f'only effect="compensatable" can have a compensation or a confirm, and it is {effect}.'
    if effect == "idempotent" and options["dedupes_for"] is None:
        yield "it has no dedupes_for=. Say how long the provider honours op.key, or cf.FOREVER."
    if effect == "idempotent" and options["residue"] is MISSING:
        yield "it has no residue=. Say what stays when the plan is undone, or None if nothing matters."
    if effect in ("compensatable", "read_only") and options["residue"] not in (None, MISSING):
        yield "residue= is for a tool that is never undone. Put it on the compensation, or remove it."
    if options["gate"] not in (None, "plan", "step"):
        yield 'gate= must be "plan" or "step".'
    if effect == "irreversible" and options["gate"] == "plan" and options["residue"] in (None, MISSING):
        yield 'gate="plan" lowers its gate, so it must state its residue=.'
    outcomes = options["outcomes"]
    if not isinstance(outcomes, list | tuple | set | frozenset | Mapping) or not all(
        isinstance(name, str) and _NAME.fullmatch(name) and name not in CHOICES for name in outcomes
    ):
        yield f"outcomes= must be a list or a dict of plain names other than {', '.join(CHOICES)}."
    for name, fix in outcomes.items() if isinstance(outcomes, Mapping) else ():
        if not isinstance(fix, str | Tool | None):
            yield f"the outcome {name!r} must name a tool, or be None. Decorate its function with @cf.tool."


def _check_arguments(options: dict[str, Any], signature: Signature) -> Iterable[str]:
    identity = () if options["identity"] in (None, "transaction") else options["identity"]
    for option, names in (("identity", identity), ("cosmetic", options["cosmetic"])):
        if not isinstance(names, list | tuple | set | frozenset):
            example = [names] if names in [*signature.fields] else [*signature.fields][:1]
            other = ', or "transaction" if it has no business key' * (option == "identity")
            yield f"{option}= must be a list of argument names, such as {example}{other}."
            return
        for name in names:
            if not isinstance(name, str) or name not in signature.fields:
                yield f"{option}= names {name!r}, which is no argument. Use: {', '.join(signature.fields)}."
    for name in (each for each in identity if each in list(options["cosmetic"])):
        yield f"{name!r} can't be both identity and cosmetic. Choose one."


def _contract(tool: Tool, options: dict[str, Any], undo: Handler | None, confirm: Handler | None) -> Contract:
    # A compensation or a confirm is never gated by itself; its class says only whether it can be undone.
    effect: Any = options.get("effect") or ("compensatable" if undo else "idempotent")
    residues = [
        options.get("residue") if "effect" in options else None,
        undo and undo.options["residue"],
        confirm and confirm.contract.residue,
    ]
    residue = "; ".join(dict.fromkeys(text for text in residues if isinstance(text, str))) or None
    identity, outcomes = options.get("identity"), options.get("outcomes", ())
    identity = identity if identity == "transaction" else tuple(sorted(identity or ()))
    named = outcomes if isinstance(outcomes, Mapping) else dict.fromkeys(outcomes)
    return Contract(
        name=tool.name,
        effect=effect,
        identity=None if effect == "read_only" else identity or None,
        cosmetic=tuple(sorted(options.get("cosmetic", ()))),
        residue=residue,
        gate=_gate_level(options, residue) if "effect" in options else None,
        outcomes={name: fix.name if isinstance(fix, Tool) else fix for name, fix in named.items()},
        precondition="precondition" in tool._hooks,
        postcondition="postcondition" in tool._hooks,
        undo=_undo(undo) if undo else None,
        confirm=_confirm(confirm) if confirm else None,
        **_some(options, "identity_for", "dedupes_for", "visible_within", "timeout", "attempts"),
        **_some(options, "resolve_within", "delay", "pivot", "escalate_to"),
    )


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
