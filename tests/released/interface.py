"""Everything that a program can be written against, as lines of text."""

import dataclasses
import enum
import inspect
import pkgutil
from functools import cache
from importlib import import_module
from unittest import mock

from pydantic import BaseModel

from counterfoil import connectors, frameworks
from counterfoil.cli import _parser
from counterfoil.web import _app

MODULES = [
    *("", ".types", ".testing", ".workflow", ".web", ".mcp", ".notify", ".sandbox", ".frameworks", ".codec"),
    *(
        f"{package.__name__.removeprefix('counterfoil')}.{each.name}"
        for package in (frameworks, connectors)
        for each in pkgutil.iter_modules(package.__path__)
        if not each.name.startswith("_")
    ),
]
# Users are given these, and never make one.
GIVEN = {"Client", "Recall", "SyncClient", "SyncRecall", "SyncTransaction", "Tool", "Transaction", "Site"}
GIVEN |= {"Answer", "SyncTools", "Tools"}
PROBES = ("/healthz", "/readyz")


@cache
def interface():
    return sorted({*_python(), *_command(), *_routes()})


def _python():
    for module in (import_module(f"counterfoil{name}") for name in MODULES):
        for name in module.__all__:
            yield from _thing(f"{module.__name__}.{name}", getattr(module, name))


def _thing(path, thing):
    yield path
    if inspect.isroutine(thing):
        yield from _parameters(path, thing)
    elif inspect.isclass(thing):
        ours = [each for each in thing.__mro__ if each.__module__.startswith("counterfoil.")]
        if issubclass(thing, BaseModel):
            yield from (f"{path}.{name}" for name in thing.model_fields)
        elif issubclass(thing, enum.Enum):
            yield from (f"{path}.{each.name} = {each.value}" for each in thing)
        elif thing.__name__ not in GIVEN:
            yield from _parameters(path, thing.__init__)
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        for name in {*(name for each in ours for name in vars(each)), *(each.name for each in fields)}:
            if not name.startswith(("_", "model_")) and not issubclass(thing, enum.Enum):
                yield from _thing(f"{path}.{name}", getattr(thing, name, None))


def _parameters(path, function):
    named = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(named, 1):
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{path}({place}: {each.name})"
        elif each.kind is each.KEYWORD_ONLY:
            yield f"{path}({each.name}=)"


def _command():
    [verbs] = _parser()._subparsers._group_actions
    for verb, parser in verbs.choices.items():
        yield from (f"$ counterfoil {verb} {flag}" for flag in parser._option_string_actions)


def _routes():
    with mock.patch.object(_app, "_with_headers", lambda app: app):
        app = _app.build(None)
    yield from (f"GET {each.path}" for each in app.routes if getattr(each, "path", "") in PROBES)
    described = app.openapi()
    for path, methods in described["paths"].items():
        for method, about in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (
                f"{route} ?{each['name']}" for each in about.get("parameters", ()) if each["in"] == "query"
            )
            body = (
                about.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            )
            yield from (f"{route} {{{name}}}" for name in _fields(body, described["components"]["schemas"]))


def _fields(schema, named):
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]]
    yield from schema.get("properties", ())
    for each in schema.get("anyOf", ()):
        yield from _fields(each, named)
