"""What a ledger shows, as JSON, and whether it still shows what it did."""

import json
from datetime import UTC, datetime
from decimal import Decimal

from tests.released.ledgers import engine_for

VIEWS = ("transactions", "operations", "decisions", "postings")
# What the passing of time changes.
AGEING = {"raised", "choices"}


def losses(new, old, path=""):
    """What a report said, and no longer does. It may have gained fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old:
            if name not in new:
                yield f"{path}.{name} has gone"
            elif name not in AGEING:
                yield from losses(new[name], old[name], f"{path}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        for place, pair in enumerate(zip(new, old, strict=True)):
            yield from losses(*pair, f"{path}[{place}]")
    elif new != old:
        yield f"{path} was {old!r}, and is {new!r}"


async def reports(client, unlisted=()):
    """By intent. `unlisted` are those that have been erased or pruned."""
    tenants = {each.intent: each.tenant for each in (await client.list()).transactions if not each.erased_at}
    return {
        intent: _json(await (await client.acting_as("agent", tenant).get(intent)).report())
        for intent, tenant in (tenants | dict.fromkeys(unlisted)).items()
    }


async def overviews(client):
    recalls = [await client.get_recall(each.id) for each in (await client.recalls()).recalls]
    return {
        "halts": [*map(_json, await client.halts())],
        "recalls": [_json(await each.report()) for each in recalls],
        "erasures": _json(await client.erasures()),
        "exposure": _json(await client.exposure()),
        "stats": _json(await client.stats()),
        "paused": sorted(each.name for each in await client.tools() if each.paused),
    }


def view_rows(url, view, columns=None):
    """The same on both databases, and in the same order."""
    engine = engine_for(url)
    with engine.connect() as connection:
        found = connection.exec_driver_sql(f"SELECT {', '.join(columns or '*')} FROM counterfoil_v1_{view}")
        rows = [{name: _cell(name, value) for name, value in row.items()} for row in found.mappings()]
    engine.dispose()
    return sorted(rows, key=lambda row: json.dumps([row[name] for name in sorted(row, key=_is_time)]))


def _is_time(column):
    return column.endswith("_at")


def _cell(column, value):
    if value is not None and _is_time(column):
        moment = datetime.fromisoformat(value).replace(tzinfo=UTC) if isinstance(value, str) else value
        return moment.timestamp()
    if column == "labels" and value is not None:
        return json.dumps(json.loads(value) if isinstance(value, str) else value, sort_keys=True)
    return f"{Decimal(str(value)):.2f}" if column == "amount" and value is not None else value


def _json(model):
    return model.model_dump(mode="json")
