"""The demo's stories. Each is judged by the providers' own records, never by the ledger."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from counterfoil.cli.planfile import read_plan
from counterfoil.cli.views import reports
from counterfoil.cli.views.screen import Piece, fields, heading, indented, line, listed, state, table, text
from counterfoil.client.client import Client
from counterfoil.client.transaction import Transaction
from counterfoil.model.errors import Refused
from counterfoil.model.reports import Report
from counterfoil.model.states import Status
from counterfoil.model.values import Frozen, Message
from counterfoil.sandbox import Sandbox
from counterfoil.sandbox.reference import reference_dir

PERSON = "demo-operator"


class Check(Frozen):
    claim: str
    expected: str
    found: str
    ok: bool


class Derailed(Exception):
    """A story can't go on, since one of its checks has failed."""


@dataclass
class Scene:
    client: Client
    sandbox: Sandbox
    show: Callable[[Iterable[Piece]], None]
    checks: list[Check] = field(default_factory=list)

    def begin(self, title: str, *story: str) -> None:
        self.show(heading(title))
        self.tell(*story)

    def tell(self, *story: str) -> None:
        self.show([indented(text(" ".join(story)))])

    def check(self, claim: str, expected: str, found: str) -> bool:
        self.checks.append(check := Check(claim=claim, expected=expected, found=found, ok=found == expected))
        verdict = text("ok", "bold green") if check.ok else text("WRONG", "bold red")
        self.show(
            [indented(line(verdict, f"{claim}: {found}", None if check.ok else f"(expected {expected})"))]
        )
        return check.ok

    def holds(self, claim: str, action: str, expected: str) -> None:
        """Check what one provider has on record, such as "1 live" or "1 undone"."""
        counts = Counter(each["status"] for each in self.sandbox.records(action))
        self.check(claim, expected, ", ".join(f"{n} {status}" for status, n in counts.items()) or "none")

    async def until(self, tx: Transaction, status: Status, *, quiet: bool = False) -> Report:
        async for report in tx.watch():
            if report.status is status or report.cases:
                break
        if report.status is not status:
            self.check(f"The status of {tx.intent}", status, report.status)
            raise Derailed
        if not quiet:
            self.show(["", indented(reports.receipts(report.receipts)), "", indented(reports.title(report))])
        return report


def plan(name: str) -> Message:
    return read_plan(str(reference_dir() / "workflows" / name))


async def lost_response(scene: Scene) -> None:
    scene.begin(
        "1. A $500 charge loses its response",
        "The provider takes the money and hangs up. It doesn't deduplicate, so a retry would charge twice.",
    )
    scene.sandbox.fault("charges", "lose_response")
    tx = await scene.client.submit(plan("upgrade.yaml"))
    await scene.until(tx, Status.COMMITTED, quiet=True)
    events = [each for each in await tx.journal() if each.tool == "charge"]
    scene.show(["", indented(table(["event", ""], ([state(each.kind), each.text] for each in events)))])
    await scene.until(tx, Status.COMMITTED)
    scene.holds("Charges at the provider", "charges", "1 live")


async def reworded_retry(scene: Scene) -> None:
    scene.begin(
        "2. The agent asks again, in other words",
        'It has a new intent and a new memo, and calls customer 42 "Acme Corp". This is what it is told:',
    )
    args = plan("upgrade.yaml")["steps"][0]["args"] | {"customer": "Acme Corp", "memo": "Trying again"}
    receipt = await scene.client.call("charge", args, intent="charge-acme-again")
    scene.show(["", fields(listed("receipt", str(receipt).splitlines())), ""])
    answer = "no refusal"
    try:
        await scene.client.call("charge", args | {"cents": 60000}, intent="charge-acme-more")
    except Refused as refused:
        answer = refused.code
    scene.check("The answer to $600 for the same invoice", "conflict", answer)
    scene.holds("Charges at the provider", "charges", "1 live")


async def compensation(scene: Scene) -> None:
    scene.begin(
        "3. The last step fails",
        "The flight is booked and the card is held, but the hotel is full. Both are undone, the later first.",
    )
    await scene.until(await scene.client.submit(plan("trip.yaml")), Status.COMPENSATED)
    scene.holds("Seats at the airline", "flights", "1 undone")
    scene.holds("Holds on the card", "holds", "1 undone")
    scene.holds("Money taken", "captures", "none")


async def approval(scene: Scene) -> None:
    scene.begin(
        "4. An irreversible step waits for a person",
        "A refund, a message and a reservation can be undone, so they run. A $2,400 purchase order can't.",
    )
    tx = await scene.client.submit(plan("order.yaml"))
    [gate] = (await scene.until(tx, Status.AWAITING_APPROVAL)).gates
    scene.holds("Purchase orders before approval", "purchase_orders", "none")
    scene.tell(f"The demo plays the person: counterfoil approve {gate.id} --by {PERSON}")
    await scene.client.approve(gate.id, by=PERSON)
    await scene.until(tx, Status.COMMITTED, quiet=True)
    scene.holds("Purchase orders after it", "purchase_orders", "1 live")


async def only_a_person_knows(scene: Scene) -> None:
    scene.begin(
        "5. An outcome that only a person can settle",
        "An approved fax loses its response. With no key and no lookup, it is never sent again.",
    )
    tx = await _lose_fax(scene, plan("fax.yaml"))
    [case] = (await scene.until(tx, Status.NEEDS_REVIEW)).cases
    scene.tell(f"The person finds that it arrived: counterfoil resolve {case.id} --as executed --by {PERSON}")
    await scene.client.resolve(case.id, "executed", by=PERSON, note="The bank has it")
    await scene.until(tx, Status.COMMITTED, quiet=True)
    scene.holds("Faxes sent", "faxes", "1 live")


async def _lose_fax(scene: Scene, fax: Message) -> Transaction:
    scene.sandbox.fault("faxes", "lose_response")
    tx = await scene.client.submit(fax)
    [gate] = (await scene.until(tx, Status.AWAITING_APPROVAL, quiet=True)).gates
    await scene.client.approve(gate.id, by=PERSON)
    return tx


async def tell_all(scene: Scene) -> None:
    with suppress(Derailed):
        for story in (lost_response, reworded_retry, compensation, approval, only_a_person_knows):
            await story(scene)


async def leave_work(scene: Scene) -> None:
    """An approval, an unknown outcome and a failed undo, for the visitor to decide."""
    fax, upgrade = plan("fax.yaml"), plan("upgrade.yaml")
    fax["steps"][0]["args"]["document"] = "mandate-13.pdf"
    unknown = await _lose_fax(scene, fax | {"intent": "fax-mandate-13"})

    gated = await scene.client.submit(plan("transfer.json"))

    scene.sandbox.fault("entries", "decline", reason="The books are closed for the month")
    scene.sandbox.fault("refunds", "decline", reason="The card has been closed")
    upgrade["steps"][0]["args"]["invoice"] = "INV-93822"
    upgrade |= {"intent": "renew-acct-42", "goal": "Renew account 42", "steps": upgrade["steps"][:2]}
    stuck = await scene.client.submit(upgrade)

    with suppress(Derailed):
        await scene.until(gated, Status.AWAITING_APPROVAL, quiet=True)
        await scene.until(stuck, Status.NEEDS_REVIEW, quiet=True)
        await scene.until(unknown, Status.NEEDS_REVIEW, quiet=True)
