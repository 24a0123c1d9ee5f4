"""Programs from conda-forge, for a machine that lacks them."""

import os
import shutil
import subprocess
import sys
import tempfile

import filelock
import platformdirs

INSTALL_SECONDS = 900

_INSTALL = """
import asyncio, os, pathlib, sys, rattler

async def install(spec, prefix, scratch):
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=scratch / "packages", show_progress=False)

asyncio.run(install(sys.argv[1], *map(pathlib.Path, sys.argv[2:])))
os._exit(0)  # rattler's threads can crash an ordinary exit
"""


def installed(package, versions):
    """The folder of the package's programs. It is installed once on each machine."""
    # A server that won't run as root can't see into root's home either.
    cache = platformdirs.site_cache_path if os.geteuid() == 0 else platformdirs.user_cache_path
    (folder := cache("counterfoil")).mkdir(parents=True, exist_ok=True)
    prefix = folder / package
    with filelock.FileLock(folder / f"{package}.lock", timeout=INSTALL_SECONDS):
        if not (prefix / "complete").exists():
            print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                command = [sys.executable, "-c", _INSTALL, f"{package} {versions}", prefix, scratch]
                subprocess.run(command, check=True, timeout=INSTALL_SECONDS, umask=0o022)
            (prefix / "complete").touch()
    return prefix / "bin"
