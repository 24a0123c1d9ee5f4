"""What must hold of each write to a resource, and of where the resource ends.

No reader can see an outsider's write that shows, or is made, after the read and before our request lands.
That gap is excused, and only that: the read must be the operation's own, and no older than `OLDEST_READ`
when the request leaves. Where the request carries a version, there is no gap.
"""

from collections.abc import Callable
from itertools import pairwise

from simulation.observer import Observer
from simulation.shapes.records import Read, Records, Request, Resource
from simulation.shapes.tools import VERSIONED
from simulation.tools import PAUSE_ALLOWANCE, TIMEOUT

# The read may take a timeout, the claim a pause, and a claimed request may leave until its deadline.
OLDEST_READ = 2 * TIMEOUT + PAUSE_ALLOWANCE + 0.001


class Setters:
    def __init__(self, checks: Observer, records: Records) -> None:
        self._world, self._mirror, self._require = checks.world, checks.mirror, checks.require
        self._records = records

    def leaving(self, request: Request) -> None:
        self._require(self._reads_for(request), "overwrite", f"{request.tool} left with no fresh read")

    def landing(self, request: Request) -> None:
        resource = self._records.resources[request.subject]
        self._in_order(request, resource)
        if request.op.undoes:
            self._spares_others(request, resource, {request.op.undoes.args.value})
            self._restores(request, resource)
        elif request.is_retry:
            self._world.reached["setter sent again"] += 1
            first = self._records.requests_of(request.op.id)
            doubted = next(each for each, then in pairwise(first) if then.is_retry)
            seen = {resource.writes[each.version].value for each in self._reads_for(doubted)}
            self._spares_others(request, resource, {request.value, *seen})

    def audit(self, stands: Callable[[str], bool]) -> None:
        """The last write that stands wins, be it an agent's or an outsider's."""
        for subject, resource in self._records.resources.items():
            expected = []
            for place, write in reversed([*enumerate(resource.writes)]):
                if not write.is_undo and (write.request is None or stands(write.request.op.id)):
                    expected.append(write.value)
                    if write.request or not self._fell_in_a_gap(resource, place):
                        break
            final = resource.writes[-1].value
            holds = final in expected or resource.is_mimicked
            self._require(holds, "final state", f"{' '.join(subject)} ends at {final}, not {expected[0]}")

    def _reads_for(self, request: Request) -> list[Read]:
        reads = self._records.reads[request.op.id]
        return [each for each in reads if 0 <= request.left_at - each.at <= OLDEST_READ]

    def _fell_in_a_gap(self, resource: Resource, place: int) -> bool:
        """Whether the next write of ours followed a read that couldn't show this outsider's."""
        later = [each.request for each in resource.writes[place:] if each.request]
        if not later or later[0].tool == VERSIONED:
            return False
        return any(each.version < place for each in self._reads_for(later[0]))

    def _in_order(self, request: Request, resource: Resource) -> None:
        op, name = self._mirror.ops[request.op.id], " ".join(request.subject)
        for earlier in (each.request for each in resource.writes if each.request):
            if earlier.op.id == op.id:
                self._require(resource.is_mimicked, "P1", f"one operation has written {name} twice")
                continue
            other = self._mirror.ops[earlier.op.id]
            are_steps = op.role == other.role == "step"
            is_asked_later = are_steps and self._mirror.owners[other.id] == self._mirror.owners[op.id]
            overtaken = earlier.left_at > request.left_at or (is_asked_later and other.seq > op.seq)
            holds = not overtaken or resource.is_mimicked
            self._require(holds, "write order", f"{request.value} landed on {name} after {earlier.value}")

    def _spares_others(self, request: Request, resource: Resource, own_values: set[str]) -> None:
        top, what = resource.writes[-1], "an undo" if request.op.undoes else "a retry"
        if top.value in own_values:
            return
        shown = {resource.writes[each.version].value for each in self._reads_for(request)}
        in_gap = shown & own_values and top.request is None and request.tool != VERSIONED
        self._world.reached["outsider in the gap"] += bool(in_gap)
        holds = in_gap or (top.request and resource.is_mimicked and shown & own_values)
        self._require(holds, "overwrite", f"{what} wrote {request.value} over someone else's {top.value}")

    def _restores(self, request: Request, resource: Resource) -> None:
        undone = request.op.undoes
        place = resource.place_of(undone.id)
        self._world.reached["setter undone"] += 1
        if resource.is_mimicked:
            return
        # A write that never landed was committed only because it changed nothing.
        true = [] if place else [undone.args.value]
        for earlier in reversed(range(place or 0)):
            true.append(resource.writes[earlier].value)
            if resource.writes[earlier].request or not self._fell_in_a_gap(resource, earlier):
                break
        self._require(request.value in true, "restore", f"an undo wrote {request.value}, not {true[0]}")
        for write in resource.writes[place + 1 :] if place else ():
            if write.request and not write.request.op.undoes and write.request.op.id != undone.id:
                is_gone = self._mirror.ops[write.request.op.id].state == "COMPENSATED"
                self._require(is_gone, "overwrite", f"an undo took back a later write of {write.value}")
