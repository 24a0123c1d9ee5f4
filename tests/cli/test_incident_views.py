"""What an incident's verbs print, and the flags that they refuse. Nothing here needs a worker."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from counterfoil.cli import _parser, common, spreadsheet
from counterfoil.cli.views import gates, halts, recalls
from counterfoil.cli.views.screen import show
from counterfoil.model.incident_reports import Affected, Halt, RecallPreview, RecallReport
from counterfoil.model.reports import Decided, Receipt

AT = datetime(2031, 5, 17, 14, tzinfo=UTC)
ESCAPE = "\x1b[2J"


def affected(n, **changes):
    names = {
        "operation_id": f"op_{n}",
        "intent": f"bill-{n}",
        "tenant": "acme",
        "step": "pay",
        "agent": "bot",
    }
    rest = {
        "tool": "charge",
        "args": {"memo": ESCAPE},
        "amount": 1,
        "currency": "USD",
        "compensation": "refund",
    }
    outcome = {"provider_reference": f"ch_{n}", "requested_at": AT, "current_state": "COMMITTED"}
    return Affected(**names | rest | outcome | changes)


@pytest.fixture
def drawn(capsys):
    def draw(pieces):
        show(pieces)
        told = capsys.readouterr().out
        assert ESCAPE not in told
        return told

    return draw


def test_preview_of_2000_fits_a_screen_or_two_and_shows_the_odd_ones(drawn):
    undo = [affected(n) for n in range(2000)]
    undo[900] = affected(900, agent="other-bot")
    undo[1500] = affected(1500, reason="it rests on the step 'pay'")
    cannot = [affected(2000, tool="fax", reason="fax is irreversible")]
    head = {
        "id": "recall_1",
        "tenant": "acme",
        "filters": "tool 'charge'",
        "expires_at": AT,
        "roles": ["finance"],
    }
    found = RecallPreview(**head, residue=["It shows"], totals={"USD": 2000}, undo=undo, cannot=cannot)
    told = drawn(recalls.preview(found))
    assert len(told.splitlines()) < 45
    for words in ("2,000 operations, 2,000 USD", "bill-900", "rests on", "irreversible", "and 1,990 more"):
        assert words in told
    assert "preview-recall --preview recall_1 --all --tenant=acme" in told and "finance" in told
    assert (
        drawn(recalls.preview(found.model_copy(update={"undo": undo[:30]}), whole=True)).count("bill-") == 31
    )


def test_report_tells_checked_from_unchecked_and_puts_cases_first(drawn):
    undone = [
        affected(0, checked=True),
        affected(1, checked=True),
        affected(2, reason="refund has no lookup"),
    ]
    failed = [*(affected(n, reason="it was left") for n in range(3, 30)), affected(30, case="case_7")]
    head = {
        "id": "recall_1",
        "tenant": None,
        "filters": "",
        "status": "incomplete",
        "by": "dana",
        "note": ESCAPE,
    }
    course = {
        "started_at": AT,
        "ended_at": AT,
        "cancelled_by": None,
        "total": 31,
        "finished": 31,
        "counts": {},
    }
    told = drawn(recalls.report(RecallReport(**head, **course, undone=undone, failed=failed)))
    for words in ("2 checked at the provider, 1 not", "no lookup", "resolve case_7", "18 more that failed"):
        assert words in told


def test_release_counts_what_is_not_listed_and_names_a_halt_that_remains(drawn):
    head = {"agent": "bot", "tenant": None, "by": "dana", "note": "", "at": AT, "known": True, "under_way": 0}
    lifted = Halt(**head, count=250, totals={"USD": 250}, unsent=[affected(n) for n in range(100)])
    told = drawn(halts.released(lifted, remaining=[lifted.model_copy(update={"tenant": "acme"})]))
    assert (
        "250 operations, 250 USD" in told and "and 240 more" in told and "halted in the tenant acme" in told
    )


def test_an_approver_is_told_that_a_halt_holds_what_they_approved(drawn):
    decided = Decided(intent="it", tenant=None, status="running", halted_by="dana")
    assert "dana has halted its agent, so nothing is sent" in drawn(gates.approved(decided, "gate_1"))


def test_text_that_a_spreadsheet_would_interpret_gets_an_apostrophe():
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "\n=1", "\u3000=1", "\u200b=1"]
    full_width = ["\uff1d1", "\uff0b1", "\uff0d1", "\uff20A", "\uff11\uff12"]
    values = ["00123", "1E5", "1" * 20, ".5", "(5)", "$5", "1-2", "MAR-1", "sept2", "True", "#N/A", "'a"]
    assert [each for each in formulas + full_width + values if spreadsheet.as_text(each)[0] != "'"] == []
    plain = ["", "INV-1", "ch_12", "Zoë, 請求", '{"a": -1}', "marketing-bot", "a=b"]
    assert [*map(spreadsheet.as_text, plain)] == plain
    assert spreadsheet.as_text('a;=1; "@b') == "a;'=1;' \"@b"
    assert len(spreadsheet.as_text("\U0001f600" * 40_000).encode("utf-16-le")) // 2 < 32_767


def test_csv_is_marked_as_utf8_and_keeps_amounts_as_numbers():
    texts = dict.fromkeys(["operation_id", "step", "tool", "current_state"], "x")
    odd = {"provider_reference": "00123", "reason": f'Zoë, "a"\r\n{ESCAPE}', "amount": Decimal("-12.50")}
    receipt = Receipt.model_construct(**texts, **odd, args={}, requested_at=AT, undoes=None, replayed=False)
    data = spreadsheet.header() + spreadsheet.rows([receipt])
    assert data.startswith(b"\xef\xbb\xbf") and b"\x1b" not in data
    [row] = csv.DictReader(io.StringIO(data.decode("utf-8-sig")), quoting=csv.QUOTE_NONNUMERIC)
    assert (row["amount"], row["reference"], row["reason"]) == (-12.5, "'00123", r'Zoë, "a"\r\n\u001b[2J')


@pytest.mark.parametrize("flags", ["--label v42", "--label a=1 --label a=2", "--tool a --tool b"])
def test_filter_that_would_be_dropped_is_refused(local, flags):
    with pytest.raises(SystemExit, match="2"):
        local("recall", "--by", "dana", *flags.split())


@pytest.mark.parametrize(
    "line", ["recalls --wait", "recalls r --cancel", "recalls r --by a", "find --csv --json"]
)
def test_flags_that_do_not_go_together_are_refused_without_connecting(local, line):
    assert local(*line.split()).code == 2


@pytest.mark.parametrize(("verb", "caller"), [("mcp", ("bot", {"a": "1"})), ("find", ("cli", None))])
def test_agent_and_labels_are_the_callers_own_except_as_filters(monkeypatch, verb, caller):
    async def connect(agent, tenant, labels):
        return agent, labels

    async def itself(client):
        return client

    monkeypatch.setattr(common.cf, "connect", connect)
    options = _parser().parse_args([verb, "--agent", "bot", "--label", "a=1"])
    assert common.with_client(options, itself) == caller
