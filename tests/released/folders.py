"""What each release keeps in its folder.

The shop's ledger and histories are at the top. From 0.2.0 on, the office's are in `office/`.
"""

import gzip
import json
from pathlib import Path

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/ledger.sqlite"))
OFFICES = [each / "office" for each in RELEASES if each.name != "0.1.0"]


def store(folder, name, value):
    (folder / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))


def stored(folder, name):
    return json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
