"""The names of intents, tenants, agents and people, and the workflow ids that are made from them."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping

from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.values import digest

# Servers on PostgreSQL and MySQL hold 255 characters, and the setting that enforces that counts bytes.
TEMPORAL_ID_BYTES = 255
HASH_CHARS = 20
_SCOPED = re.compile(rf"(.+)/[\w-]{{1,32}}/[0-9a-f]{{{HASH_CHARS}}}")
OUR_KEY = re.compile("cf_[0-9a-f]{40}")
ERASED_PREFIX = "erased-"
_ERASED = re.compile(rf"{ERASED_PREFIX}[0-9a-f]{{{HASH_CHARS}}}")
_HASHED = re.compile(rf"sha256:[0-9a-f]{{{HASH_CHARS}}}")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def checked_name(kind: str, name: object) -> str:
    """An intent, a tenant, an agent or a person."""
    forbidden = {"intent": "::", "tenant": ":", "label's name": "="}.get(kind)
    if not isinstance(name, str) or not name.strip():
        problem = "is missing"
    elif len(name) > limits.NAME_CHARS or len(name.encode(errors="replace")) > 2 * limits.NAME_CHARS:
        remedy = f"Use at most {limits.NAME_CHARS} characters."
        raise Refused("limit", f"The {kind} is too long.", remedy, field=kind)
    elif _CONTROL.search(name) or (forbidden and forbidden in name):
        problem = "has a control character" + (f" or {forbidden!r}" if forbidden else "")
    else:
        return name.strip()
    code = "invalid_plan" if kind == "intent" else "invalid_args"
    raise Refused(code, f"The {kind} {problem}.", f"Give the {kind} as one line of text.", field=kind)


def workflow_id(tenant: str | None, intent: str) -> str:
    return f"{tenant}::{intent}" if tenant else intent


def tenant_of(workflow: str) -> str | None:
    tenant, has_tenant, _ = workflow.partition("::")
    return tenant if has_tenant else None


def superseded_workflow(tx: str) -> str:
    """For a transaction that has given its intent up to a later run."""
    return f"counterfoil::superseded::{tx}"


def erased_intent(workflow: str) -> str:
    """A stored format: the intent that a transaction has once it is erased. Its own still finds it."""
    intent = workflow.split("::", 1)[-1]
    return (
        intent if _ERASED.fullmatch(intent) else ERASED_PREFIX + digest("intent", workflow, length=HASH_CHARS)
    )


def erased_workflow(workflow: str) -> str:
    return workflow_id(tenant_of(workflow), erased_intent(workflow))


def hashed_reference(reference: str) -> str:
    """A stored format: what is kept of a provider's reference that mustn't be. Evidence still matches it."""
    return reference if _HASHED.fullmatch(reference) else f"sha256:{digest(reference, length=HASH_CHARS)}"


def scope_of(intent: str) -> str | None:
    """The scope that gave an intent, as core/scopes.py writes them."""
    return found[1] if (found := _SCOPED.fullmatch(intent)) else None


def temporal_id(name: str, most_bytes: int = TEMPORAL_ID_BYTES) -> str:
    """A name as every Temporal server can hold it. This is a stored format."""
    if len(whole := name.encode()) <= most_bytes:
        return name
    # No tenant and intent make a name with two double colons.
    tail = f"::sha256::{hashlib.sha256(whole).hexdigest()[:32]}"
    return whole[: most_bytes - len(tail)].decode(errors="ignore") + tail


def same_name(one: str, other: str) -> bool:
    return name_key(one) == name_key(other)


def name_key(name: str) -> str:
    """One spelling for names that differ only in letter case, spacing, or characters that don't show."""
    shown = name if name.isascii() else "".join(each for each in name if unicodedata.category(each) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", shown).casefold().split())


def checked_labels(labels: object) -> dict[str, str]:
    """A whole number, such as a prompt's version, counts as its digits."""
    if not isinstance(labels, Mapping):
        remedy = 'Give names and values, as in {"prompt": "v42"}.'
        raise Refused("invalid_args", "The labels are not a mapping.", remedy, field="labels")
    if len(labels) > limits.LABELS:
        remedy = f"Use at most {limits.LABELS}."
        raise Refused("limit", f"There are {len(labels)} labels.", remedy, field="labels")
    checked = {}
    for name, value in labels.items():
        try:
            name = checked_name("label's name", name)
            checked[name] = checked_name(f"label {name!r}", str(value) if type(value) is int else value)
        except Refused as refused:
            raise Refused(refused.code, refused.message, refused.remedy, field="labels") from None
    if len({*map(name_key, checked)}) < len(labels):
        message = "Two labels have names that differ only in letter case or spacing."
        raise Refused("invalid_args", message, "Keep the one that you mean.", field="labels")
    return checked


def with_labels(labels: Mapping[str, str], more: object) -> dict[str, str]:
    """Each of `more` takes the place of any that has its name, in whatever letter case."""
    added = checked_labels(more)
    names = {*map(name_key, added)}
    return {name: value for name, value in labels.items() if name_key(name) not in names} | added
