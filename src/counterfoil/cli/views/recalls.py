"""A recall: its preview, its progress and its report. Each ends with its sums, which stay on the screen."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from counterfoil.cli.views.operations import ARGS_CHARS, ROWS_SHOWN, amount, counted, section, tally
from counterfoil.cli.views.screen import (
    Cell,
    Piece,
    and_more,
    command,
    exact,
    fields,
    heading,
    indented,
    line,
    listed,
    next_page,
    state,
    table,
    text,
    when,
)
from counterfoil.model.incident_reports import (
    Affected,
    RecallPage,
    RecallPreview,
    RecallReport,
    RecallSummary,
)
from counterfoil.model.values import clean

_SEE_ALL = "To list every operation:"


def preview(found: RecallPreview, *, whole: bool = False) -> Iterator[Piece]:
    yield line("Preview", text(found.id, "bold"))
    yield from section("To withdraw, unsent", found.unsent, whole=whole)
    yield from section("To undo, the newest first", found.undo, whole=whole)
    yield from section("Can't be undone", found.cannot, whole=whole, style="bold red")
    if not whole and _is_long(found.unsent, found.undo, found.cannot):
        yield from (
            "",
            _SEE_ALL,
            command("preview-recall", None, "--preview", found.id, "--all", tenant=found.tenant),
        )
    yield from (*heading("In all"), scope(found))


def scope(found: RecallPreview) -> RenderableType:
    every = [*found.undo, *found.unsent, *found.cannot]
    times = [each.requested_at for each in every]
    tenants = (f"in {each.tenant}" if each.tenant else "with no tenant" for each in every)
    relied_on = sum(bool(each.relied_on_by) for each in found.undo)
    return fields(
        ("filters", found.filters),
        *listed("agents", tally(f"by {each.agent}" for each in every)),
        *listed("tenants", tally(tenants) if any(each.tenant for each in every) else []),
        ("from", when(min(times, default=None))),
        ("to", when(max(times, default=None))),
        ("will undo", text(counted(len(found.undo), found.totals), "bold")),
        *listed("", tally(f"{each.tool}, by {each.compensation}" for each in found.undo)),
        ("will withdraw", text(counted(len(found.unsent)), "bold")),
        *listed("", tally(each.tool for each in found.unsent)),
        *_standing("can't undo", found.cannot),
        ("relied on", f"{counted(relied_on)}, by other transactions" if relied_on else None),
        *listed("residue", found.residue),
        ("roles needed", ", ".join(found.roles)),
    )


def how_to_decide(found: RecallPreview) -> Iterator[Piece]:
    if not (found.undo or found.unsent or found.cannot):
        yield from ("", "Nothing that matches is left to recall.")
        return
    yield from ("", f"Nothing was changed. To recall just this, until {when(found.expires_at)}:")
    yield command("recall", None, "--preview", found.id, "--by", "YOUR_NAME", tenant=found.tenant)


def title(found: RecallSummary) -> Text:
    return line(text(found.id, "bold"), "is", state(found.status))


def progress(found: RecallSummary) -> Text:
    counts = ", ".join(
        f"{count:,} {name}" for name, count in found.counts.items() if count and name != "pending"
    )
    checking = found.finished - (found.total - found.counts["pending"])
    parts = [counts, f"{checking:,} being checked at the provider" * (checking > 0)]
    detail = ", ".join(filter(None, parts))
    return line(state(found.status), f"{found.finished:,} of {found.total:,}", detail and f"({detail})")


def report(found: RecallReport, *, whole: bool = False) -> Iterator[Piece]:
    checked = [each for each in found.undone if each.checked]
    unchecked = [each for each in found.undone if not each.checked]
    yield line("Report of", text(found.id, "bold"))
    if whole:
        yield from section("Undone, and checked at the provider", checked, whole=True)
        yield from section("Withdrawn", found.withdrawn, whole=True)
    yield from section("Undone, but not checked at the provider", unchecked, whole=whole)
    yield from section("Skipped", found.skipped, whole=whole)
    yield from section("Left by the cancel" if found.ended else "Pending", found.pending, whole=whole)
    yield from section("Can't be undone", found.cannot, whole=whole, style="bold red")
    yield from _failures(found.failed, None if whole else ROWS_SHOWN)
    is_long = _is_long(unchecked, found.skipped, found.pending, found.cannot, found.failed)
    if not whole and (checked or found.withdrawn or is_long):
        yield from ("", _SEE_ALL, command("recalls", found.id, "--all", tenant=found.tenant))
    yield from ("", title(found))
    yield fields(
        ("filters", found.filters),
        ("tenant", found.tenant),
        ("by", found.by),
        ("note", found.note),
        ("cancelled by", found.cancelled_by),
        ("started", when(found.started_at)),
        ("ended", when(found.ended_at)),
    )
    yield from ("", outcome(found))
    if not found.ended:
        yield from ("", *ways_on(found.id, found.tenant))


def outcome(found: RecallReport) -> RenderableType:
    checked = sum(each.checked for each in found.undone)
    checks = f"{checked:,} checked at the provider, {len(found.undone) - checked:,} not"
    rest = {
        "withdrawn": found.withdrawn,
        "skipped": found.skipped,
        "left" if found.ended else "pending": found.pending,
    }
    return fields(
        ("undone", text(counted(len(found.undone), found.totals), "bold")),
        ("", checks if found.undone else None),
        *((name, counted(len(each))) for name, each in rest.items() if each),
        *_standing("can't undo", found.cannot),
        *_standing("failed", found.failed),
        *listed("residue", found.residue),
    )


def ways_on(recall: str, tenant: str | None) -> Iterator[Piece]:
    yield "To follow it, or to cancel it:"
    yield command("recalls", recall, "--wait", tenant=tenant)
    yield command("recalls", recall, "--cancel", "--by", "YOUR_NAME", tenant=tenant)


def listing(found: RecallPage) -> Iterator[Piece]:
    tenants = any(each.tenant for each in found.recalls)
    rows = [
        [
            each.id,
            *[each.tenant] * tenants,
            state(each.status),
            f"{each.finished:,} of {each.total:,}",
            f"{each.counts['failed']:,}",
            each.by,
            f"{each.started_at:%Y-%m-%d %H:%M}",
            each.filters,
        ]
        for each in found.recalls
    ]
    columns = [
        "id",
        *["tenant"] * tenants,
        "status",
        ">finished",
        ">failed",
        "by",
        "started (UTC)",
        "filters",
    ]
    yield table(columns, rows) if rows else "No recalls."
    yield from next_page(found.next)


def _failures(failed: Sequence[Affected], most: int | None) -> Iterator[Piece]:
    # Those with a case come first, since the others may only be waiting behind them.
    shown = sorted(failed, key=lambda each: each.case is None)[:most]
    for each in shown:
        yield from heading(f"Failed: {each.tool}, step {each.step} of {each.intent}", "bold red")
        yield fields(
            ("reason", each.reason),
            ("operation", each.operation_id),
            ("now", line(state(each.current_state), amount(each), each.provider_reference)),
            ("arguments", clean(exact(each.args), ARGS_CHARS) if most else exact(each.args)),
            ("case", each.case),
        )
        yield command("show", each.intent, tenant=each.tenant)
        if each.case:
            yield command("resolve", each.case, "--as", "CHOICE", "--by", "YOUR_NAME")
    yield from (indented(text(f"{each} that failed")) for each in and_more(len(failed) - len(shown)))
    if any(each.case for each in failed):
        yield from ("", "`show` gives a case's evidence and its choices.")
    if not all(each.case or each.current_state == "COMPENSATED" for each in failed):
        yield from ("", "Recall again for those with no case, once what stopped them is put right.")


def _standing(label: str, found: Sequence[Affected]) -> list[tuple[str, Cell]]:
    total = text(counted(len(found)), "bold red") if found else None
    return [(label, total), *listed("", tally(each.tool for each in found))]


def _is_long(*lists: Sequence[Affected]) -> bool:
    return any(len(each) > ROWS_SHOWN for each in lists)
