"""Calls a tool and its hooks with the operation that the runtime would give them, one attempt at a time."""

import asyncio
import inspect
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import counterfoil as cf
from counterfoil.authoring.catalog import Catalog

VERDICTS = (cf.Rejected, cf.NotExecuted, cf.Pending, cf.PartlyExecuted)


class Call:
    def __init__(self, catalog, key, args, **links):
        self.catalog, self.handler = catalog, catalog[key]
        name = uuid.uuid4().hex
        deadline = datetime.now(UTC) + timedelta(hours=1)
        self.op = cf.Operation(
            id=name, key=name, intent="test", agent="test", attempt=0, deadline=deadline, args=args, **links
        )

    def send(self):
        self.op = replace(self.op, attempt=self.op.attempt + 1)
        effect, problem = self.handler.signature.returns.store(self.hook("send"))
        assert problem is None
        result = self.handler.signature.returns.restore(effect.result)
        self.op = replace(self.op, result=result, reference=effect.reference)
        return self.op.result

    def outcome(self):
        """Send, and name what the runtime would make of it."""
        try:
            self.send()
        except VERDICTS as verdict:
            return type(verdict).__name__
        except AssertionError:
            raise
        except Exception:
            return "unknown"
        return "executed"

    def hook(self, name):
        return _finish(self.handler.calls[name](self.op))

    def lookup(self):
        return self.hook("lookup")

    def undo(self):
        return Call(self.catalog, f"{self.handler.key}.compensation", self.op.args, undoes=self.op)

    def confirm(self):
        return Call(self.catalog, f"{self.handler.key}.confirm", self.op.args, confirms=self.op)


def call(tool, /, **args):
    catalog = Catalog([tool])
    return Call(catalog, tool.name, catalog[tool.name].signature.read(args))


def sent(tool, /, **args):
    made = call(tool, **args)
    made.send()
    return made


def run_plan(tools, plan):
    """Send each step in order, and return the calls."""
    calls = {}
    for step in cf.Plan.model_validate(plan).steps:
        args = dict(step.args)
        for name, value in step.args.items():
            if isinstance(value, dict):
                earlier, field = value["$from"].split(".")
                args[name] = getattr(calls[earlier].op.result, field)
        calls[step.id] = sent(tools[step.tool], **args)
    return list(calls.values())


def _finish(result):
    return asyncio.run(result) if inspect.iscoroutine(result) else result
