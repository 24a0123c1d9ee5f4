"""Looking for what an erasure should have removed, without any of the code that erases."""

import json
import sqlite3
from contextlib import closing

import psycopg
from temporalio.api.workflowservice.v1 import DescribeActivityExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

ANN = "ann.lee@example.com"


def dump(ledger):
    """Every row of every table, in lower case, given a harness or a ledger's URL."""
    if not isinstance(ledger, str):
        return "\n".join(ledger._cluster.ledger.database.connection.iterdump()).lower()
    if ledger.startswith("sqlite"):
        with closing(sqlite3.connect(ledger.removeprefix("sqlite:///"))) as db:
            return "\n".join(db.iterdump()).lower()
    with psycopg.connect(ledger) as db:
        tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        rows = (row for (table,) in tables for row in db.execute(f"SELECT * FROM {table}"))
        return "\n".join(map(repr, rows)).lower()


def rows(w, query):
    return w._cluster.ledger.database.connection.execute(query).fetchall()


async def histories(temporal, queue):
    """By id: the bytes of each workflow's runs and of each standalone activity, in lower case."""
    found = {}

    async def add(name, reading):
        try:
            found[name] = found.get(name, b"") + json.dumps(name).encode() + (await reading).lower()
        except RPCError as error:
            assert error.status is RPCStatusCode.NOT_FOUND

    async def of_run(run):
        events = (await temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()).events
        return b"".join(each.SerializeToString() for each in events)

    async def of_activity(each):
        request = DescribeActivityExecutionRequest(
            namespace=temporal.namespace,
            activity_id=each.activity_id,
            include_input=True,
            include_outcome=True,
        )
        return (await temporal.workflow_service.describe_activity_execution(request)).SerializeToString()

    async for each in temporal.list_workflows(f"TaskQueue = '{queue}'"):
        await add(each.id, of_run(each))
    async for each in temporal.list_activities(f"TaskQueue = '{queue}'"):
        await add(each.activity_id, of_activity(each))
    return found
