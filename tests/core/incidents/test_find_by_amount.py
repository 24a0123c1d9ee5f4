from decimal import Decimal

import pytest
from hypothesis import given, settings, strategies as st

from counterfoil.core.amounts import Range, buckets_of
from tests.support.world import refused, tool, usd

AMOUNTS = st.builds(
    lambda digits, power: Decimal(digits).scaleb(power), st.integers(0, 9999), st.integers(-5, 8)
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(AMOUNTS, min_size=3, max_size=3).map(sorted), st.booleans())
def test_each_amount_of_a_range_is_in_just_one_of_its_few_buckets(amounts, is_open):
    least, between, most = amounts
    buckets = Range(least, Decimal("Infinity") if is_open else most).buckets()
    assert len(buckets) <= 50
    assert [len({*buckets} & {*buckets_of(-each)}) for each in (least, between, most)] == [1, 1, 1]


def test_find_and_recall_take_a_range_of_amounts(world):
    w = world(tool("pay", amount=usd), tool("tag"))
    for cents in (50, 99_999, 100_000, -150_010, 150_011):
        w.client.call("pay", {"ref": cents, "cents": cents}, intent=f"pay {cents}")
        w.advance(1)
    w.client.call("tag", {"ref": "1"}, intent="tag")

    def found(text=None, **filters):
        return [each.args["cents"] for each in w.client.find(text, **filters).operations]

    assert found(min_amount=1000, max_amount="1,500.10") == [-150_010, 100_000]
    assert found(max_amount=Decimal("999.99")) == [99_999, 50]
    assert found("pay", min_amount=1500.11) == [150_011]
    preview = w.client.preview_recall(max_amount=1)
    w.client.recall(preview, by="dana").result()
    assert (preview.filters, [each["of"] for each in w.provider.made("undo_pay")]) == (
        "amount at most 1",
        ["pay-1"],
    )


@pytest.mark.parametrize("least", ["", "1,5", "-3", "NaN", "1e3", "5 USD", "٣", 11, True])
def test_an_amount_that_could_be_misread_is_refused(world, least):
    with refused("invalid_args"):
        world(tool("pay")).client.find(min_amount=least, max_amount=10)
