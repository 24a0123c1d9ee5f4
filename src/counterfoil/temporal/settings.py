"""Where Temporal is, and how to talk to it: the SDK's own configuration, and three settings of ours."""

import asyncio
import os
import pkgutil
import sys
from typing import Any

from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from counterfoil.model.errors import SetupError, Unavailable
from counterfoil.temporal import forks

CONNECT_SECONDS = 8.0


def task_queue(given: str | None = None) -> str:
    return given or os.environ.get("COUNTERFOIL_TASK_QUEUE", "").strip() or "counterfoil"


def ledger_url(given: str | None = None) -> str | None:
    return given or os.environ.get("COUNTERFOIL_LEDGER", "").strip() or None


def configured() -> dict[str, Any] | None:
    """The options for `Client.connect`, if an address is set."""
    try:
        options = dict(ClientConfig.load_client_connect_config())
    except Exception as error:
        raise SetupError(
            f"Temporal's configuration can't be read: {error}. Check the TEMPORAL_* settings."
        ) from None
    return options if options.get("target_host") else None


def names_own_server() -> bool:
    """Whether the user has a Temporal server or a ledger of their own, in place of the embedded one."""
    return bool(configured() or ledger_url())


async def connect(options: dict[str, Any]) -> Client:
    converter = data_converter()
    try:
        return await asyncio.wait_for(_connect(options | {"data_converter": converter}), CONNECT_SECONDS)
    except (RuntimeError, RPCError, TimeoutError, ValueError) as error:
        cause = "" if "refused" in str(error) or not str(error) else f" ({str(error)[:300]})"
        remedy = "Start it, or correct TEMPORAL_ADDRESS."
        if cause and options.get("tls"):
            remedy = "Check TEMPORAL_ADDRESS, TEMPORAL_API_KEY and the TEMPORAL_TLS settings."
        raise Unavailable(
            f"No Temporal server answered at {options['target_host']}{cause}. {remedy}"
        ) from None


async def _connect(options: dict[str, Any]) -> Client:
    try:
        return await Client.connect(**options)
    except AssertionError as error:
        if not forks.is_from_fork(error):
            raise
    client = forks.relayed(await Client.connect(**options, lazy=True))
    await client.workflow_service.get_system_info(GetSystemInfoRequest())
    return client


def data_converter() -> DataConverter:
    name = os.environ.get("COUNTERFOIL_DATA_CONVERTER", "").strip()
    if not name:
        return DataConverter.default
    # An installed command doesn't look in the working directory by itself.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    remedy = "Set COUNTERFOIL_DATA_CONVERTER to MODULE:NAME of a temporalio DataConverter."
    try:
        found = pkgutil.resolve_name(name)
        found = found() if callable(found) else found
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(f"{name} can't be loaded: {error}. {remedy}") from None
    if not isinstance(found, DataConverter):
        raise SetupError(f"{name} is a {type(found).__name__}. {remedy}")
    return found
