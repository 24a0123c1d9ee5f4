"""The README, the tutorial, the recipes and local.md print what they say that they print."""

import re
import runpy

import pytest

from tests.docs.pages import ROOT, page
from tests.docs.reader import Reader, fits
from tests.support.type_checking import type_check

RECIPES = {part.partition("\n")[0]: part for part in page("recipes").split("\n## ") if "```" in part}


@pytest.fixture
def reader(tmp_path):
    (folder := tmp_path / "reader").mkdir()
    with Reader(folder) as made:
        yield made


def test_readmes_one_file_charges_once(reader):
    reader.follow((ROOT / "README.md").read_text())
    assert reader.ran == 2
    assert "error" not in type_check(reader.folder, "pay.py")


def test_tutorial_from_start_to_end(reader):
    reader.follow(page("tutorial"))
    assert reader.ran == page("tutorial").count("\n$ ")


def test_a_script_a_new_project_and_a_reset(reader):
    reader.follow(page("local"))
    assert len([*(reader.folder / "charges").iterdir()]) == 1
    assert not (reader.folder / ".counterfoil" / "ledger.db").exists()
    assert "error" not in type_check(reader.folder, "script.py", "worker.py", "agent.py")


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title, reader, capsys):
    def in_this_process(words):
        runpy.run_path(str(reader.folder / words[1]))
        return capsys.readouterr().out

    reader.printed_by = in_this_process
    reader.follow(RECIPES[title])
    assert reader.ran == 1


@pytest.mark.parametrize(
    ("printed", "does_fit"),
    [("a: 1\nb\n", True), ("a: 1\nx\ny\nb\n", True), ("a: 2\nb\n", False), ("a: 1\nb\nc\n", False)],
)
def test_output_that_differs_from_the_page_is_noticed(printed, does_fit):
    assert fits("a: 1\n...\nb\n", printed) == does_fit


def test_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/(\w+)\.md\)", (ROOT / "README.md").read_text().partition("## Doc")[2])
    assert sorted(listed) == sorted(each.stem for each in (ROOT / "docs").glob("*.md"))
