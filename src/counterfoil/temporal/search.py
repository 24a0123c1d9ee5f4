"""Search attributes. Setting one that isn't registered wedges a workflow, so a worker looks first."""

from contextlib import suppress

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError

SEARCH_TEXT = {
    "status": SearchAttributeKey.for_keyword("CounterfoilStatus"),
    "agent": SearchAttributeKey.for_keyword("CounterfoilAgent"),
    "tenant": SearchAttributeKey.for_keyword("CounterfoilTenant"),
}
SEARCH_PERSON = SearchAttributeKey.for_bool("CounterfoilNeedsPerson")


async def are_registered(client: Client) -> bool:
    """Asked with a query, since a worker often may not use the operator service."""
    tests = [*(f"{key.name} = ''" for key in SEARCH_TEXT.values()), f"{SEARCH_PERSON.name} = true"]
    try:
        await client.count_workflows(" AND ".join(tests))
    except RPCError:
        return False
    return True


async def register(client: Client) -> None:
    kinds = {key.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD for key in SEARCH_TEXT.values()}
    kinds[SEARCH_PERSON.name] = IndexedValueType.INDEXED_VALUE_TYPE_BOOL
    if not await are_registered(client):
        with suppress(RPCError):
            request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=kinds)
            await client.operator_service.add_search_attributes(request)
