"""Keeping signed exports in a folder, for a client or a worker that is about to prune."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def keep(folder: Path, exports: Iterable[dict[str, Any]]) -> None:
    """Once this returns, each is whole on the disk. Raises OSError."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in exports:
        # With its version, so that what is left of a pruned transaction never replaces the whole of it.
        record = each["record"]
        path = folder / f"{record['transaction']['id']}-{record['version']}.json"
        unfinished = path.with_suffix(f".{os.getpid()}.part")
        with open(unfinished, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(json.dumps(each, indent=2), file=file, flush=True)
            os.fsync(file.fileno())
        unfinished.replace(path)
    if os.name == "posix":
        names = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(names)
        finally:
            os.close(names)
