"""A worker's `/readyz` and `/healthz`. They are served on its event loop, so a blocked loop shows too."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from http import HTTPStatus

from counterfoil._serving import address_of, listen
from counterfoil.engine.engine import logger
from counterfoil.temporal.readiness import Readiness, Verdict

REQUEST_SECONDS = 10.0
REQUEST_BYTES = 8192


@asynccontextmanager
async def health_port(readiness: Readiness, host: str, port: int) -> AsyncIterator[None]:
    listener = listen(host, port)
    server = await asyncio.start_server(partial(_answer, readiness), sock=listener, limit=REQUEST_BYTES)
    # Not `async with`, which would wait for every idle connection.
    with closing(server):
        logger.info("Readiness is at http://%s/readyz", address_of(listener))
        yield


async def _answer(readiness: Readiness, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # Python 3.11 logs a traceback for a connection's task that is cancelled as the process ends.
    dropped = (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
    with closing(writer), suppress(*dropped):
        request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_SECONDS)
        method, _, rest = request.partition(b" ")
        status, text = await _route(readiness, method, rest.partition(b" ")[0].partition(b"?")[0])
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: text/plain; charset=utf-8\r\n"
            f"content-length: {len(text.encode())}\r\ncache-control: no-store\r\nconnection: close\r\n\r\n"
        )
        writer.write((head if method == b"HEAD" else head + text).encode())


async def _route(readiness: Readiness, method: bytes, path: bytes) -> Verdict:
    if method not in (b"GET", b"HEAD") or path not in (b"/readyz", b"/healthz"):
        return Verdict(404, "Use GET /readyz or GET /healthz.\n")
    return await readiness.verdict() if path == b"/readyz" else Verdict(200, "ok")
