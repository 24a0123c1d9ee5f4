"""Request bodies, read within limits."""

import asyncio
import json
import math
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request

from counterfoil.client.sender import plain
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.habits import number, without_repeats
from counterfoil.model.values import clean

MOST_BYTES = limits.PLAN_BYTES + limits.ARGS_BYTES
SECONDS = 30
FORM_FIELDS = 500
MOST_DIGITS = 4000


async def read(request: Request) -> bytes:
    message = f"The body is larger than {MOST_BYTES:,} bytes."
    too_large = Refused("too_large", message, "Pass large data by reference.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BYTES:
                    raise too_large
    except (ClientDisconnect, TimeoutError):
        raise Refused("malformed", "The body didn't arrive whole.", "Send it again.") from None
    return bytes(body)


def parsed(text: bytes | str, what: str = "body") -> Any:
    try:
        value = json.loads(text, object_pairs_hook=without_repeats, parse_int=_integer, parse_float=_fraction)
    except RecursionError:
        message = f"The {what} is nested more than {limits.NESTING} deep."
        raise Refused("limit", message, "Pass large data by reference.") from None
    except ValueError as error:
        raise Refused("malformed", f"The {what} is not JSON: {clean(error, 120)}.", "Correct it.") from None
    return plain(value, what, MOST_BYTES)


async def form(request: Request) -> dict[str, str]:
    try:
        fields = parse_qsl((await read(request)).decode(), keep_blank_values=True, max_num_fields=FORM_FIELDS)
    except ValueError:
        raise Refused("malformed", "That is not a form of this page.", "Load the page again.") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _integer(text: str) -> int:
    if len(text) > MOST_DIGITS:
        # Python's own error advises changing a setting of the interpreter.
        raise ValueError(f"a number has more than {MOST_DIGITS:,} digits")
    return int(text)


def _fraction(text: str) -> int | float | str:
    # Infinity is refused, with its field.
    return number(text) if math.isfinite(float(text)) else math.inf
