"""Outside text for a person to read: nothing in it may hide, reorder what is shown, or steer a terminal."""

import json
import re

# Letters and marks that draw nothing.
_BLANK = "\u034f\u115f\u1160\u2800\u3164\uffa0"


def safe(text: object, *, keep: str = "") -> str:
    """Each such character but those of `keep` is spelled out as JSON would, so JSON keeps its meaning."""

    def spelled(found: re.Match[str]) -> str:
        character = found[0]
        drawn = character.isprintable() and character not in _BLANK and character < "\U000e0000"
        return character if drawn or character in keep else json.dumps(character)[1:-1]

    return re.sub(r"[^ -~]", spelled, str(text))
