"""Labels, and finding operations by what a person on the phone knows."""

from datetime import timedelta

import pytest
from pydantic import SecretStr

import counterfoil as cf
from counterfoil.engine import indexing
from counterfoil.ledger import search
from tests.support.world import DECLINED, HOUR, hold, plan, refused, step, tool, usd


def refs(page):
    return [each.args["ref"] for each in page.operations]


def pay(w, ref, client=None, intent=None, **args):
    w.advance(1)
    return (client or w.client).call("pay", {"ref": ref, **args}, intent=intent or f"pay {ref}")


def test_labels_are_on_every_operation_and_reach_the_tool(world):
    w = world(hold("card"), tool("book"))
    bot = w.client.acting_as("bot", labels={"prompt": "v42"}).acting_as("bot", labels={"user": 7})
    w.provider.next("book", DECLINED)
    bot.submit(plan("card", intent="held")).result()
    bot.submit(plan(step("card", "2"), "book", intent="undone")).result()
    found = w.client.find(labels={"PROMPT": "V42", "user": "7"}).operations
    assert sorted(each.tool for each in found) == ["book", "capture_card", "card", "card", "undo_card"]
    assert {(each.agent, *each.labels.items()) for each in found} == {
        ("bot", ("prompt", "v42"), ("user", "7"))
    }
    assert w.calls("undo_card")[0].labels == {"prompt": "v42", "user": "7"}


def test_each_call_of_an_open_transaction_has_the_labels_of_its_own_caller(world):
    w = world(tool("pay"))
    for version in ("v1", "v2"):
        w.client.acting_as("bot", labels={"prompt": version}).begin("it").call("pay", {"ref": version})
    assert [each.labels for each in w.report().receipts] == [{"prompt": "v1"}, {"prompt": "v2"}]


def test_a_label_replaces_one_of_its_name_in_any_case(world):
    client = world(tool("pay")).client.acting_as("bot", labels={"prompt": "v41", "model": "m"})
    assert client.acting_as("bot", labels={"Prompt": "v42"}).labels == {"model": "m", "Prompt": "v42"}


def test_other_labels_make_no_other_intention(world):
    w = world(tool("pay"))
    for version in ("v1", "v2"):
        pay(w, "1", w.client.acting_as("bot", labels={"prompt": version}), intent=version)
    assert w.provider.history == ["pay"]


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (["a"], "invalid_args"),
        ({"a=b": "c"}, "invalid_args"),
        ({"a": "1", "A": "2"}, "invalid_args"),
        ({"a": ""}, "invalid_args"),
        ({"a": None}, "invalid_args"),
        ({"a": "two\nlines"}, "invalid_args"),
        ({"a": "x" * 201}, "limit"),
        ({f"n{n}": "x" for n in range(17)}, "limit"),
    ],
)
def test_bad_labels_are_refused(world, labels, code):
    with refused(code) as caught:
        world(tool("pay")).client.acting_as("bot", labels=labels)
    assert caught.value.field == "labels"


def test_it_is_found_by_a_value_a_reference_a_key_or_words_of_its_intent_in_any_case(world):
    w = world(tool("pay", amount=usd))
    pay(w, "INV-7")
    wanted = pay(w, "INV-1042", intent="refund/Ünal-Straße-88", cents=2500, link={"to": ["Deep Value"]})
    by_intent = ["ünal", "STRASSE-88", "refund/ünal-straße-88"]
    for text in [
        "inv-1042",
        " INV-1042 ",
        2500,
        "deep value",
        "PAY-2",
        wanted.key.upper(),
        wanted.operation_id,
        *by_intent,
    ]:
        (found,) = w.client.find(text).operations
        assert (found.operation_id, found.amount, found.currency) == (wanted.operation_id, 25, "USD")
    for text in ["inv", "88 ünal", "ünal 88", "%", "' OR 1=1 --"]:
        assert "INV-1042" not in refs(w.client.find(text))


def test_a_secret_is_not_searched(world):
    @cf.tool(effect="idempotent", residue=None, identity=["user"], dedupes_for=cf.FOREVER)
    async def set_password(user: str, password: SecretStr, hint: str) -> dict:
        return {"id": "hunter2"}

    w = world(set_password)
    w.client.call("set_password", {"user": "ann", "password": "hunter2", "hint": "hunter2"}, intent="it")
    assert len(w.client.find("ann").operations) == 1
    assert w.client.find("hunter2").operations == w.client.find("**********").operations == []


