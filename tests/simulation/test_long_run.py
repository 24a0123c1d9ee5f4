import math

import pytest

from simulation import longrun
from simulation.longrun import BLIND, NONE, OURS, Cell


def test_the_chances_give_the_known_figures_for_the_baselines():
    for recovery, known in ((NONE, (44, 4, 0)), (BLIND, (64, 16, 3))):
        for steps, percent in zip(longrun.LENGTHS, known, strict=True):
            assert abs(100 * longrun.expected(recovery, steps) - percent) < 1.5


def test_each_sample_is_large_enough_that_two_points_is_over_two_and_a_half_standard_errors():
    sizes = longrun.sample_sizes()
    assert len(sizes) == 9 and min(sizes.values()) == 300
    for cell, plans in sizes.items():
        rate = longrun.expected(*cell)
        assert 2.6 * math.sqrt(rate * (1 - rate) / plans) <= 0.02


def test_a_small_long_run_is_near_what_the_chances_give_and_can_be_drawn(tmp_path):
    table = longrun.measure({(recovery, 10): 50 for recovery in (NONE, BLIND, OURS)})
    assert table[NONE][10].rate < table[BLIND][10].rate < table[OURS][10].rate == 1
    assert all(abs(row[10].rate - longrun.expected(recovery, 10)) < 0.15 for recovery, row in table.items())
    assert "| Counterfoil | 100.0% of 50 (100.0%) |" in longrun.markdown(table)
    longrun.draw(table, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_several_processes_give_the_same_table_as_one():
    sizes = {(NONE, 5): 15, (BLIND, 3): 10}
    assert longrun.measure(sizes, processes=2) == longrun.measure(sizes)


@pytest.mark.parametrize(("correct", "status"), [(414, 1), (415, 0), (454, 0), (455, 1)])
def test_the_command_fails_if_a_cell_is_more_than_two_points_off(correct, status, monkeypatch, capsys):
    table = {NONE: {10: Cell(correct, 1000)}, OURS: {10: Cell(300, 300)}}
    monkeypatch.setattr(longrun, "measure", lambda sizes, processes: table)
    monkeypatch.setattr(longrun, "_log_errors_only", lambda: None)
    assert longrun.main([]) == status
    printed = capsys.readouterr()
    assert "of 1,000 (43.4%)" in printed.out
    assert ("No recovery, 10 steps" in printed.err) == bool(status)
