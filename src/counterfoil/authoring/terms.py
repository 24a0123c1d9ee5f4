"""From a step's arguments to its terms: identity, amount, locks, authority and budget charges."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from counterfoil.authoring.arguments import values_of
from counterfoil.authoring.catalog import Handler
from counterfoil.authoring.policy import Policy
from counterfoil.authoring.sums import MOST_AMOUNT, Who, budgets_of, charges_of, under_rules
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.plan import ANOTHER, as_cited, later_fields, substitute
from counterfoil.model.records import Money, Terms
from counterfoil.model.values import (
    MASK,
    Message,
    canonical,
    clean,
    digest,
    flaw,
    masked,
    secrets_in,
    to_json,
)

_PRINT_CHARS = 8


def needs_hooks(handler: Handler, policy: Policy, who: Who) -> bool:
    """Whether its terms take a call to the outside."""
    return "normalize" in handler.hooks or any(callable(b.limit) for b in budgets_of(handler, policy, who))


def check_size(args: Message) -> None:
    if problem := flaw(args, limits.ARGS_BYTES):
        raise Refused("limit", f"Its args object {problem}.", "Pass large data by reference.", field="args")


def citation(handler: Handler, args: Message) -> tuple[Message, str | None]:
    """The tool's own arguments, and the operation that is cited among them."""
    if ANOTHER not in args or handler.signature.names_under([ANOTHER]):
        return args, None
    cited, own = as_cited(args[ANOTHER]), {name: value for name, value in args.items() if name != ANOTHER}
    if cited is None:
        return own, None
    if handler.contract.shape != "repeatable":
        message = f"{handler.key} isn't repeatable, so it takes no {ANOTHER!r}."
        raise Refused("invalid_args", message, "Leave it out.", field=ANOTHER)
    if not isinstance(cited, str):
        remedy = "Give the operation id from the last receipt, or leave it out to get that receipt."
        raise Refused("invalid_args", f"{ANOTHER!r} is not an operation id.", remedy, field=ANOTHER)
    return own, clean(cited, limits.NAME_CHARS)


def as_intended(handler: Handler, args: Message, later: Collection[str] = ()) -> Message:
    """Only for what a caller wrote: a null that came by `$from` is a value, and no way to say "unset"."""
    check_size(args)
    return handler.signature.repair(args, later)


def provisional_terms(handler: Handler, args: Message, places: Mapping[str, int] | None) -> Terms:
    """What can be said before `$from` and `normalize` are applied. Outside a plan, `$from` is just data."""
    check_size(args)
    later = handler.signature.names_under(keys := later_fields(args) if places else [])
    model = handler.signature.read(args, keys)

    def by_place(source: str) -> Any:
        step, _, path = source.partition(".")
        return {"$from": [(places or {})[step], path]}

    with _refusing(handler, model):
        awaited = {name: canonical(substitute(args[key], by_place)) for name, key in later.items()}
        _, terms = _known(handler, model, args, awaited)
    shown = {name: _hide_literals(handler, name, args[key]) for name, key in later.items()}
    terms = terms.but(final=False, shown=terms.shown | shown)
    try:
        return terms.but(amount=_amount(handler, model), authority=_authority(handler, model))
    except Exception:
        return terms.but(priced=False)


def final_terms(
    handler: Handler, args: Message, policy: Policy, who: Who, ceilings: Mapping[str, Any]
) -> Terms:
    """The final terms. `ceilings` has the value of each budget limit that is a function."""
    check_size(args)
    model = handler.signature.read(args)
    with _refusing(handler, model):
        values, terms = _known(handler, model, args, {})
        identity, business = identify(handler, values, terms, who)
        # From here on, as the tool will be given them: a default that is pinned goes through validation.
        if (pinned := _pinned(handler, model, args)) is not args:
            model = handler.signature.read(pinned)
            terms = terms.but(args=pinned, **_shown(model))
        amount = _amount(handler, model)
        terms = terms.but(
            identity=identity,
            business=business,
            amount=amount,
            authority=_authority(handler, model),
            locks=_locks(handler, model),
            charges=charges_of(handler, policy, who, values, amount, ceilings),
        )
    return under_rules(handler, terms, policy, who)


