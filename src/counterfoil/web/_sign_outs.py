"""Sessions that were ended early. Temporal keeps them, so every replica knows, and a restart forgets none."""

import asyncio
import logging
import time

from counterfoil.client.transport import TemporalTransport
from counterfoil.model.errors import Unavailable
from counterfoil.web._auth import Session

logger = logging.getLogger("counterfoil")

KIND = "signed-out"
PATIENCE = 10.0
RETRY_SECONDS = 2.0


class SignOuts:
    def __init__(self, temporal: TemporalTransport | None) -> None:
        self._temporal = temporal
        self._ended: dict[str, float] = {}
        self._storing: set[asyncio.Task[None]] = set()

    async def add(self, session: Session) -> bool:
        """Whether other replicas know of it yet. If not, this one goes on trying to tell them."""
        self._note(session)
        task = asyncio.create_task(self._store(session))
        self._storing.add(task)
        task.add_done_callback(self._storing.discard)
        return bool((await asyncio.wait([task], timeout=PATIENCE))[0])

    def is_known(self, session: Session) -> bool:
        return session.id in self._ended

    async def has(self, session: Session) -> bool:
        """Raises Unavailable if that can't be found out."""
        if self._temporal and not self.is_known(session):
            try:
                if await asyncio.wait_for(self._temporal.remembers(KIND, session.id), PATIENCE):
                    self._note(session)
            except TimeoutError:
                raise Unavailable("Temporal isn't answering.") from None
        return self.is_known(session)

    def close(self) -> None:
        for task in self._storing:
            logger.warning("A sign-out never reached Temporal. To end that session, replace its token.")
            task.cancel()

    def _note(self, session: Session) -> None:
        now = time.time()
        self._ended = {name: until for name, until in self._ended.items() if until > now}
        self._ended[session.id] = session.until

    async def _store(self, session: Session) -> None:
        while self._temporal and (left := session.until - time.time()) > 0:
            try:
                return await self._temporal.remember(KIND, session.id, left)
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)
