"""What reading JSON and reading YAML share: errors that have a line and a column."""

import re

from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.values import clean

# Common causes that are hard to see, and that a parser's own message doesn't name.
_CAUSES = {
    "\u00a0": "There is a no-break space: use a plain one.",
    "[\u201c\u201d]": 'There are curly quotes: use plain ones (").',
    r",\s*+[]}]": "A comma stands before a closing bracket: remove it.",
    r"(?m)(^| )/[/*]": "There is a comment, which JSON doesn't have: remove it.",
    "(?m)^ *\t": "If a line is indented with a tab, use spaces.",
}


class ParseError(Exception):
    """Something wrong at an offset in a text."""

    def __init__(self, offset: int, problem: str, remedy: str, code: str | None = None) -> None:
        self.offset, self.problem, self.remedy, self.code = offset, problem, remedy, code

    def refusal(self, name: str, text: str, code: str) -> Refused:
        line, column = text.count("\n", 0, self.offset) + 1, self.offset - text.rfind("\n", 0, self.offset)
        message = f"{name}, line {line}, column {column}: {self.problem}."
        return Refused(self.code or code, message, self.remedy)


def repeated(offset: int, key: str) -> ParseError:
    return ParseError(offset, f"the key {clean(key, 60)!r} is given twice", "Keep the one that you mean.")


def malformed(text: str, offset: int, language: str, detail: object) -> ParseError:
    near = "\n".join(text[: offset + 2].split("\n")[-3:])
    causes = (remedy for cause, remedy in _CAUSES.items() if re.search(cause, near))
    return ParseError(offset, f"this is not {language} ({detail})", next(causes, "Correct it there."))


def too_deep(offset: int) -> ParseError:
    return ParseError(offset, f"this is nested more than {limits.NESTING} deep", "Flatten it.", "limit")
