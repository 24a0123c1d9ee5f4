"""What an erasure finds, what it removes, what it leaves, and what it refuses."""

import asyncio
import json
import sqlite3
from unittest import mock
from urllib.parse import quote

import pytest
from pydantic import SecretStr

import counterfoil as cf
from counterfoil.client.sender import control
from counterfoil.engine.erasing import removing, stages, tidying
from counterfoil.engine.requests import dispatch, evidence
from counterfoil.engine.upgrades import hold_after_restore
from counterfoil.ledger import evidence as filed
from counterfoil.model import signing
from counterfoil.model.mentions import Sought
from counterfoil.model.protocol import verbs
from counterfoil.model.records import Effect, Finding
from counterfoil.views.export import verified
from tests.support.erasing import ANN, dump, rows
from tests.support.provider import LOST_REQUEST, LOST_RESPONSE
from tests.support.world import DAY, HOUR, plan, refused, step, tool, usd

KEY = signing.new_key()


def gated(w, **more):
    w.run(plan(step("wire", **more)))
    return w.gate().id


def in_a_refused_note(w):
    w.client.approve(gate := gated(w), by="dana")
    with refused("conflict"):
        w.client.deny(gate, by="omar", note=f"{ANN} has left")


def before_an_amendment(w):
    w.client.approve(gated(w, link=ANN), by="dana", args={"link": "someone else"})


def in_an_error(w):
    w.provider.next("charge", cf.Rejected(f"no such customer: {ANN}"))
    w.run(plan("charge"))


def in_evidence(w):
    key = w.run(plan("charge")).receipts[0].key
    w.client.evidence(key, outcome="executed", result={"id": "charge-2", "email": ANN})


def in_a_source(w):
    key = w.run(plan("charge")).receipts[0].key
    w.client.evidence(key, outcome="executed", reference="charge-2", source=f"mail from {ANN}")


def in_an_undo(w):
    w.run(plan("charge"))
    w.client.undo("it", by="dana", note=f"{ANN} complained")


def in_a_case(w):
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan("fax"))
    w.resolve("executed", note=f"phoned {ANN}", result={"id": "fax-1"})


PLACES = {
    "argument": lambda w: w.run(plan(step("charge", ANN))),
    "nested": lambda w: w.run(plan(step("charge", link={"to": [{"cc": f"Ann <{ANN.upper()}>"}]}))),
    "key": lambda w: w.run(plan(step("charge", link={ANN: 1}))),
    "url": lambda w: w.run(plan(step("charge", link=f"https://x/?to={quote(ANN)}"))),
    "after a newline": lambda w: w.run(plan(step("charge", memo=json.dumps(f"Hello\n{ANN}")))),
    "beside a huge entity": lambda w: w.run(plan(step("charge", memo=f"&#{'1' * 4400}; {ANN}"))),
    "in a source": in_a_source,
    "goal": lambda w: w.run(plan("charge") | {"goal": f"Bill {ANN}."}),
    "label": lambda w: w.client.acting_as("bot", labels={"user": ANN}).submit(plan("charge")),
    "approval": lambda w: w.client.approve(gated(w), by="dana", note=f"checked with {ANN}"),
    "denial": lambda w: w.client.deny(gated(w), by="dana", note=f"not for {ANN}"),
    "alternate": lambda w: w.run(plan(step("charge", otherwise=[step("fax", memo=ANN)]))),
    **{
        each.__name__: each
        for each in (in_a_refused_note, before_an_amendment, in_an_error, in_evidence, in_an_undo, in_a_case)
    },
}


@pytest.fixture
def w(world):
    made = world(tool("charge", amount=usd), tool("wire", "irreversible"), tool("fax", lookup=None))
    made.run(plan(step("charge", "theirs", memo="bob@example.com"), intent="other"))
    return made


