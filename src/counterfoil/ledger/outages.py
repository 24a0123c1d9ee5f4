"""Telling the log that the ledger is unavailable, and that it is back, without a line for each call."""

import logging
import math
import threading
import time

from counterfoil.model.errors import Unavailable

REPEAT_SECONDS = 60.0

logger = logging.getLogger("counterfoil")


class OutageLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._warned_at = -math.inf
        self._is_reported = False

    def failed(self, error: Unavailable | str) -> None:
        with self._lock:
            if (now := time.monotonic()) >= self._warned_at + REPEAT_SECONDS:
                self._warned_at, self._is_reported = now, True
                logger.warning("%s", error)

    def answered(self) -> None:
        with self._lock:
            if self._is_reported:
                self._is_reported = False
                logger.info("The ledger answers again.")
