"""Reading the manual as a user would: its examples, its tables and its links."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
WITH_EXAMPLES = [
    "promises",
    "tools",
    "shapes",
    "plans",
    "approvals",
    "incidents",
    "erasing",
    "client",
    "policy",
    "architecture",
]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples():
    """Each code block, under the name in bold above it."""
    text = "\n".join(map(page, WITH_EXAMPLES))
    named = dict(re.findall(r"^\*\*(\S+)\*\*\n\n```\w+\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert len(named) == len(re.findall(r"^```(?!mermaid)\w+", text, re.MULTILINE)), "a block has no name"
    return named


def table(name, heading):
    """The rows of the table whose first column has this heading."""
    found = re.search(rf"^\| {re.escape(heading)} \|.*\n\| ---.*\n((?:\|.*\n)+)", page(name), re.MULTILINE)
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in found[1].splitlines()]


def code(text):
    return re.findall(r"`([^`]+)`", text)


def listed(name, heading):
    """All that is set as code in a table's first column."""
    return [each for row in table(name, heading) for each in code(row[0])]
