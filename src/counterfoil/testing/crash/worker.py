"""A worker under test: the user's runtime, with an injector, on the trial's own ledger and task queues."""

import asyncio
import sys
from dataclasses import replace
from typing import Any, cast

from temporalio.client import Client

from counterfoil.authoring.policy import Approver
from counterfoil.hosting.loading import load_runtime
from counterfoil.hosting.runtime import Runtime
from counterfoil.model.errors import SetupError, Unavailable
from counterfoil.model.values import Message
from counterfoil.temporal import worker
from counterfoil.testing.crash.examine import tidy, watch
from counterfoil.testing.crash.injector import Injector
from counterfoil.testing.crash.link import Link

# Slow to import, and safe to fork afterwards, since importing them starts and opens nothing.
_LIBRARIES = {"alembic", "pydantic", "sqlalchemy", "temporalio", "anyio", "certifi", "httpcore", "httpx"}
_LIBRARIES |= {"boto3", "botocore", "psycopg", "stripe"}


class _EveryRole(tuple[str, ...]):
    # A role may be a function of the arguments, so no list of them can be made.
    def __contains__(self, role: object) -> bool:
        return True


def main(link: Link, config: Message) -> None:
    try:
        runtime = load_runtime(config["worker"])
        asyncio.run(_serve(runtime, link, config))
    except (SetupError, Unavailable) as error:
        link.send("failed", text=str(error))


async def _serve(runtime: Runtime, link: Link, config: Message) -> None:
    queues = _isolate(runtime, config)
    injector = Injector(link, config)
    runtime._probes.append(injector)
    client = await Client.connect(config["address"])
    async with worker.running(runtime, client, config["queue"], config["ledger"]) as engine:
        await injector.attach(engine)
        rules = runtime._rules
        contracts = [each.contract for each in rules.catalog.values()]
        waits = [2 * each.timeout + (each.lag or 0) + each.delay for each in contracts]
        link.send("ready", queues=queues, longest_wait=max(waits, default=0) + rules.pause_allowance)
        async for examined in watch(injector, link, config):
            loaded = [name for name in list(sys.modules) if name.partition(".")[0] in _LIBRARIES]
            link.send("examined", **examined, libraries=[] if config["boundary"] else loaded)
        await tidy(injector, config)
        link.send("tidied")


def _isolate(runtime: Runtime, config: Message) -> list[str]:
    """Fit the runtime to the trial. Returns the task queues of the tools that have their own."""
    queues = set()
    for handler in runtime._rules.catalog.values():
        options = cast(dict[str, Any], handler.options)
        if handler.queue:
            options["queue"] = f"{config['main']}-{handler.queue}"
            queues.add(options["queue"])
        elif config["local"]:
            options["local"] = True
    if runtime._notify:
        # Nobody should be paged for a gate or a case that only a trial has.
        runtime._notify = lambda _: None
    policy = runtime._rules.policy
    if policy.approvers:
        keys = [config["public_key"]] if any(each.keys for each in policy.approvers) else []
        tester = Approver(name=config["tester"], keys=tuple(keys)).model_copy(update={"roles": _EveryRole()})
        runtime._rules = replace(
            runtime._rules, policy=policy.model_copy(update={"approvers": (*policy.approvers, tester)})
        )
    return sorted(queues)