@pytest.mark.parametrize("place", PLACES)
def test_it_is_found_and_removed_wherever_it_is(w, place):
    PLACES[place](w)
    was, other = w.settle("it"), w.report("other")
    assert "ann.lee" in dump(w)
    (found,) = w.client.preview_erase(ANN).transactions
    assert (found.intent, ANN in found.found) == ("it", True)

    erasure = w.client.erase(ANN, by="dana")

    assert (erasure.status, erasure.transactions) == ("completed", 1)
    assert "ann.lee" not in dump(w)
    now = w.report()
    kept = ("operation_id", "tool", "amount", "requested_at", "confirmed_at", "current_state", "approved_by")
    assert [each.model_dump(include={*kept}) for each in now.receipts] == [
        each.model_dump(include={*kept}) for each in was.receipts
    ]
    assert (now.id, now.status, now.ended_at, now.erased_at) == (
        was.id,
        was.status,
        was.ended_at,
        now.erased_at,
    )
    assert now.erased_at and all(each.erased and not each.args and not each.result for each in now.receipts)
    assert w.report("other") == other
    assert w.client.preview_erase(ANN).transactions == []
    exported = json.dumps(w.client.export("it", signing_key=KEY)).encode()
    assert verified(exported, signing.public_key(KEY))["transaction"]["id"] == was.id


def test_all_else_that_the_transaction_held_goes_too(w):
    written = plan(step("charge", "INV-4471", id="bill-annie", link="12 Rose Lane"), intent=f"bill {ANN}")
    w.client.acting_as("bot", labels={"user": "u-90210"}).submit(
        written | {"goal": "Her March bill"}
    ).result()
    assert (
        len(w.client.find("rose lane", limit=5).operations) + len(w.client.find("INV-4471").operations) == 1
    )
    words = rows(w, "SELECT count(*) FROM counterfoil_words")
    w.client.erase(ANN, by="dana")
    assert rows(w, "SELECT count(*) FROM counterfoil_words") < words
    assert [each for each in ("inv-4471", "annie", "rose lane", "90210", "march") if each in dump(w)] == []
    assert [w.client.find(each).operations for each in ("INV-4471", "ann lee")] == [[], []]
    (receipt,) = w.client.find("charge-2").operations
    assert w.report(receipt.intent) == w.report(f"bill {ANN}")


def test_the_journal_says_who_erased_it_and_stays_append_only(w):
    w.run(plan(step("charge", ANN)))
    kinds = [each.kind for each in w.client.get("it").journal()]
    erasure = w.client.erase(ANN, by="dana", note=f"request 77 from {ANN}")
    *earlier, last = w.client.get("it").journal()
    assert [(each.kind, each.text) for each in earlier] == [(each, "") for each in kinds]
    assert (last.kind, last.text) == ("erased", f"by dana, in {erasure.id}")
    assert [(each.id, each.by) for each in w.client.erasures().erasures] == [(erasure.id, "dana")]
    assert ANN not in dump(w)
    for change in (
        "SET text = 'forged'",
        "SET text = '' WHERE text <> ''",
        "SET text = '' WHERE kind = 'erased'",
    ):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            rows(w, f"UPDATE counterfoil_journal {change}")


def test_it_reaches_unmatched_evidence_recalls_halts_and_earlier_erasures(w):
    w.run(plan(step("charge", ANN)))
    w.client.evidence(reference="x-1", outcome="executed", result={"email": ANN})
    w.client.evidence(reference="x-2", outcome="executed", result={"email": "bob@example.com"})
    w.client.preview_recall(ANN)
    recall = w.client.recall(w.client.preview_recall(ANN), by="dana", note=f"{ANN} asked")
    recall.result()
    w.client.halt("bot", by="dana", note=f"it wrote to {ANN}")
    w.client.halt("other bot", by="dana", note=f"so did this: {ANN}")
    w.client.release("other bot", by="dana")
    w.client.erase("nobody@example.com", by="dana", note=f"a friend of {ANN}")
    assert w.client.preview_erase(ANN).evidence == 1

    assert w.client.erase(ANN, by="dana").evidence == 1

    assert ANN not in dump(w)
    assert [each.reference for each in w.client.unmatched().evidence] == ["x-2"]
    assert (len(recall.report().undone), [each.agent for each in w.client.halts()]) == (1, ["bot"])


def test_part_of_a_longer_word_is_someone_elses_and_is_pointed_out(w):
    for name in ("joann.lee@example.com", "Ann Lee", "ann-lee", "Joann Leeds", "李小龙"):
        w.run(plan(step("charge", name), intent=f"{len(w.provider.records)}"))
    preview = w.client.preview_erase(ANN)
    assert (preview.transactions, [each.intent for each in preview.similar]) == ([], ["1"])
    assert [each.intent for each in w.client.preview_erase("ann  LEE").transactions] == ["2", "3"]
    assert [each.intent for each in w.client.preview_erase("小龙").transactions] == ["5"]
    assert w.client.erase(ANN, by="dana").transactions == 0


