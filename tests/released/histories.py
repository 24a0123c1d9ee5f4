"""Fetching, reading and replaying workflow histories."""

import json

from google.protobuf.json_format import ParseDict
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from counterfoil.model.protocol import names
from counterfoil.temporal.workflows import WORKFLOWS


async def fetch(temporal, queue):
    """Each run of a transaction or a recall, and of each other kind the longest that has ended."""
    kept = {}
    async for each in temporal.list_workflows(f"TaskQueue = '{queue}'"):
        own = each.workflow_type in (names.TRANSACTION, names.RECALL)
        if own or each.close_time:
            name = f"{each.id}-{each.run_id[-4:]}" if own else each.id.split("::")[1]
            history = await temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
            if name not in kept or len(history.events) > len(kept[name]["history"]["events"]):
                kept[name] = {"workflow": each.id, "history": history.to_json_dict()}
    return kept


async def replay_failures(histories, converter=DataConverter.default):
    async def each():
        for kept in histories:
            yield WorkflowHistory.from_json(kept["workflow"], kept["history"])

    replayer = Replayer(workflows=WORKFLOWS, data_converter=converter)
    return (await replayer.replay_workflows(each(), raise_on_replay_failure=False)).replay_failures


def workflow_type(kept):
    return kept["history"]["events"][0]["workflowExecutionStartedEventAttributes"]["workflowType"]["name"]


async def in_words(kept, converter):
    """A history as one text, with its payloads decoded and decrypted."""

    async def opened(value):
        if isinstance(value, dict) and {"metadata", "data"} <= value.keys():
            [payload] = await converter.payload_codec.decode([ParseDict(value, Payload())])
            return payload.data.decode(errors="replace")
        if isinstance(value, dict):
            return "\n".join([f"{name}: {await opened(each)}" for name, each in value.items()])
        if isinstance(value, list):
            return "\n".join([await opened(each) for each in value])
        return value if isinstance(value, str) else json.dumps(value)

    return await opened(kept["history"])
