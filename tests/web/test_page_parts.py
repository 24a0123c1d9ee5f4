import asyncio
from typing import get_args

import pytest

from counterfoil.model.records import CaseKind
from counterfoil.model.states import State, Status


def test_page_has_words_for_every_state_status_and_kind_of_case():
    from counterfoil.web._pages import words

    assert [{*words.STATES}, {*words.STATUSES}] == [{*State}, {*Status}]
    assert {*words.CASES} == {*words.TO_CHECK} == {*get_args(CaseKind)}


async def test_polls_share_one_read_and_a_failure_is_not_kept():
    from counterfoil.web._polling import SharedReads

    reads, calls = SharedReads(), []

    async def read():
        calls.append(None)
        await asyncio.sleep(0)
        if len(calls) == 1:
            raise OSError
        return len(calls)

    with pytest.raises(OSError):
        await reads.get("inbox", read, fresh=False)
    assert await asyncio.gather(*(reads.get("inbox", read, fresh=False) for _ in range(50))) == [2] * 50
    assert await reads.get("inbox", read, fresh=True) == 3


def test_page_spells_out_characters_that_can_carry_unseen_text():
    from counterfoil.web._pages.rendering import templates

    shown = templates.from_string("{{ text }}").render(text="é\u180e\u206a\ufff9\U000e0041\U000e0100")
    assert shown == r"é\u180e\u206a\ufff9\udb40\udc41\udb40\udd00"
    writing = "a\tb\nc\u200cd\u200de\xa0f\u2009g\u3000h"
    assert templates.from_string("{{ text }}").render(text=writing) == writing


def test_text_of_several_lines_is_shown_as_those_lines_in_a_box():
    from counterfoil.web._pages.rendering import templates

    shown = templates.from_string('{% import "parts.html" as parts %}{{ parts.value_of(text) }}')
    assert shown.render(text="if a < b:\n  c\r\n") == '<code class="lines">if a &lt; b:\n  c\\r\n</code>'
