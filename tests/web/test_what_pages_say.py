"""Pages that need no browser, under virtual time."""

import html
import re
from decimal import Decimal

from counterfoil.engine.engine import Engine
from counterfoil.engine.outline import outline_of, rules_from
from counterfoil.engine.requests.dispatch import ask
from counterfoil.model.values import figures
from tests.support.backend import Backend
from tests.support.provider import LOST_RESPONSE
from tests.support.world import hold, plan, step, tool, usd
from tests.web.test_incidents import run


def text_of(w, path, form=None, name="dana"):
    pages = []

    async def story(door):
        csrf = await door.sign_in(name)
        asking = door.http.get(path) if form is None else door.http.post(path, data=form | {"csrf": csrf})
        pages.append((await asking).text)

    run(w, story)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", pages[0])).split())


def test_an_amendment_is_shown_with_all_that_it_approves_before_anything_is_sent(world):
    w = world(tool("pay", amount=usd, authority="finance"))
    [gate] = w.run(plan(step("pay", "1", id="a"), step("pay", "2", id="b"))).gates
    path = f"/gates/{gate.id}/amend?step=a"
    page = text_of(w, path, {"arg.cents": "900"})
    assert "from 1 USD to 9 USD" in page and "it would move 10 USD" in page and "approve all 2 steps" in page
    assert "not yours to decide" in text_of(w, path, {"arg.cents": "900"}, "ivan")
    assert (w.gate(), w.provider.requests) == (gate, [])


def test_an_amount_never_ends_in_three_zeros_after_its_point():
    written = ("50.000", "1500.1", "0.125", "1000", "1E+3")
    assert [figures(Decimal(each)) for each in written] == ["50.00", "1,500.10", "0.125", "1,000", "1,000"]


def test_an_undo_says_what_waits_for_a_changed_setters_case(world, caplog):
    backend = Backend()
    w = world(tool("pay"), backend.setter())
    w.run(plan("pay", {"id": "set", "tool": "set_plan", "args": {"account": "a", "plan": "pro"}}))
    w.advance(60)
    backend.plans["a"] = "basic"
    assert w.client.preview_undo("it").held_up == ["pay"]
    assert "None of this is undone until a person has settled a case" in text_of(w, "/undo?intent=it")

    worker = w._cluster.engine
    reader = Engine(rules_from(outline_of(worker.rules)), worker.ledger.twin())
    reply = w.wait(ask(reader, {"verb": "undo_preview", "intent": "it", "id": "1", "agent": "dana"}))
    assert not reply.keys() & {"answer", "refusal"} and "ERROR" not in caplog.text


def test_a_halt_leads_with_what_its_release_would_send_and_warns_of_an_unknown_tenant(world):
    w = world(tool("pay", amount=usd, gate="step"))
    gates = [w.run(plan(step("pay", n, cents=n), intent=f"t{n}")).gates[0] for n in (100, 200, 300)]
    w.client.halt(w.client.agent, by="dana")
    w.client.approve(gates[1].id, by="dana")
    [halt] = w.client.halts()
    assert (halt.count, halt.ready, halt.ready_totals, halt.unsent[0].intent) == (3, 1, {"USD": 2}, "t200")
    page = text_of(w, f"/agent?name={w.client.agent}")
    assert "lets go 1 operation that no gate is holding, for 2 USD" in page and "letter case" not in page
    assert "A tenant's letter case matters" in text_of(w, "/agent?name=bot&tenant=EU")


def test_the_page_finds_finished_work_by_a_word_of_a_name_and_the_client_does_not(world):
    w = world(tool("pay"))
    w.run(plan(step("pay", memo="Hans Müller-Lang")))
    found = [
        word
        for word in ("müller", "HANS Müller", "Müller Hans", "Mül")
        if "Done" in text_of(w, f"/search?text={word}").partition("Apply")[2]
    ]
    assert (found, w.client.find("müller").operations) == (["müller", "HANS Müller"], [])


def test_a_hold_is_not_called_done_and_nested_arguments_are_not_json(world):
    w = world(hold("card"), tool("ship", gate="step"))
    w.run(plan("card", step("ship", link={"lines": [{"sku": "LAMP", "count": 2}]})))
    page = text_of(w, "/transaction?intent=it")
    assert "Reserved, not confirmed" in page and re.search("sku LAMP", page) and '"sku"' not in page


def test_evidence_that_has_nothing_in_common_with_a_case_is_marked(world):
    w = world(tool("fax", lookup=None))
    w.provider.next("fax", LOST_RESPONSE)
    [case] = w.run(plan(step("fax", "doc-7"))).cases
    pieces = [
        w.client.evidence("theirs", outcome="executed", result={"id": "f", "ref": ref})
        for ref in ("doc-7", "doc-8")
    ]
    pages = [text_of(w, f"/evidence/{each.id}?case={case.id}") for each in pieces]
    assert ["no value in common" in each for each in pages] == [False, True]
