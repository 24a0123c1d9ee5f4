"""What the service's `/readyz` checks."""

from counterfoil.client.transport import Transport
from counterfoil.model.errors import Unavailable
from counterfoil.temporal.readiness import Check, NotReady
from counterfoil.web._direct import DirectTransport


def checks(transport: Transport, direct: DirectTransport | None) -> dict[str, Check]:
    async def ledger() -> None:
        if direct:
            if (obstacle := await direct.obstacle()) is None:
                return
            if obstacle.is_fault:
                raise NotReady(obstacle.brief)
        try:
            if not await transport.has_worker():
                raise NotReady("is read through workers, and none is running")
        except Unavailable:
            raise NotReady("is read through workers, which can't be reached") from None

    return {"temporal": transport.has_worker, "ledger": ledger}
