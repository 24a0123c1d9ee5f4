"""A result that is too long for a model, as numbered pages that each say what they leave out.

A page holds whole items and fields. Only one that is too long for any page is opened and shared out in turn.
The same result always gives the same pages, so any process can show the next one from the ledger.
"""

import json
from typing import Any, NamedTuple

from counterfoil.model.values import clean

FIRST_PAGE_CHARS = 4000
PAGE_CHARS = 16_000
BRIEF_CHARS = 400
# What a line costs besides its path and its value.
_LABEL_CHARS = 50
_KEY_CHARS = 60
_GAPS_NAMED = 3


class _Part(NamedTuple):
    """The items, fields or characters from `start` up to `end`, of the `total` at `path`."""

    path: str
    unit: str
    start: int
    end: int
    total: int
    text: str

    def __str__(self) -> str:
        if self.end - self.start == self.total:
            return f"{self.path}: {self.text}"
        return f"{self.path}, {self.unit} {self.start + 1:,} to {self.end:,} of {self.total:,}: {self.text}"


class Pages:
    def __init__(self, value: Any, name: str = "Result") -> None:
        self._pages: list[list[_Part]] = [[]]
        self._room = FIRST_PAGE_CHARS
        if len(text := _json(value)) <= FIRST_PAGE_CHARS:
            self._put(_Part(name, "", 0, 1, 1, text))
        else:
            self._share_out(name, value)

    def __len__(self) -> int:
        return len(self._pages)

    def text(self, number: int = 1) -> str:
        """A page, counted from 1, and what is still to come after it."""
        lines = [*map(str, self._pages[number - 1])]
        gaps: dict[tuple[str, str, int], int] = {}
        for part in (part for page in self._pages[number:] for part in page):
            whole = part.path, part.unit, part.total
            gaps[whole] = gaps.get(whole, 0) + part.end - part.start
        if gaps:
            said = [f"{n:,} of the {total:,} {unit} of {path}" for (path, unit, total), n in gaps.items()]
            if (others := len(said) - _GAPS_NAMED) > 0:
                said[_GAPS_NAMED:] = [f"and {others:,} more parts"]
            lines.append(f"INCOMPLETE: page {number} of {len(self)}. Not shown yet: {'; '.join(said)}.")
        return "\n".join(lines)

    def _share_out(self, path: str, value: Any) -> None:
        if isinstance(value, str):
            self._characters(path, value)
        elif isinstance(value, list):
            self._members(path, "items", "[]", [(at, item, _json(item)) for at, item in enumerate(value)])
        else:
            fields = [(key, item, f"{_json(key)}: {_json(item)}") for key, item in sorted(value.items())]
            # Short fields first, so that a total or a provider's cursor isn't behind all the rows.
            fields.sort(key=lambda field: len(field[2]) > BRIEF_CHARS)
            self._members(path, "fields", "{}", fields)

    def _members(self, path: str, unit: str, brackets: str, members: list[tuple[Any, Any, str]]) -> None:
        run: list[str] = []
        length = 0

        def end_run(end: int) -> None:
            nonlocal length
            if run:
                text = brackets[0] + ", ".join(run) + brackets[1]
                self._put(_Part(path, unit, end - len(run), end, len(members), text))
            run.clear()
            length = 0

        for place, (key, item, text) in enumerate(members):
            if length + len(text) > self._left(path):
                end_run(place)
                if len(text) > FIRST_PAGE_CHARS // 2 and item and isinstance(item, str | list | dict):
                    # A row stays whole if any page can hold it. A field that holds the rows is opened.
                    is_row = unit == "items" and len(text) <= PAGE_CHARS - len(path) - _LABEL_CHARS
                    if not is_row:
                        name = clean(key, _KEY_CHARS) if isinstance(key, str) else key
                        self._share_out(f"{path}[{_json(name)}]", item)
                        continue
                if self._pages[-1]:
                    self._turn()
            run.append(text)
            length += len(text) + len(", ")
        end_run(len(members))

    def _characters(self, path: str, whole: str) -> None:
        start = 0
        while start < len(whole):
            if self._left(path) < BRIEF_CHARS and self._pages[-1]:
                self._turn()
            count = room = max(self._left(path), BRIEF_CHARS)
            # Escapes make JSON longer than the text that it holds.
            while len(text := _json(whole[start : start + count])) > room:
                count = count * room // len(text)
            end = min(start + count, len(whole))
            self._put(_Part(path, "characters", start, end, len(whole), text))
            start = end

    def _left(self, path: str) -> int:
        return self._room - len(path) - _LABEL_CHARS

    def _put(self, part: _Part) -> None:
        self._pages[-1].append(part)
        self._room -= len(part.path) + _LABEL_CHARS + len(part.text)

    def _turn(self) -> None:
        self._pages.append([])
        self._room = PAGE_CHARS


def fits_brief(value: Any) -> bool:
    return len(_json(value)) <= BRIEF_CHARS


def brief(value: Any) -> str:
    """A value for one line of a report: all of it, or the whole members that fit and a count of the rest."""
    if fits_brief(value):
        return _json(value)
    if isinstance(value, str):
        start = value[: BRIEF_CHARS // 2]
        return f"{_json(start)} ({len(value) - len(start):,} of {len(value):,} characters not shown)"
    kept: Any = type(value)()
    if isinstance(value, list):
        while fits_brief(value[: len(kept) + 1]):
            kept.append(value[len(kept)])
    else:
        for key, item in value.items():
            if fits_brief(kept | {key: item}):
                kept[key] = item
    unit = "items" if isinstance(value, list) else "fields"
    return f"{_json(kept)} ({len(value) - len(kept):,} of {len(value):,} {unit} not shown)"


# As JSON, so that a provider's text can't pass for a line of ours.
_json = json.JSONEncoder(ensure_ascii=False).encode
