"""Contracts for the tools of a server that we know nothing about, as tools or as Python to be refined."""

import os
import shlex
from collections.abc import Collection, Mapping
from inspect import Signature
from typing import NamedTuple

from counterfoil.authoring.tools import Tool, tool
from counterfoil.engine.blueprint import PAUSE_ALLOWANCE
from counterfoil.mcp._arguments import LEFT_OUT, identifier, parameters, unsupported
from counterfoil.mcp._listing import built_in_tools
from counterfoil.mcp._upstream import Upstream, usable_name
from counterfoil.model.errors import Rejected, SetupError
from counterfoil.model.plan import ANOTHER, did_you_mean
from counterfoil.model.values import Message, clean

# What most MCP clients wait for a call.
TIMEOUT = 60
# As soon as no attempt can still land, since only then may a person say that it didn't happen.
RESOLVE_WITHIN = TIMEOUT + PAUSE_ALLOWANCE
# The ledger's key is among them.
OUR_SETTINGS = ("COUNTERFOIL_", "TEMPORAL_")

_HEAD = f'''\
"""Contracts for the tools of an MCP server, to be refined. `counterfoil mcp --worker FILE` serves them.

Each write begins with the safest contract:

- effect="irreversible": a person approves each call. One with a compensation is "compensatable".
- identity=[...]: a call with the same values of these is the same call, and is done once.
- repeatable=True: the agent may ask for one more, by citing the last receipt.
- attempts=1: a call that did nothing has failed. Raise this if you add a lookup, to have it sent again.
- No lookup: after an error or a lost answer, a person is asked what happened, once resolve_within has passed.
  To spare them, add a lookup, or name the errors that mean that nothing happened, in rejected=.
"""

import os

import counterfoil as cf
from counterfoil.mcp import Upstream

env = {{name: value for name, value in os.environ.items() if not name.startswith({OUR_SETTINGS})}}
'''
_TAKEN_IN_FILE = {"os", "cf", "Upstream", "env", "server", "runtime"}


class Draft(NamedTuple):
    upstream_name: str
    options: Message
    """For `Upstream.tool`."""


class Wrapping:
    def __init__(self, command: str, reads: Collection[str]) -> None:
        """It starts the server once, to list its tools. `reads` are those that the user says only read."""
        self.target = _target(command)
        env = {name: value for name, value in os.environ.items() if not name.startswith(OUR_SETTINGS)}
        self.upstream = Upstream(self.target, env=env)
        offered = self.upstream._offered
        if not offered:
            raise SetupError("The MCP server has no tools, so there is nothing to guard. Check its command.")
        names = _names(offered)
        # A read may be named as the server has it, or as we show it.
        self.reads = {name for name, ours in names.items() if name in reads or ours in reads}
        for name in sorted({*reads} - {*names, *names.values()}):
            remedy = did_you_mean(name, offered).strip() or f"It has: {clean(', '.join(offered), 1000)}."
            raise SetupError(f"--read names {name!r}, which the server doesn't have. {remedy}")
        self.said_to_read = [
            name
            for name, each in offered.items()
            if name not in self.reads and each.annotations and each.annotations.read_only_hint
        ]
        """By the server's own hints, which decide nothing."""
        self.problems = {
            name: why for name, each in offered.items() if (why := unsupported(each.input_schema))
        }
        self.drafts = [
            Draft(
                name,
                ({} if names[name] == usable_name(name) else {"name": names[name]})
                | (_read() if name in self.reads else _write(each.input_schema))
                | ({"sends_null": True} if _has_nulls(each.input_schema) else {}),
            )
            for name, each in offered.items()
        ]

    def tools(self) -> list[Tool]:
        return [self.upstream.tool(each.upstream_name, **each.options) for each in self.drafts]

    def with_retired(self, earlier: Mapping[str, Message]) -> tuple[list[Tool], dict[str, Message]]:
        """The tools, and the schema of each by our name, to be given as `earlier` at the next start.

        One that the server has dropped stays, retired, since a person may still have a call of it to settle.
        """
        tools = self.tools()
        offered = self.upstream._offered.values()
        schemas = {ours.name: each.input_schema for ours, each in zip(tools, offered, strict=True)}
        gone = [_retired(name, schema) for name, schema in earlier.items() if name not in schemas]
        return tools + gone, {**earlier, **schemas}

    def as_python(self) -> str:
        """All that the server chose is written by `repr`, or is made of letters, digits and `_`."""
        taken, blocks = {*_TAKEN_IN_FILE}, {}
        for name, options in self.drafts:
            taken.add(variable := identifier(name, taken))
            lines = [repr(name), *(f"{option}={value!r}" for option, value in options.items())]
            blocks[variable] = f"{variable} = server.tool(\n{_indented(lines, 1)})\n"
        runtime = f"runtime = cf.Runtime(\n    tools=[\n{_indented(blocks, 2)}    ],\n)\n"
        return "\n".join([f"{_HEAD}server = Upstream({self.target!r}, env=env)\n", *blocks.values(), runtime])


def _read() -> Message:
    # A read that fails has changed nothing, so the model can have the error at once.
    return {"effect": "read_only", "rejected": ".*", "timeout": TIMEOUT}


def _write(schema: Message) -> Message:
    """With no lookup and no `dedupes_for`, it is never sent again by itself."""
    arguments = [each.name for each in parameters(schema, set(), {ANOTHER}).values()]
    return {
        "effect": "irreversible",
        "identity": arguments,
        "repeatable": True,
        "attempts": 1,
        "resolve_within": RESOLVE_WITHIN,
        "timeout": TIMEOUT,
    }


def _has_nulls(schema: Message) -> bool:
    return any(
        each.default is LEFT_OUT for each in parameters(schema, set(), set(), sends_null=True).values()
    )


def _retired(name: str, schema: Message) -> Tool:
    def send(**_: object) -> None:
        raise Rejected("the MCP server no longer has this tool")

    vars(send)["__signature__"] = Signature([*parameters(schema, set(), {ANOTHER}, sends_null=True).values()])
    return tool(name=name, retired=True, **_write(schema))(send)


def _names(offered: Collection[str]) -> dict[str, str]:
    """Ours for each of the server's. One that needs no respelling keeps its own, whatever the order."""
    taken, names = {each.name for each in built_in_tools()}, {}
    for name in sorted(offered, key=lambda each: (usable_name(each) != each, each)):
        ours = usable_name(name)
        while ours in taken:
            ours = usable_name(f"{ours}_")
        taken.add(ours)
        names[name] = ours
    return names


def relative_path_in(command: str) -> str | None:
    """A word that names a place by way of the working folder. One with no dot or slash may be a verb."""
    target = _target(command)
    for word in (each.rpartition("=")[2] for each in (target if isinstance(target, list) else ())):
        is_here = {".", "/"} & {*word} and not os.path.isabs(word) and os.path.exists(word)
        if is_here or word.startswith(("./", "../")):
            return word
    return None


def _target(command: str) -> str | list[str]:
    if command.strip().startswith(("http://", "https://")):
        return command.strip()
    try:
        if words := shlex.split(command, posix=os.name == "posix"):
            return words
    except ValueError as error:
        raise SetupError(f"The command after --wrap can't be read: {error}. Check its quotes.") from None
    raise SetupError('--wrap needs the command of an MCP server, as in --wrap "mcp-server-git".')


def _indented(lines: Collection[str], depth: int) -> str:
    return "".join(f"{'    ' * depth}{line},\n" for line in lines)