def noting_normalized(terms: Terms, asked: BaseModel) -> Terms:
    """`asked` has the arguments as they were before `normalize`. One that it only filled in isn't noted."""
    before = _shown(asked)
    given = {name: value for name, value in before["shown"].items() if name in asked.model_fields_set}
    changed = {name: value for name, value in given.items() if value != terms.shown.get(name)}
    return terms.but(normalized_from=masked(changed, [*before["secrets"], *terms.secrets]))


@contextmanager
def masking(secrets: Sequence[str]) -> Iterator[None]:
    """A secret that came by `$from` may stand in a plain argument, and so in what is said of that."""
    try:
        yield
    except Refused as refused:
        said = masked(refused.message, secrets)
        raise Refused(refused.code, said, refused.remedy, refused.step, refused.field) from None


def identify(handler: Handler, values: Message, terms: Terms, who: Who) -> tuple[str | None, str]:
    """A stored format: the hash of tenant, tool or group, and business key; and the same in words."""
    spec = handler.contract.identity
    if spec is None:
        return None, ""
    if spec == "transaction":
        # Without its defaults, so that a new argument doesn't make an old intention look new.
        given = (name for name in terms.material if name not in terms.defaulted)
        key: Any = [who.intent, {name: (terms.exact or {}).get(name, values[name]) for name in given}]
        label = f"within {who.intent}"
    else:
        key = {name: values[name] for name in spec}
        label = ", ".join(f"{name}={terms.shown.get(name, MASK)}" for name in spec)
    return digest(who.tenant, handler.contract.identity_name, key, length=40), clean(
        f"{handler.key}({label})", 300
    )


def differences(handler: Handler | None, old: Terms, new: Terms) -> list[str]:
    """The material arguments in which two requests differ."""
    if old.fingerprint is not None:
        return [] if _fits(old.fingerprint, new) else ["args"]
    # Rows with no `exact` took each argument with an alias for defaulted, and left out any with `exclude`.
    keys = handler.signature.names_under(old.args) if handler and old.exact is None else {}

    def differs(name: str) -> bool:
        if name not in old.material and name in keys:
            return bool(canonical(old.args[keys[name]]) != canonical(new.args.get(keys[name])))
        if name not in old.material:
            # The tool has gained the argument since.
            return name not in new.defaulted
        left_out = name in new.defaulted and name not in new.spelled_out
        if left_out and name in old.defaulted and keys.get(name, name) == name:
            # Whatever its default was then, and is now.
            return False
        if old.exact is not None and new.exact is not None and old.exact.get(name) != new.exact.get(name):
            return True
        return old.material[name] != new.material[name]

    return [*filter(differs, new.material)]


def fingerprint(terms: Terms) -> str:
    """A stored format: enough to tell a repeat from a conflict, once the arguments are erased.

    One short hash is of them all. The other leaves out defaults, which a tool may change or gain.
    """
    if terms.fingerprint is not None:
        return terms.fingerprint
    # Rows with no `exact` took each argument with an alias for defaulted.
    knows_defaults = terms.exact is not None or terms.args.keys() <= terms.shown.keys()
    return "".join(_hashes(terms, terms.exact)[: 1 + knows_defaults])


def _hashes(terms: Terms, exact: dict[str, str] | None) -> tuple[str, str]:
    whole = {name: [each, (exact or {}).get(name), exact is None] for name, each in terms.material.items()}
    given = {name: each for name, each in whole.items() if name not in terms.defaulted}
    return digest(whole, length=_PRINT_CHARS), digest(given, length=_PRINT_CHARS)


def _fits(kept: str, new: Terms) -> bool:
    """Where it can't be told whether a default was the same then, that is a conflict."""
    if new.fingerprint is not None:
        return kept == new.fingerprint
    return any(
        kept.startswith(whole) or (kept[_PRINT_CHARS:] == given and not new.spelled_out)
        for whole, given in (_hashes(new, new.exact), _hashes(new, None))
    )