@pytest.mark.parametrize(
    ("stored", "text", "kind"),
    [
        ("Siobhán O'Brien", "Siobhán O\u2019Brien", "transactions"),
        ("Siobhán O\u02bcBrien", "siobhán o'brien", "transactions"),
        ("José Müller", "Jose Muller", "similar"),
        ("Jose Muller", "José Müller", "similar"),
        ("+353 85 555 0102", "+353855550102", "similar"),
        ("353855550102", "+353 (85) 555-0102", "similar"),
    ],
)
def test_another_spelling_is_found_or_pointed_out(w, stored, text, kind):
    w.run(plan(step("charge", memo=stored)))
    preview = w.client.preview_erase(text)
    assert (len(preview.transactions + preview.similar), getattr(preview, kind)[0].found) == (
        1,
        stored.lower(),
    )


def test_punctuation_beside_a_space_is_one_gap():
    odd = "ann lee" + " -" * 200 + " x"
    assert [Sought(odd).is_in(each) for each in (odd, "ann lee" + "-" * 800)] == [True, False]
    assert Sought("Ann J. Lee").is_in("ann-j-lee")


def test_a_key_that_has_the_text_is_not_kept_for_a_restore(w):
    w.client.evidence(f"order-{ANN}", outcome="executed")
    w.wait(hold_after_restore(w._cluster.engine))
    w.client.end_restore(by="dana")
    assert (w.client.erase(ANN, by="dana").status, ANN in dump(w)) == ("completed", False)


def test_a_dot_joins_the_words_of_an_address(w):
    for name in ("lee@example.com", "ann.lee@example.com", "lee@example.com.au", "Write to lee@example.com."):
        w.run(plan(step("charge", name), intent=f"{len(w.provider.records)}"))
    preview = w.client.preview_erase("lee@example.com")
    assert [[each.intent for each in some] for some in (preview.transactions, preview.similar)] == [
        ["1", "4"],
        ["2", "3"],
    ]


def test_a_character_that_json_writes_as_two_escapes_is_found(w):
    w.run(plan(step("charge", memo=json.dumps("𠮷田太郎"))))
    assert [each.intent for each in w.client.preview_erase("𠮷田太郎").transactions] == ["it"]


def test_a_replay_loses_its_copy_of_the_receipt(w):
    w.client.call("charge", {"ref": "1", "memo": "12 Rose Lane"}, intent=f"bill {ANN}")
    for intent in ("again", *map(str, range(removing.TRANSACTIONS_AT_ONCE))):
        w.client.call("charge", {"ref": "1"}, intent=intent)
    assert w.client.erase(ANN, by="dana").transactions == 1
    assert (w.report("again").receipts[0].erased, "rose lane" in dump(w)) == (True, False)


def test_a_replay_that_comes_after_the_search_is_erased_too(w, monkeypatch):
    async def slowly(engine, erasure, next_piece=stages._next_piece):
        await asyncio.sleep(2 * (erasure.stage == "removing"))
        return await next_piece(engine, erasure)

    w.client.call("charge", {"ref": "1", "memo": ANN}, intent="it")
    monkeypatch.setattr(stages, "_next_piece", slowly)
    begun = w.client.erase(ANN, by="dana", wait=0)
    w.advance(0.5)
    assert w.client.call("charge", {"ref": "1"}, intent="again").args["memo"] == ANN
    erasure = w.client.erasure(begun.id, wait=None)
    assert (erasure.status, erasure.transactions, ANN in dump(w)) == ("completed", 2, False)


def test_a_reference_that_was_made_from_a_phone_number_is_hashed(world):
    @cf.tool(effect="idempotent", identity=["phone"], dedupes_for=DAY, residue=None)
    async def text(phone: str, email: str) -> dict:
        return {"id": f"sms-{phone}"}

    w = world(text)
    w.client.call("text", {"phone": "4155550123", "email": ANN}, intent="it")
    w.client.erase(ANN, by="dana")
    assert "4155550123" not in dump(w)


def test_a_secret_is_erased_and_never_shown(world):
    @cf.tool(effect="idempotent", identity=["ref"], dedupes_for=DAY, residue=None)
    def enrol(ref: str, card: SecretStr): ...

    w = world(enrol)
    w.client.call("enrol", {"ref": "1", "card": "4242 9911 7373"}, intent="it")
    assert "7373" not in repr(w.client.preview_erase("4242 9911").transactions[0].found)
    assert w.client.preview_erase("4242 991").similar == []
    w.client.erase("4242 9911 7373", by="dana")
    assert "4242 9911" not in dump(w)


