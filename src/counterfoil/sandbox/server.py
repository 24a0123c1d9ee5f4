"""The HTTP side: routing, and acting out a fault on the wire. `Sandbox` calls the routes under `/control`.

POST /charges             make one; the body is any JSON object, the key is `Idempotency-Key`
POST /refunds             undo one: {"of": "ch_1"}
GET  /charges?key=KEY     every charge that carries the key, undone or not
GET  /charges/ch_1        one of them; so is /charges?id=ch_1
GET  /parties/ABC         a customer or vendor, by any of its names
GET  /orders/ORD-1001     an order, with how much of it is refunded
POST /plans               set one, with no key: {"account": "42", "plan": "pro"}
GET  /plans/42            that account's plan, as it stands
"""

import json
import math
import socketserver
import sys
import time
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from counterfoil.sandbox.control import World, control
from counterfoil.sandbox.faults import Fault
from counterfoil.sandbox.providers import Json, Refusal, action_named

MAX_BODY_BYTES = 4 * 1024 * 1024
_NO_FAULT = Fault("")


class Server(socketserver.ThreadingTCPServer):
    # Not http.server's, which resolves its own name at start and can stall for seconds without DNS.
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, host: str, port: int) -> None:
        super().__init__((host, port), _Handler)
        self.world = World()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Clients that time out or get killed are what the sandbox is for.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: Server

    def _serve(self) -> None:
        # Held from here on, so that a request which lands after a reset lands in the old world.
        world = self.server.world
        url = urlsplit(self.path)
        name, _, rest = url.path.strip("/").partition("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        try:
            body = self._body()
            if name == "control":
                self._control(world, f"{self.command} {rest}", query | body)
            elif self.command == "GET":
                self._read(world, name, unquote(rest) or query.get("id"), query)
            elif self.command == "POST" and not rest:
                self._write(world, name, body)
            else:
                raise Refusal(405, "Use POST /ACTION, GET /ACTION?key=KEY or GET /ACTION/ID.")
        except Refusal as refusal:
            self._answer(refusal.status, {"error": str(refusal)})

    do_GET = do_POST = do_DELETE = _serve

    def _control(self, world: World, route: str, body: Json) -> None:
        answer: object = {}
        if route == "POST reset":
            self.server.world = World()
        else:
            with world.lock:
                answer = control(world, route, body)
        self._answer(200, answer)

    def _read(self, world: World, name: str, record_id: str | None, query: dict[str, str]) -> None:
        key, since = query.get("key"), query.get("since", "")
        fault = self._receive(world, name, key, {"id": record_id} if record_id else {})
        if fault.kind == "lookup_down":
            time.sleep(fault.seconds)
            raise Refusal(503, "Lookups are down.")
        answer: object
        with world.lock:
            if record_id is not None:
                answer = world.providers.get(name, record_id, lag=fault.seconds)
            elif key:
                answer = world.providers.find(name, key, lag=fault.seconds)
            elif since.isdecimal():
                answer = [each for each in world.providers.records(name, {}) if each["at"] >= int(since)]
            else:
                raise Refusal(400, "Use GET /ACTION?key=KEY, ?since=UNIX_SECONDS or GET /ACTION/ID.")
        self._answer(200, answer)

    def _write(self, world: World, name: str, body: Json) -> None:
        action_named(name)
        key = self.headers.get("Idempotency-Key")
        fault = self._receive(world, name, key, body)
        if fault.kind == "rate_limit":
            self._answer(429, {"error": "Too many requests."}, retry_after=fault.seconds)
            return
        if fault.kind == "land_late":
            time.sleep(fault.seconds)

        status, answer = 500, {"error": "Internal error."}
        if fault.kind == "decline":
            status, answer = 402, {"error": fault.reason}
        elif fault.kind not in ("lose_request", "error_before"):
            try:
                with world.lock:
                    status, answer = 201, world.providers.create(name, key, body, fault.store)
            except Refusal as refusal:
                status, answer = refusal.status, {"error": str(refusal)}

        if fault.seconds and fault.kind != "land_late":
            time.sleep(fault.seconds)
        if fault.kind in ("lose_request", "lose_response", "land_late"):
            self.close_connection = True
        elif fault.kind == "error_after":
            self._answer(500, {"error": "Internal error."})
        else:
            self._answer(status, answer)

    def _receive(self, world: World, name: str, key: str | None, body: Json) -> Fault:
        with world.lock:
            fault = world.faults.draw(name, body | {"key": key}, read=self.command == "GET")
            entry = {"seq": len(world.requests) + 1, "at": time.time(), "method": self.command}
            world.requests.append(
                entry | {"action": name, "key": key, "body": body, "fault": fault.kind if fault else None}
            )
        return fault or _NO_FAULT

    def _body(self) -> Json:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self.close_connection = True
            raise Refusal(413, f"Send a Content-Length of at most {MAX_BODY_BYTES} bytes.")
        raw = self.rfile.read(int(length))
        if len(raw) < int(length):
            # A client killed between its headers and its body asked for nothing.
            raise ConnectionAbortedError
        try:
            body = json.loads(raw or b"{}")
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise Refusal(400, "The body must be a JSON object.")
        return body

    def _answer(self, status: int, answer: object, retry_after: float | None = None) -> None:
        payload = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        if retry_after is not None:
            self.send_header("Retry-After", str(math.ceil(retry_after)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(payload)
