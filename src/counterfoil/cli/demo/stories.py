"""The demo's stories. Each is judged by the providers' own records, never by the ledger."""

import runpy
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from counterfoil.cli.planfile import read_plan
from counterfoil.cli.views import operations, recalls, reports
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
BOT = "billing-bot"
BILL_CENTS = 4900


class Check(Frozen):
    claim: str
    expected: str
    found: str
    ok: bool


class StoryFailed(Exception):
    """A story can't go on, since one of its checks has failed."""


@dataclass
class Demo:
    client: Client
    sandbox: Sandbox
    show: Callable[[Iterable[Piece]], None]
    checks: list[Check] = field(default_factory=list)

    def begin(self, title: str, *story: str) -> None:
        self.show(heading(title))
        self.narrate(*story)

    def narrate(self, *story: str) -> None:
        self.show([indented(text(" ".join(story)))])

    def check(self, claim: str, expected: str, found: str) -> bool:
        self.checks.append(check := Check(claim=claim, expected=expected, found=found, ok=found == expected))
        verdict = text("ok", "bold green") if check.ok else text("WRONG", "bold red")
        self.show(
            [indented(line(verdict, f"{claim}: {found}", None if check.ok else f"(expected {expected})"))]
        )
        return check.ok

    def check_records(self, claim: str, action: str, expected: str) -> None:
        """Check what one provider has on record, such as "1 live" or "1 undone"."""
        counts = Counter(each["status"] for each in self.sandbox.records(action))
        self.check(claim, expected, ", ".join(f"{n} {status}" for status, n in counts.items()) or "none")

    async def until(self, tx: Transaction, status: Status, *, quiet: bool = False) -> Report:
        async for report in tx.watch():
            if report.status is status or report.cases:
                break
        if report.status is not status:
            self.check(f"The status of {tx.intent}", status, report.status)
            raise StoryFailed
        if not quiet:
            self.show(["", indented(reports.receipts(report.receipts)), "", indented(reports.title(report))])
        return report


def plan(name: str) -> Message:
    return read_plan(str(reference_dir() / "workflows" / name))


async def lost_response(demo: Demo) -> None:
    demo.begin(
        "1. A $500 charge loses its response",
        "The provider takes the money and hangs up. It doesn't deduplicate, so a retry would charge twice.",
    )
    demo.sandbox.fault("charges", "lose_response")
    tx = await demo.client.submit(plan("upgrade.yaml"))
    await demo.until(tx, Status.COMMITTED, quiet=True)
    events = [each for each in await tx.journal() if each.tool == "charge"]
    demo.show(["", indented(table(["event", ""], ([state(each.kind), each.text] for each in events)))])
    await demo.until(tx, Status.COMMITTED)
    demo.check_records("Charges at the provider", "charges", "1 live")


async def reworded_retry(demo: Demo) -> None:
    demo.begin(
        "2. The agent asks again, in other words",
        'It has a new intent and a new memo, and calls customer 42 "Acme Corp". This is what it is told:',
    )
    args = plan("upgrade.yaml")["steps"][0]["args"] | {"customer": "Acme Corp", "memo": "Trying again"}
    receipt = await demo.client.call("charge", args, intent="charge-acme-again")
    demo.show(["", fields(*listed("receipt", str(receipt).splitlines())), ""])
    answer = "no refusal"
    try:
        await demo.client.call("charge", args | {"cents": 60000}, intent="charge-acme-more")
    except Refused as refused:
        answer = refused.code
    demo.check("The answer to $600 for the same invoice", "conflict", answer)
    demo.check_records("Charges at the provider", "charges", "1 live")


async def compensation(demo: Demo) -> None:
    demo.begin(
        "3. The last step fails",
        "The flight is booked and the card is held, but the hotel is full. Both are undone, the later first.",
    )
    await demo.until(await demo.client.submit(plan("trip.yaml")), Status.COMPENSATED)
    demo.check_records("Seats at the airline", "flights", "1 undone")
    demo.check_records("Holds on the card", "holds", "1 undone")
    demo.check_records("Money taken", "captures", "none")


async def approval(demo: Demo) -> None:
    demo.begin(
        "4. An irreversible step waits for a person",
        "A refund, a message and a reservation can be undone, so they run. A $2,400 purchase order can't.",
    )
    tx = await demo.client.submit(plan("order.yaml"))
    [gate] = (await demo.until(tx, Status.AWAITING_APPROVAL)).gates
    demo.check_records("Purchase orders before approval", "purchase_orders", "none")
    demo.narrate(f"The demo plays the person: counterfoil approve {gate.id} --by {PERSON}")
    await demo.client.approve(gate.id, by=PERSON)
    await demo.until(tx, Status.COMMITTED, quiet=True)
    demo.check_records("Purchase orders after it", "purchase_orders", "1 live")


async def only_a_person_knows(demo: Demo) -> None:
    demo.begin(
        "5. An outcome that only a person can settle",
        "An approved fax loses its response. With no key and no lookup, it is never sent again.",
    )
    tx = await _lose_fax(demo, plan("fax.yaml"))
    [case] = (await demo.until(tx, Status.NEEDS_REVIEW)).cases
    demo.narrate(
        f"The person finds that it arrived: counterfoil resolve {case.id} --as executed --by {PERSON}"
    )
    await demo.client.resolve(case.id, "executed", by=PERSON, note="The bank has it")
    await demo.until(tx, Status.COMMITTED, quiet=True)
    demo.check_records("Faxes sent", "faxes", "1 live")


