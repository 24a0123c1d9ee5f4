"""A script that fetches the `temporal` program: `download.py conda|sdk TARGET`.

It may fill TARGET's folder with anything. On failure, its last line of output is the reason.
"""

import asyncio
import os
import sys
import threading
from pathlib import Path

PACKAGE = "temporalio-cli"


async def from_conda_forge(target: Path) -> Path:
    import rattler

    scratch = target.parent
    records = await rattler.solve(
        ["conda-forge"],
        [f"{PACKAGE} >=1.4,<2"],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        [record for record in records if record.name.normalized == PACKAGE],
        scratch / "prefix",
        cache_dir=scratch / "packages",
        show_progress=False,
    )
    return _only_program(scratch / "prefix", f"**/{target.name}")


async def from_the_sdk(target: Path) -> Path:
    from temporalio.testing import WorkflowEnvironment

    folder = target.parent / "sdk"
    folder.mkdir()
    # The SDK downloads only on the way to starting a server.
    server = await WorkflowEnvironment.start_local(download_dest_dir=str(folder))
    await server.shutdown()
    return _only_program(folder, "temporal*")


def _only_program(folder: Path, pattern: str) -> Path:
    files = [path for path in folder.glob(pattern) if path.is_file()]
    if not files:
        raise FileNotFoundError("the download holds no `temporal` program")
    return max(files, key=lambda path: path.stat().st_size)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(source: str, target: Path) -> int:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        fetch = {"conda": from_conda_forge, "sdk": from_the_sdk}[source]
        asyncio.run(fetch(target)).replace(target)
    except Exception as error:
        print(" ".join(str(error).split()) or type(error).__name__, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # The downloaders' native threads can crash an interpreter that shuts down in the ordinary way.
    os._exit(main(sys.argv[1], Path(sys.argv[2])))
