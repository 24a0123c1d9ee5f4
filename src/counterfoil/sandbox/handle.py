"""Start the sandbox, script its faults, and read what its providers hold."""

import http.client
import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import urlsplit

from counterfoil.sandbox.faults import DELAYS

Record = dict[str, Any]

_TIMEOUT = 60
_SURVIVABLE = tuple(kind for kind in DELAYS if kind not in ("decline", "wrong_data"))


class SandboxError(Exception):
    """The sandbox didn't start, can't be reached, or refused an instruction."""


class Sandbox:
    """`with Sandbox() as sandbox:` runs providers of its own; `Sandbox(url)` attaches to running ones."""

    def __init__(self, url: str | None = None, *, port: int = 0) -> None:
        self._url = url.rstrip("/") if url else None
        self._port = port
        self._process: subprocess.Popen[str] | None = None

    @property
    def url(self) -> str:
        if self._url is None:
            raise SandboxError("The sandbox isn't running. Use `with Sandbox() as sandbox:`.")
        return self._url

    def __enter__(self) -> Self:
        if self._url is not None:
            self._call("GET", "health")
            return self
        self._process = subprocess.Popen(
            [sys.executable, "-m", "counterfoil.sandbox", f"--port={self._port}", "--until-stdin-closes"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Ctrl-C reaches only the parent, which may still need the providers while it winds down.
            start_new_session=True,
        )
        assert self._process.stdout is not None
        banner = self._process.stdout.readline()
        if not banner:
            self.__exit__()
            raise SandboxError("The sandbox didn't start. Its reason is on standard error.")
        self._url = banner.split()[-1]
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = self._url = None

    def fault(
        self,
        action: str,
        kind: str,
        *,
        times: int | None = 1,
        match: Record | None = None,
        seconds: float | None = None,
        reason: str | None = None,
        store: Record | None = None,
    ) -> None:
        """Spoil the next `times` requests (`None`: all) to an action ("*": any) whose fields fit `match`.

        Faults play in the order they were added. `faults.DELAYS` says what each kind does with
        `seconds`; `reason` is for "decline", and `store` for "wrong_data". A lookup's only field is `key`.
        """
        how = {"seconds": seconds, "reason": reason, "store": store}
        self._call("POST", "faults", action=action, kinds=[kind], times=times, match=match, **how)

    def random_faults(
        self,
        *,
        rate: float,
        seed: int,
        kinds: Sequence[str] = _SURVIVABLE,
        action: str = "*",
        seconds: float | None = None,
    ) -> None:
        """Spoil a share of all requests. The same seed and order of requests give the same faults."""
        self._call("POST", "faults", action=action, kinds=list(kinds), rate=rate, seed=seed, seconds=seconds)

    def clear_faults(self) -> None:
        self._call("DELETE", "faults")

    def configure(
        self,
        action: str,
        *,
        dedupes_for: float | None = None,
        lapses_after: float | None = None,
        full: list[str] | None = None,
    ) -> None:
        """Set how long a key is honoured (0: not at all), when new records lapse, or what is full.

        `full` names regions, flights, hotels or SKUs. At first only "Hotel Miramar" is.
        """
        self._call(
            "POST", "settings", action=action, dedupes_for=dedupes_for, lapses_after=lapses_after, full=full
        )

    def settle(self, record_id: str, outcome: str = "executed") -> None:
        """Decide a pending transfer ("executed" or "rejected"), or take any effect back ("reversed")."""
        self._call("POST", "settle", id=record_id, outcome=outcome)

    def records(self, action: str | None = None, **match: object) -> list[Record]:
        """All that was done, oldest first: each request's fields, with id, action, key, seq, at and status.

        The status is live, undone, pending, rejected, captured, lapsed or replaced. An undo is a record
        too, whose `of` is the id of what it undid.
        """
        return list(self._call("POST", "records", action=action, match=match))

    def live(self, action: str | None = None, **match: object) -> list[Record]:
        """The effects that still stand. Undos are left out, unless `action` names one."""
        return list(self._call("POST", "records", action=action, match=match, live=True))

    def requests(self, action: str | None = None, **match: object) -> list[Record]:
        """Every request that arrived, oldest first, with seq, at, method, action, key, body and fault."""
        return list(self._call("POST", "requests", action=action, match=match))

    def reset(self) -> None:
        """Forget all records, requests, faults and settings, and any request that has yet to land."""
        self._call("POST", "reset")

    def _call(self, method: str, route: str, **body: object) -> Any:
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=_TIMEOUT)
        try:
            connection.request(method, f"/control/{route}", json.dumps(body).encode())
            response = connection.getresponse()
            answer = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SandboxError(
                f"No sandbox answers at {self.url} ({error}). Start one: python -m counterfoil.sandbox"
            ) from None
        finally:
            connection.close()
        if response.status != 200:
            raise SandboxError(answer["error"])
        return answer
