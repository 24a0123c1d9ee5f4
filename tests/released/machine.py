"""A recording is published, so it must say nothing of the machine that made it."""

import getpass
import re
import socket
import sys
import tempfile
from pathlib import Path

from tests.support.serving import ROOT


def traces_in(text):
    """Its paths, its name, its user's name and any stack trace, each with the words around it."""
    paths = {str(each) for each in (ROOT, Path.home(), sys.prefix, sys.base_prefix, tempfile.gettempdir())}
    exact = "|".join(map(re.escape, [*paths - {"/"}, socket.gethostname(), getpass.getuser()]))
    # A short name turns up by chance in base64, between a + and a /.
    sought = re.compile(rf"(?<![\w+/])({exact})(?![\w+])(?![\w+/]{{40}})|stackTrace|Traceback|\.py\b")
    return [text[max(each.start() - 40, 0) : each.end() + 40] for each in sought.finditer(text)]
