"""Mypy on a test's own files."""

import subprocess
import sys

from filelock import FileLock

from tests.support.serving import ROOT

# The project's own, so that the library and what it imports are checked once. .ci/run takes the same lock.
CACHE = ROOT / ".mypy_cache"
ONLY_WHEN_STRICT = (
    *("check_untyped_defs", "disallow_any_generics", "disallow_incomplete_defs", "disallow_subclassing_any"),
    *("disallow_untyped_calls", "disallow_untyped_decorators", "disallow_untyped_defs", "extra_checks"),
    *("strict_equality", "warn_return_any", "warn_unused_ignores"),
)


def type_check(folder, *files, strict=False):
    """What mypy says of these files in `folder`, under its default options unless `strict`."""
    # A cached module is of use only under the options that it was checked with, which are the strict ones.
    settings = ["[mypy]", "strict = True"]
    if not strict:
        settings += [f"[mypy-{','.join(each.removesuffix('.py') for each in files)}]"]
        settings += [f"{name} = False" for name in ONLY_WHEN_STRICT]
    (folder / "mypy.ini").write_text("\n".join(settings))
    command = [sys.executable, "-m", "mypy", f"--cache-dir={CACHE}", *files]
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "lock"):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