def unknown(w):
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan(step("fax", memo=ANN)))


def closed_unsettled(w):
    unknown(w)
    w.resolve("accept")


def judged_absent(w):
    w.provider.next("charge", LOST_REQUEST)
    w.run(plan(step("charge", memo=ANN)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda w: gated(w, memo=ANN), "awaiting_approval"),
        (lambda w: w.client.begin("it").call("charge", {"ref": ANN}), "it is open"),
        (unknown, "open case"),
        (closed_unsettled, "resolve case_"),
        (judged_absent, "may yet turn up"),
        (lambda w: w.client.acting_as("dana").call("charge", {"ref": ANN}, intent="it"), "dana is its agent"),
    ],
)
def test_an_unsettled_transaction_is_named_and_left_whole(w, make, reason):
    make(w)
    w.run(plan(step("charge", "settled", memo=ANN), intent="settled"))
    was = w.report()
    erasure = w.client.erase(ANN, by="dana")
    (left,) = erasure.left
    assert (erasure.status, erasure.transactions, left.intent) == ("incomplete", 1, "it")
    assert reason in left.reason
    assert w.report() == was


def test_evidence_that_may_settle_what_is_left_stays(w):
    unknown(w)
    w.client.evidence(reference="fax-1", outcome="executed", result={"to": ANN})
    assert [each.intent for each in w.client.preview_erase(ANN).left] == ["it"]
    assert "Unmatched evidence was left" in w.client.erase(ANN, by="dana").problem
    w.resolve("executed", result={"id": "fax-1"})
    assert w.client.erase(ANN, by="dana").status == "completed"
    assert ANN not in dump(w)


def test_evidence_stays_while_an_outcome_without_the_text_is_unknown(w):
    w.provider.next("fax", LOST_RESPONSE)
    w.run(plan(step("fax", "cus_77")))
    w.client.evidence(reference="fax-1", outcome="executed", result={"to": ANN})
    assert (w.client.erase(ANN, by="dana").status, len(w.client.unmatched().evidence)) == ("incomplete", 1)


def file_and_stall(w, key, **fields):
    """As a worker leaves it that dies between filing and matching."""
    with mock.patch.object(evidence, "match_evidence", mock.AsyncMock(return_value=None)):
        w.wait(
            dispatch.ask(
                w._cluster.engine,
                w.async_client._sender.message(verbs.FileEvidence(input={"key": key, **fields})),
            )
        )


def test_evidence_that_waits_to_be_matched_is_applied_and_then_erased_with_its_transaction(w):
    receipt = w.client.call("charge", {"ref": "1"}, intent="it")
    file_and_stall(w, receipt.key, outcome="executed", result=receipt.result | {"to": ANN}, source=ANN)
    erasure = w.client.erase(ANN, by="dana")
    w.advance(HOUR)
    assert (erasure.status, erasure.transactions, ANN in dump(w)) == ("completed", 1, False)


def test_a_reversal_that_comes_during_an_erasure_opens_its_case(w):
    key, tidy = w.client.call("charge", {"ref": ANN}, intent="it").key, tidying.tidy_some
    finding = Finding(source="evidence", outcome="reversed", effect=Effect(result={"to": ANN}))

    def file_first(unit, erasure):
        filed.file(unit, filed.Piece("ev_1", None, key, None, unit.now(), None, finding))
        return tidy(unit, erasure)

    with mock.patch.object(tidying, "tidy_some", file_first):
        assert "it has only just come" in w.client.erase(ANN, by="dana").problem
    w.advance(HOUR)
    assert (w.case().kind, ANN in dump(w)) == ("reversed", False)


def test_a_name_that_stays_is_pointed_out(w):
    w.client.acting_as("bot", ANN).call("charge", {"ref": "1"}, intent="it")
    assert w.client.preview_erase(ANN).stays == ["tenant"]
    erasure = w.client.erase(ANN, by="dana")
    assert (erasure.status, erasure.stays) == ("incomplete", ["tenant"])


def test_a_tenant_erases_only_its_own(w):
    acme, bolt = (w.client.acting_as("bot", each) for each in ("acme", "bolt"))
    for each in (acme, bolt):
        each.call("charge", {"ref": ANN}, intent="it")
    erasure = acme.erase(ANN, by="dana")
    assert [each.get("it").report().receipts[0].erased for each in (acme, bolt)] == [True, False]
    assert bolt.erasures().erasures == []
    with refused("not_found"):
        bolt.erasure(erasure.id)


