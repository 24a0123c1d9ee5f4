"""The people whose data it is. The other world's agents know of none, so requests get theirs in passing."""

import zlib
from copy import deepcopy

from counterfoil.model.values import Message
from simulation.world import World

# The first is within the second, which is someone else's.
ADDRESSES = ("ann@example.com", "joann@example.com", "bob@example.com")
PLACES = ("memo", "goal", "label", "evidence")


class Customers:
    def __init__(self, world: World) -> None:
        self._world, self._salt = world, world.dice.randrange(1 << 30)
        self._places = world.dice.sample(PLACES, world.dice.randint(1, len(PLACES)))

    def of(self, intent: str) -> str:
        """Always the same, so that a request that is repeated is still the same request."""
        return ADDRESSES[zlib.crc32(intent.encode()) * self._salt // 7 % len(ADDRESSES)]

    def added_to(self, request: Message) -> Message:
        verb, places = request["verb"], self._places
        if verb == "evidence" and "evidence" in places and request["input"]["reference"]:
            result = {"id": request["input"]["reference"], "payer": self._world.dice.choice(ADDRESSES)}
            return request | {"input": request["input"] | {"result": result}}
        if not verb.startswith(("submit", "begin", "call")):
            return request
        request, address = deepcopy(request), self.of(request["intent"])
        for step in request["plan"]["steps"] if "plan" in request else [request]:
            if "memo" in places and "args" in step:
                step["args"].setdefault("memo", f"for {address.title()}")
        if "goal" in places and not verb.startswith("call"):
            request.get("plan", request)["goal"] = f"Help {address}."
        if "label" in places and not verb.startswith("begin"):
            request["labels"] = request.get("labels", {}) | {"customer": address}
        return request