def test_filters_combine_and_the_newest_comes_first(world):
    w = world(tool("pay"), tool("book"))
    bot = w.client.acting_as("Bot")
    pay(w, "old", bot)
    w.advance(2 * HOUR)
    began = w.now
    for ref, client in (("a", bot), ("b", w.client), ("c", bot)):
        pay(w, ref, client)
    w.provider.next("pay", DECLINED)
    pay(w, "declined", bot)
    bot.call("book", {"ref": "booked"}, intent="book")
    for since in (
        "1h",
        "60 M",
        3600,
        timedelta(hours=1),
        began,
        began.isoformat(),
        f"{began:%Y-%m-%d %H:%M:%S} UTC",
    ):
        assert refs(w.client.find(agent="bot", tool="PAY", since=since)) == ["declined", "c", "a"]
    assert refs(w.client.find(agent="bot", state="rejected")) == ["declined"]
    assert len(w.client.find(since=began.date() - timedelta(days=1)).operations) == 6
    assert refs(w.client.find(until="1h")) == ["old"]
    assert refs(w.client.find(agent="nobody")) == []


def test_it_follows_an_operation_as_it_changes(world):
    w = world(tool("pay", gate="step"))
    w.client.call("pay", {"ref": "1", "cents": 900}, intent="it", wait=0)
    assert refs(w.client.find(state="PREPARED")) == ["1"]
    w.approve(args={"cents": 300})
    assert refs(w.client.find(state="PREPARED")) == []
    assert [refs(w.client.find(text, state="COMMITTED")) for text in (900, 300, "pay-1")] == [["1"]] * 3


def test_pages_give_each_once_even_as_time_passes(world):
    w = world(tool("pay"))
    w.client.submit(plan(*(step("pay", f"same-{n}", id=f"s{n}", after=[]) for n in range(7)))).result()
    for n in range(5):
        pay(w, f"later-{n}")
    seen, after = [], None
    while True:
        page = w.client.find(since="1h", limit=5, after=after)
        seen += refs(page)
        w.advance(HOUR)
        if (after := page.next) is None:
            break
    assert (len(seen), len({*seen}), seen[0]) == (12, 12, "later-4")


def test_a_tenant_finds_only_its_own(world):
    w = world(tool("pay"))
    for tenant in ("acme", "ACME", None):
        pay(w, "INV-1", w.client.acting_as("bot", tenant))
    assert [each.tenant for each in w.client.acting_as("x", "acme").find("inv-1").operations] == ["acme"]
    assert [each.tenant for each in w.client.acting_as("x", "acme").find().operations] == ["acme"]
    assert len(w.client.find("inv-1").operations) == 3


@pytest.mark.parametrize(
    "filters",
    [
        {"text": " "},
        {"agent": ""},
        {"state": "done"},
        {"since": "yesterday"},
        {"since": "14:00"},
        {"since": "2999-01-01"},
        {"since": -5},
        {"since": 1.7e9},
        {"labels": {}},
        {"since": "1h", "until": "2h"},
        {"after": "nonsense"},
    ],
)
def test_a_filter_that_makes_no_sense_is_refused(world, filters):
    with refused("invalid_args") as caught:
        world(tool("pay")).client.find(**filters)
    assert caught.value.field == [*filters][-1]


def test_a_misspelt_tool_is_refused_and_one_that_has_been_removed_is_found(world):
    w = world(tool("pay"))
    pay(w, "1")
    w.replace_worker(tool("book"))
    assert refs(w.client.find(tool="pay")) == ["1"]
    with refused("unknown_tool", "book"):
        w.client.find(tool="pays")


def test_a_search_is_refused_and_not_cut_short_while_the_index_is_behind(world, monkeypatch):
    w = world(tool("pay"))
    for n in range(4):
        pay(w, f"{n}")
    with monkeypatch.context() as patch:
        patch.setattr(search, "CHANGES_AT_ONCE", 1)
        patch.setattr(indexing, "PATIENCE", 0.015)
        with refused("busy", "still being indexed"):
            w.client.find(tool="pay")
    assert len(w.client.find(tool="pay").operations) == 4