@contextmanager
def _refusing(handler: Handler, model: BaseModel) -> Iterator[None]:
    """Serializers and a contract's functions are a user's code, and some valid values can't be compared."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        problem = clean(masked(f"{type(error).__name__}: {error}", [*secrets_in(model)]), 300)
        what = "identity, amount, authority, locks or budget"
        message = f"The {what} of {handler.key} can't be worked out ({problem})."
        raise Refused("invalid_args", message, "Check the arguments, or have the contract fixed.") from None


def _known(handler: Handler, model: BaseModel, args: Message, awaited: Message) -> tuple[Message, Terms]:
    """The values of the arguments, and the terms that follow from those alone."""
    signature, given = handler.signature, handler.signature.names_under(args)
    values, whole = _spellings(model)
    if nested := [name for name in values if name in given and isinstance(args[given[name]], dict | list)]:
        # What a default deep inside makes afresh each time says nothing of the intention.
        again = _spellings(signature.read(args, [given[name] for name in awaited]))
        for ours, theirs in zip((values, whole), again, strict=True):
            ours |= {name: _steady(ours[name], theirs[name]) for name in nested}
    values, whole = values | awaited, whole | awaited
    material = [name for name in values if name not in handler.contract.cosmetic]
    fields = signature.fields
    defaulted = [name for name in material if name not in given or _is_default(fields[name], whole[name])]
    return values, Terms(
        args=args,
        material={name: digest(values[name], length=16) for name in material},
        exact={name: digest(whole[name], length=16) for name in material if whole[name] != values[name]},
        defaulted=tuple(defaulted),
        spelled_out=tuple(name for name in defaulted if name in given),
        **_shown(model),
    )


def _shown(model: BaseModel) -> Message:
    secrets = tuple(secrets_in(model))
    try:
        return {"shown": model.model_dump(mode="json", warnings=False), "secrets": secrets}
    except Exception:
        return {"shown": masked(values_of(model), secrets), "secrets": secrets}


def _spellings(model: BaseModel) -> tuple[Message, Message]:
    values = values_of(model)
    return values, {name: _whole(value, values[name]) for name, value in model}


def _steady(one: Any, other: Any) -> Any:
    """What two readings of the same value have in common."""
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _steady(item, other.get(key)) for key, item in one.items()}
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return [*map(_steady, one, other)]
    return one if one == other else None


def _whole(value: Any, serialized: Any) -> Any:
    """With the fields that a serializer leaves out, and the digits that it rounds."""
    try:
        return canonical(value)
    except ValueError:
        # Only its serializer can say what it is.
        return serialized


def _is_default(field: Any, value: Any) -> bool:
    return not field.is_required() and field.default_factory is None and _whole(field.default, ()) == value


def _pinned(handler: Handler, model: BaseModel, args: Message) -> Message:
    """Each send must carry the values that were shown, even if a default has changed or is made afresh."""
    signature = handler.signature
    again = signature.read(args) if any(isinstance(each, dict | list) for each in args.values()) else model
    for name, value in model:
        if name not in model.model_fields_set or value != getattr(again, name):
            # A default needn't be valid as an input: `cents: int = None`.
            with suppress(Refused, ValueError):
                pinned = signature.replacing(args, {name: to_json(value)})
                signature.read(pinned)
                args = pinned
    return args


def _hide_literals(handler: Handler, name: str, value: Any) -> Any:
    """An argument that mixes `$from` with literals can't be validated yet, so its secrets can't be found."""
    if not handler.signature.may_hold_secret(name) or (isinstance(value, dict) and "$from" in value):
        return value
    return "(shown once it is known)"


def _amount(handler: Handler, model: BaseModel) -> Money | None:
    if (function := handler.options.get("amount")) is None:
        return None
    value, currency = function(model)
    money = Money(value=Decimal(str(value)), currency=clean(str(canonical(currency)).strip().upper(), 16))
    if money.value.copy_abs() > MOST_AMOUNT:
        raise Refused("limit", f"The amount is not within {MOST_AMOUNT:,}.", "Check its unit.")
    if -int(money.value.as_tuple().exponent) > limits.AMOUNT_PLACES:
        message = f"The amount has more than {limits.AMOUNT_PLACES} decimal places."
        raise Refused("limit", message, "Round it to its currency's smallest unit.")
    return money


def _authority(handler: Handler, model: BaseModel) -> str | None:
    role = handler.options.get("authority")
    role = role(model) if callable(role) else role
    return None if role is None else clean(role, limits.NAME_CHARS)


def _locks(handler: Handler, model: BaseModel) -> tuple[str, ...]:
    found = handler.options["locks"](model) if handler.options.get("locks") else ()
    names = sorted({clean(name, 400) for name in ([found] if isinstance(found, str) else found)})
    if len(names) > limits.LOCKS_PER_STEP:
        raise Refused("limit", f"It needs more than {limits.LOCKS_PER_STEP} locks.", "Split the step.")
    return tuple(names)
