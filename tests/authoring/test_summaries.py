"""A contract's summary, and the name as it was asked for."""

import pytest
from pydantic import BaseModel, SecretStr

import counterfoil as cf
from tests.support.world import plan, result_of, step, tool, usd


class Address(BaseModel):
    city: str


def payer(summary="Pay {amount} to {vendor} in {to.city}, by {card}"):
    @cf.tool(effect="compensatable", identity=["vendor"], amount=usd, gate="step", summary=summary)
    def pay(vendor: str, cents: int, to: Address, card: SecretStr):
        return {"id": "p1"}

    pay.normalize(lambda vendor: {"vendor": "vendor-481"})
    pay.compensation(residue=None, name="unpay", summary="Take {amount} back from {vendor}")(lambda op: None)
    return pay


def pays(vendor="Acme\nGmbH", **changes):
    args = {"vendor": vendor, "cents": 240_010, "to": {"city": "Ulm"}, "card": "4242"} | changes
    return {"id": "pay", "tool": "pay", "args": args}


def test_gate_receipt_and_undo_say_it_in_words_with_the_name_as_asked_and_no_secret(world):
    w = world(payer())
    [gated] = w.run(plan(pays())).gates[0].steps
    vendor = 'vendor-481 (asked for as "Acme GmbH")'
    assert gated.summary == f"Pay 2,400.10 USD to {vendor} in Ulm, by **********"
    assert gated.normalized_from == {"vendor": "Acme\nGmbH"}
    [receipt] = w.approve(args={"cents": 100}).receipts
    assert receipt.summary == f"Pay 1 USD to {vendor} in Ulm, by **********"
    [undo] = w.client.preview_undo("it").compensations
    assert (undo.summary, undo.reference) == (f"Take 1 USD back from {vendor}", "p1")


def test_it_is_found_by_the_name_as_asked(world):
    w = world(payer())
    w.run(plan(pays("Acme")))
    assert [len(w.client.find(each).operations) for each in ("acme", "vendor-481", "4242")] == [1, 1, 0]


def test_an_amended_name_is_no_longer_shown_as_the_one_asked_for(world):
    @cf.tool(effect="irreversible", identity=["to"], summary="Write to {to}")
    def write(to: str): ...

    write.normalize(lambda to: {"to": {"Ada": "u-1"}.get(to, to)})
    w = world(write)
    w.run(plan({"id": "w", "tool": "write", "args": {"to": "Ada"}}))
    assert w.approve(args={"to": "u-2"}).receipts[0].summary == "Write to u-2"


def test_what_is_not_known_yet_is_said_to_be(world):
    w = world(tool("look", gate="step"), payer("Pay {amount} to {vendor}"))
    report = w.run(plan("look", pays(result_of("look.ref"), cents=result_of("look.cents"))))
    assert report.receipts[1].summary == "Pay an amount that isn't known yet to (the ref of step look)"


def test_a_step_has_its_alternates_marked_whichever_is_taken(world):
    w = world(tool("a"), tool("b"), tool("c"))
    w.provider.next("a", cf.Rejected("full"))
    receipts = w.run(plan(step("a", otherwise=[step("b"), step("c")]))).receipts
    assert [(each.alternate, each.otherwise) for each in receipts] == [(0, ["b", "c"]), (1, ["c"])]


@pytest.mark.parametrize(
    ("summary", "words"),
    [
        ("Pay {vender}", "names 'vender', which is no argument. Use: vendor, cents, to, card, amount"),
        ("Pay {}", "names '', which is no argument"),
        ("Pay {cents:>9}", "Put only its name"),
        ("Pay {vendor", "isn't paired"),
        (lambda args: "Pay", "must be text"),
    ],
)
def test_a_wrong_summary_stops_the_worker_at_start(summary, words):
    with pytest.raises(cf.SetupError, match=words):
        cf.Runtime([payer(summary)])
