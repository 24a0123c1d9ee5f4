"""The demo and the rules' tests, at both ends of what pyproject.toml allows.

`python .ci/versions.py [newest] [lowest]`, from an environment that has the `test` extra.

newest: the last Python among the classifiers, with the newest dependencies.
lowest: the first Python among them, with each direct dependency at its lower bound.
"""

import json
import os
import platform
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ENDS = {"newest": max, "lowest": min}
COMMAND_SECONDS = 900

TESTS = [f"tests/{folder}" for folder in ("core", "model", "authoring", "views", "engine")]
# It runs mypy, which is slow to start in a new environment, and none of our code. The main run has it.
OF_TYPES = (
    "tests/model/test_op_record.py::"
    "test_the_type_checker_refuses_a_wrong_change_a_wrong_request_and_a_wrong_answer"
)
# What those tests import.
EXTRAS = ["postgres", "stripe"]
TOOLS = ["hypothesis", "pytest", "pytest-asyncio", "pytest-timeout"]

_DESCRIBE = """
import json, platform
from importlib.metadata import distributions
print(json.dumps([platform.python_version(), {each.name: each.version for each in distributions()}]))
"""


class Failed(Exception):
    pass


def floors():
    """The lower bound of each direct dependency that is installed here."""
    lines = [*PROJECT["dependencies"]]
    lines += [line for extra in EXTRAS for line in PROJECT["optional-dependencies"][extra]]
    found = {}
    for each in map(Requirement, lines):
        bounds = [Version(bound.version) for bound in each.specifier if bound.operator == ">="]
        if not bounds:
            raise Failed(f"{each} has no lower bound. Give it one in pyproject.toml, with >=.")
        found[canonicalize_name(each.name)] = max(bounds)
    return found


def python_at(end):
    listed = re.findall(r"Python :: (3\.\d+)$", "\n".join(PROJECT["classifiers"]), re.MULTILINE)
    if PROJECT["requires-python"] != f">={min(listed, key=Version)}":
        raise Failed("The first Python among the classifiers isn't the one in requires-python.")
    return ENDS[end](listed, key=Version)


def interpreter(version):
    if platform.python_version().startswith(f"{version}."):
        return sys.executable
    from tests.support import conda

    # The first argument names the folder, and each version needs its own.
    return conda.installed(f"python={version}", "") / "python"


class Environment:
    def __init__(self, end, folder, log):
        self.end, self.folder, self.log = end, folder, log
        self.python = folder / "venv" / "bin" / "python"
        self.pins = floors() if end == "lowest" else {}

    def say(self, text):
        print(text, file=self.log, flush=True)

    def run(self, *command, cwd=ROOT):
        self.say(f"\n== {self.end}: {' '.join(map(str, command))}")
        # Without kept bytecode, each process compiles its libraries again.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": self.log, "stderr": self.log}
        subprocess.run(command, cwd=cwd, env=env, check=True, timeout=COMMAND_SECONDS, **streams)

    def install(self, *wanted):
        # Not uv's `--resolution lowest-direct`, which passes over a bound that can't be installed, and
        # raises one to suit the newest release of an indirect dependency.
        pins = self.folder / "pins.txt"
        pins.write_text("".join(f"{name}=={version}\n" for name, version in self.pins.items()))
        options = ["--quiet", "--constraint", pins, *wanted]
        if shutil.which("uv"):
            try:
                return self.run("uv", "pip", "install", "--python", self.python, *options)
            except subprocess.CalledProcessError:
                self.say("Trying pip, since uv reads none of its settings, such as a private index.")
        # The environment's own pip, since ours may be too old for its Python.
        self.run(self.python, "-m", "ensurepip")
        self.run(self.python, "-m", "pip", "install", "--no-compile", *options)

    def check_versions(self, wanted):
        python, packages = json.loads(subprocess.check_output([self.python, "-c", _DESCRIBE]))
        has = {canonicalize_name(name): Version(version) for name, version in packages.items()}
        self.say(f"\nPython {python}, with {', '.join(f'{name} {has[name]}' for name in sorted(has))}")
        if not python.startswith(f"{wanted}."):
            raise Failed(f"This is Python {python}, not {wanted}.")
        for name, floor in self.pins.items():
            if has.get(name) != floor:
                raise Failed(f"{name} is at {has.get(name)}, and its lower bound is {floor}.")

    def check(self):
        version = python_at(self.end)
        self.run(interpreter(version), "-m", "venv", "--without-pip", self.folder / "venv")
        # The demo comes first, so that it has only what a user's plain install has.
        self.install("--editable", ".")
        self.run(self.python, "-m", "counterfoil", "demo", cwd=self.folder)
        self.install("--editable", f".[{','.join(EXTRAS)}]", *TOOLS)
        self.check_versions(version)
        report = self.folder / "tests.xml"
        options = ["-q", "-ra", "-p", "no:cacheprovider", f"--basetemp={self.folder / 'tests'}"]
        self.run(
            self.python, "-m", "pytest", *options, f"--junitxml={report}", *TESTS, "--deselect", OF_TYPES
        )
        self.run(sys.executable, ".ci/none_skipped.py", report)


def passes(end):
    with tempfile.TemporaryDirectory(prefix=f"counterfoil-{end}-") as name:
        folder = Path(name)
        with (folder / "log").open("a") as log:
            try:
                Environment(end, folder, log).check()
                return True
            except (Failed, subprocess.SubprocessError) as error:
                print(error, file=log)
                return False
            finally:
                log.flush()
                print((folder / "log").read_text(), flush=True)


def main(ends):
    if not ENDS.keys() >= set(ends):
        sys.exit(__doc__)
    sys.path.insert(0, str(ROOT))
    print(
        f"Checking the {' and the '.join(ends)} versions. Each one's output follows when it ends.", flush=True
    )
    with ThreadPoolExecutor() as pool:
        failed = [end for end, passed in zip(ends, pool.map(passes, ends), strict=True) if not passed]
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"That took {used.ru_utime + used.ru_stime:.0f} s of CPU.")
    if failed:
        sys.exit(f"Failed with the {' and the '.join(failed)} versions.")


if __name__ == "__main__":
    main(sys.argv[1:] or [*ENDS])