async def second_thoughts(demo: Demo) -> None:
    demo.begin(
        "6. A customer has second thoughts",
        "They ask for Pro, then Basic, then Pro again, from a CRM that takes no keys. Then they get $10 back",
        "for a cracked bulb, the agent repeats that call, and they get $10 for another bulb.",
        "The answers to Basic and to the first refund are lost.",
    )
    script = runpy.run_path(str(reference_dir() / "workflows" / "support.py"))
    account, order = {"account": script["ACCOUNT"]}, {"order": script["ORDER"]}
    demo.sandbox.fault("plans", "lose_response", match={"plan": "basic"})
    demo.sandbox.fault("order_refunds", "lose_response", match=order)
    try:
        report = await script["converse"](demo.client)
    except Refused as refused:
        demo.check("The conversation", "no refusal", refused.code)
        raise StoryFailed from None
    await demo.until(await demo.client.get(report.intent), Status.COMMITTED)
    plans = [each["plan"] for each in demo.sandbox.records("plans", **account)]
    demo.check("Plans that the CRM was given", "pro, basic, pro", ", ".join(plans) or "none")
    refunds = [f"${each['cents'] / 100:g}" for each in demo.sandbox.live("order_refunds", **order)]
    demo.check("Refunds of the order", "$10, $10", ", ".join(refunds) or "none")


async def bad_prompt(demo: Demo) -> None:
    demo.begin(
        "7. A bad prompt is recalled",
        "Half of billing-bot's traffic gets prompt v42, which charges customers who are on a free trial.",
        "It makes three wrong charges among v41's right ones, and a fourth is queued behind a pause.",
    )
    person = demo.client.acting_as(PERSON)
    good, bad = (demo.client.acting_as(BOT, labels={"prompt": each}) for each in ("v41", "v42"))
    for number, agent in enumerate((good, bad, bad, good, bad), 701):
        await demo.until(await _bill(agent, number), Status.COMMITTED, quiet=True)
    await person.pause("charge", by=PERSON)
    queued = await _bill(bad, 706)

    demo.narrate(f"The demo plays the person: counterfoil halt {BOT} --by {PERSON}")
    await person.halt(BOT, by=PERSON, note="It charges for free trials")
    await person.resume("charge", by=PERSON)
    demo.narrate("A customer phones about an invoice: counterfoil find INV-702")
    demo.show(["", indented(operations.receipts((await person.find("INV-702")).operations)), ""])

    demo.narrate(f"Its label names the prompt: counterfoil recall --label prompt=v42 --by {PERSON}")
    preview = await person.preview_recall(labels={"prompt": "v42"})
    demo.show(["", recalls.scope(preview), ""])
    report = await (await person.recall(preview, by=PERSON)).result()
    demo.show([indented(recalls.title(report)), recalls.outcome(report), ""])

    demo.narrate(f"With v41 back, the agent goes on: counterfoil release {BOT} --by {PERSON}")
    await person.release(BOT, by=PERSON)
    await demo.until(await _bill(good, 707), Status.COMMITTED, quiet=True)
    await queued.result()
    charges = demo.sandbox.records("charges", cents=BILL_CENTS)
    refunded = [each["of"] for each in demo.sandbox.records("refunds")]
    standing = [each["invoice"] for each in charges if each["status"] == "live"]
    undone = [each["invoice"] for each in charges for _ in range(refunded.count(each["id"]))]
    demo.check("Charges that stand", "INV-701, INV-704, INV-707", ", ".join(standing) or "none")
    demo.check("Refunds", "INV-702, INV-703, INV-705", ", ".join(undone) or "none")
    sent = demo.sandbox.records("charges", invoice="INV-706")
    demo.check("The queued charge", "never sent", "sent" if sent else "never sent")


async def _bill(agent: Client, number: int) -> Transaction:
    args = {"invoice": f"INV-{number}", "customer": f"customer-{number}", "cents": BILL_CENTS}
    return await agent.submit(
        {"steps": [{"id": "pay", "tool": "charge", "args": args}]}, intent=f"bill-{number}"
    )


async def _lose_fax(demo: Demo, fax: Message) -> Transaction:
    demo.sandbox.fault("faxes", "lose_response")
    tx = await demo.client.submit(fax)
    [gate] = (await demo.until(tx, Status.AWAITING_APPROVAL, quiet=True)).gates
    await demo.client.approve(gate.id, by=PERSON)
    return tx


async def run_stories(demo: Demo) -> None:
    stories = (
        lost_response,
        reworded_retry,
        compensation,
        approval,
        only_a_person_knows,
        second_thoughts,
        bad_prompt,
    )
    with suppress(StoryFailed):
        for story in stories:
            await story(demo)


async def leave_decisions_open(demo: Demo) -> None:
    """An approval, an unknown outcome and a failed undo, for the visitor to decide."""
    fax, upgrade = plan("fax.yaml"), plan("upgrade.yaml")
    fax["steps"][0]["args"]["document"] = "mandate-13.pdf"
    unknown = await _lose_fax(demo, fax | {"intent": "fax-mandate-13"})

    gated = await demo.client.submit(plan("transfer.json"))

    demo.sandbox.fault("entries", "decline", reason="The books are closed for the month")
    demo.sandbox.fault("refunds", "decline", reason="The card has been closed")
    upgrade["steps"][0]["args"]["invoice"] = "INV-93822"
    upgrade |= {"intent": "renew-acct-42", "goal": "Renew account 42", "steps": upgrade["steps"][:2]}
    stuck = await demo.client.submit(upgrade)

    with suppress(StoryFailed):
        await demo.until(gated, Status.AWAITING_APPROVAL, quiet=True)
        await demo.until(stuck, Status.NEEDS_REVIEW, quiet=True)
        await demo.until(unknown, Status.NEEDS_REVIEW, quiet=True)
