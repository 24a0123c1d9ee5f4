"""Each line of the journal is logged too, once it is stored."""

import logging
from collections.abc import Sequence

from counterfoil.core.facts import Facts
from counterfoil.model.records import Entry

_journal = logging.getLogger("counterfoil.journal")
_NOTABLE = {"UNKNOWN", "gate_opened", "case_opened", "case_raised", "stray_effect", "ignored", "hook_failed"}
_OUTCOMES = {"CONFIRMED", "NOT_EXECUTED", "REJECTED"}


def log_entries(f: Facts, entries: Sequence[Entry]) -> None:
    for entry in entries:
        usual = logging.DEBUG if entry.op else logging.INFO
        op = f.ops.get(entry.op or "")
        # A log that has said UNKNOWN also says how that ended.
        ends_doubt = entry.kind in _OUTCOMES and op is not None and op.doubt.ever
        if _journal.isEnabledFor(level := logging.WARNING if entry.kind in _NOTABLE or ends_doubt else usual):
            fields = {"intent": f.tx.intent, "tenant": f.tx.tenant, "event": entry.kind}
            fields |= {"step": op.step, "tool": op.name, "operation": op.id} if op else {}
            extra = {f"counterfoil.{name}": value for name, value in fields.items() if value}
            step = f"{op.step} " if op else ""
            text = entry.text or ("it happened" if entry.kind == "CONFIRMED" else "")
            _journal.log(level, "%r %s%s %r", f.tx.intent, step, entry.kind, text, extra=extra)
