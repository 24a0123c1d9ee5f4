"""A model is never shown part of a result as if it were the whole."""

import json
import re

import pytest

import counterfoil as cf
from counterfoil.model.excerpts import PAGE_CHARS, Pages

ROWS = [{"id": f"INV-{n}", "customer": "Lamps & Shades Ltd", "cents": 100 + n} for n in range(276)]
LINE = re.compile(r'Result((?:\[(?:\d+|"\w+")\])*)(?:, \w+ [\d,]+ to [\d,]+ of [\d,]+)?: (.*)')


def read(world, result):
    @cf.tool(effect="read_only")
    async def invoices(op: cf.Operation):
        return result

    w = world(invoices)
    return w.client.call("invoices", intent="it"), w.report()


def test_receipt_shows_whole_rows_and_counts_the_rest(world):
    receipt, _ = read(world, {"data": ROWS, "total": 276})
    total, rows = (json.loads(found[2]) for found in LINE.finditer(str(receipt)))
    assert total == {"total": 276} and rows == ROWS[: len(rows)] != []
    assert f'{276 - len(rows)} of the 276 items of Result["data"]' in str(receipt)


def test_report_shows_whole_rows_and_counts_the_rest(world):
    _, report = read(world, ROWS)
    shown, missing = re.search(r"-> (.*) \((\d+) of 276 items not shown\)", str(report)).groups()
    assert json.loads(shown) == ROWS[: 276 - int(missing)] != []


def test_receipt_counts_two_thousand_rows(world):
    receipt, _ = read(world, (ROWS * 8)[:2000])
    assert "of the 2,000 items of Result" in str(receipt)


def test_result_that_was_not_kept_says_why(world):
    for shown in read(world, ROWS * 60):
        assert re.search("result to show: .*larger than", str(shown))
    assert "result to show" not in str(read(world, None)[0])


@pytest.mark.parametrize(
    "result",
    [
        ROWS * 8,
        "line\n\x01é" * 9000,
        {f"key{n}": n for n in range(3000)},
        {"pages": [{"body": "x" * 40_000, "rows": ROWS}, "y" * 5000, 1], "next": None, "empty": []},
    ],
    ids=["rows", "text", "fields", "nested"],
)
def test_pages_hold_all_of_a_result_once(result):
    def leaves(value, path):
        if isinstance(value, dict) and value:
            return [each for key, item in value.items() for each in leaves(item, f'{path}["{key}"]')]
        if isinstance(value, list) and value:
            return [each for item in value for each in leaves(item, f"{path}[]")]
        return [(path, each) for each in (value if isinstance(value, str) else [json.dumps(value)])]

    pages, found = Pages(result), []
    for number in range(1, len(pages) + 1):
        text = pages.text(number)
        assert len(text) < PAGE_CHARS + 500 and ("INCOMPLETE" in text) == (number < len(pages))
        for path, value in LINE.findall(text):
            found += leaves(json.loads(value), re.sub(r"\[\d+\]", "[]", path))

    def by_path(pairs):
        return sorted(pairs, key=lambda pair: pair[0])

    assert by_path(found) == by_path(leaves(result, ""))
