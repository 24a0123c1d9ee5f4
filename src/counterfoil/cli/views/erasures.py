"""What an erasure or a prune would remove, and what one has."""

from collections.abc import Iterator, Sequence

from counterfoil.cli.views.screen import (
    Piece,
    and_more,
    command,
    fields,
    heading,
    indented,
    line,
    next_page,
    state,
    table,
    text,
    when,
)
from counterfoil.model.erasure_reports import ErasePreview, Erasure, ErasurePage, Holding, PrunePreview
from counterfoil.views.phrases import counted

SHOWN = 20
SIMILAR_SHOWN = 5

_WARNING = "bold yellow"
_STAGES = {
    "searching": "searching the ledger",
    "removing": "removing content from the ledger",
    "tidying": "going through evidence, recalls and halts",
    "histories": "deleting histories in Temporal",
}


def erase_preview(found: ErasePreview, *, whole: bool = False) -> Iterator[Piece]:
    most = None if whole else SHOWN
    yield text(
        f"Erasing removes, for good, the content of {counted(len(found.transactions), 'transaction')}.",
        "bold",
    )
    yield from _found(found.transactions, most)
    if found.transactions:
        yield "Each loses all of it, even what is about other people."
    elif not (found.left or found.evidence or found.stays):
        yield text("Nothing in the ledger has this text. Check how it is spelled, and the tenant.", _WARNING)
    yield fields(
        ("unmatched evidence", counted(found.evidence, "piece") if found.evidence else None),
        ("in Temporal", "their histories, and any other that has the text"),
        ("what stays", "tools, amounts, times, states, providers' ids, and who decided"),
        ("not reached", "what names the person only in other ways; exports, backups and logs"),
        ("preview", found.id),
    )
    yield from _undoing_ends(sum(len(each.undoable) for each in found.transactions))
    yield from _left(found.left, len(found.left), most)
    yield from _stays(found.stays)
    if found.similar:
        yield from heading(
            "Left, since it is only similar there. If that is the same person's, erase that spelling too."
        )
        yield from _found(found.similar, None if whole else SIMILAR_SHOWN)


def prune_preview(found: PrunePreview) -> Iterator[Piece]:
    yield text(f"Pruning reduces {counted(found.transactions, 'transaction')} to stubs, for good.", "bold")
    yield fields(
        ("ended before", when(found.before)),
        ("operations", f"{found.operations:,}"),
        ("what stays", "tools, amounts, times, states, providers' ids, and who decided"),
    )
    yield from _undoing_ends(found.undoable)
    yield from _left(found.left, found.left_count, SHOWN)


def report(found: Erasure) -> Iterator[Piece]:
    yield line(text(found.id, "bold"), "is", state(found.status))
    yield fields(
        ("now", _STAGES.get(found.stage)),
        ("by", _by(found)),
        ("note", found.note),
        ("tenant", found.tenant),
        ("ended before", when(found.before)),
        ("started", when(found.started_at)),
        ("ended", when(found.ended_at)),
        ("transactions", f"{found.transactions:,}, with {counted(found.operations, 'operation')}"),
        ("unmatched evidence", counted(found.evidence, "piece") if found.evidence else None),
        ("histories deleted", f"{found.histories:,}"),
        ("refused", f"{found.refusal.message} {found.refusal.remedy}" if found.refusal else None),
        ("problem", text(found.problem, _WARNING) if found.problem else None),
    )
    yield from _left(found.left, found.left_count, None)
    yield from _stays(found.stays)
    if not found.ended:
        yield from heading("To follow it:")
        yield command("erasures", found.id, "--wait", tenant=found.tenant)


def listing(page: ErasurePage) -> Iterator[Piece]:
    if not page.erasures:
        yield "Nothing has been erased or pruned."
        return
    rows = (
        (
            each.id,
            state(each.status),
            f"{each.started_at:%Y-%m-%d %H:%M}",
            f"{each.transactions:,}",
            _by(each),
        )
        for each in page.erasures
    )
    yield table(["id", "status", "started (UTC)", ">transactions", "by"], rows)
    yield from next_page(page.next)


def _found(found: Sequence[Holding], most: int | None) -> Iterator[Piece]:
    rows = [(_named(each), state(each.status), ", ".join(each.tools), each.found) for each in found[:most]]
    yield from [indented(table(["transaction", "status", "tools", "found"], rows))] * bool(rows)
    yield from (f"  {each}; add --all to see them" for each in and_more(len(found) - len(rows)))


def _left(left: Sequence[Holding], count: int, most: int | None) -> Iterator[Piece]:
    if left:
        yield from heading(f"Left whole for now: {counted(count, 'transaction')}.", _WARNING)
        yield indented(table(["transaction", "why"], [(_named(each), each.reason) for each in left[:most]]))
        yield from (f"  {each}" for each in and_more(count - len(left[:most])))


def _undoing_ends(count: int) -> list[Piece]:
    return heading(
        f"{counted(count, 'operation')} can be undone now, and then never again.", _WARNING
    ) * bool(count)


def _stays(kinds: Sequence[str]) -> list[Piece]:
    return heading(f"The text is also in a name that is never erased: {', '.join(kinds)}.", _WARNING) * bool(
        kinds
    )


def _by(found: Erasure) -> str:
    return (found.by or "the retention setting") + ", signed" * found.signed


def _named(each: Holding) -> str:
    return f"{each.intent} ({each.tenant})" if each.tenant else each.intent