@pytest.mark.parametrize("text", ["", "   ", "ann", "a@b", "@.-+!", None, ["x"], "x" * 256, "ann\0lee"])
def test_a_text_that_could_be_anyones_is_refused(w, text):
    for ask in (w.client.preview_erase, lambda text: w.client.erase(text, by="dana")):
        with refused("invalid_args"):
            ask(text)


def test_a_text_in_too_much_of_the_ledger_is_refused(w):
    for number in range(11):
        w.client.call("charge", {"ref": f"{number}", "memo": "eve@common.org"}, intent=f"{number}")
    for ask in (w.client.preview_erase, lambda text: w.client.erase(text, by="dana")):
        with refused("limit", "20% of the 12 "):
            ask("common.org")
    assert rows(w, "SELECT count(*) FROM counterfoil_v1_transactions WHERE erased_at IS NOT NULL") == [(0,)]
    assert "common.org" not in repr(rows(w, "SELECT * FROM counterfoil_erasures"))
    w.replace_worker(policy=cf.Policy(retention=cf.Retention(erase_share=1)))
    assert w.client.erase("common.org", by="dana").transactions == 11


def test_it_erases_what_its_preview_showed_or_nothing(w):
    w.run(plan(step("charge", ANN)))
    before, preview = dump(w), w.client.preview_erase(ANN)
    assert len(preview.transactions[0].undoable) == 1
    assert dump(w) == before
    w.run(plan(step("charge", "2", memo=ANN), intent="later"))
    with refused("conflict", "changed since the preview"):
        w.client.erase(ANN, by="dana", preview=preview)
    assert not w.report().erased_at
    assert w.client.erase(ANN, by="dana", preview=w.client.preview_erase(ANN).id).transactions == 2


def test_it_takes_a_listed_person_with_the_role_and_a_signature_that_counts_once(world):
    omars = signing.new_key()
    approvers = [
        cf.Approver(name="dana", roles=["privacy"], keys=[signing.public_key(KEY)]),
        cf.Approver(name="omar", keys=[signing.public_key(omars)]),
    ]
    w = world(tool("charge"), policy=cf.Policy(approvers=approvers, retention=cf.Retention(role="privacy")))
    w.run(plan(step("charge", ANN)))
    for by, key in (("eve", None), ("dana", None), ("dana", omars), ("omar", omars)):
        with refused("not_allowed"):
            w.client.erase(ANN, by=by, signing_key=key)
        with refused("not_allowed"):
            w.client.prune(before=0, by=by, signing_key=key)

    signed = control("erase", {"by": "dana", "text": verbs.Erase.stand_in(ANN, "salt")}, KEY)

    def send(text):
        begun = w.wait(w.async_client._sender.ask(verbs.Erase(input=signed, text=text, salt="salt")))
        return w.client.erasure(begun.id, wait=None)

    with refused("not_allowed", "another text"):
        send("bob@example.com")
    first = send(ANN)
    w.run(plan(step("charge", "2", memo=ANN), intent="later"))
    assert (first.signed, first.transactions, send(ANN)) == (True, 1, first)
    assert not w.report("later").erased_at


def test_another_worker_carries_on_after_a_crash(w, monkeypatch):
    monkeypatch.setattr(removing, "TRANSACTIONS_AT_ONCE", 1)
    for number in range(4):
        w.client.call("charge", {"ref": f"{number}", "memo": ANN}, intent=f"{number}")
    begun = w.client.erase(ANN, by="dana", wait=0)
    while not w.client.erasure(begun.id).transactions:
        w.advance(0.002)
    w.replace_worker()
    assert ANN in dump(w)
    w.advance(HOUR)
    assert ANN not in dump(w)
    assert (w.client.erasure(begun.id).status, w.client.erasure(begun.id).transactions) == ("completed", 4)


def test_a_worker_that_has_it_cached_shows_none_of_it(world):
    w = world(tool("charge"))
    w.run(plan(*(step("charge", f"{n}", id=f"s{n}", memo=ANN) for n in range(40))))
    stale = w._cluster.engine
    assert ANN in w.report().model_dump_json() and stale.ledger._cache
    w.replace_worker(kill=False)
    w.client.erase(ANN, by="dana")
    w._cluster.engine = stale
    assert ANN not in w.report().model_dump_json()
