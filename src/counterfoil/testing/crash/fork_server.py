"""A process that owns the throwaway Temporal server, and starts a worker for each line on its input.

A worker's imports cost more than the rest of a trial. So on Linux this imports the libraries once and
forks. It never loads the user's code or starts Temporal's runtime, whose threads a fork would lose.
"""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from counterfoil.testing.crash.link import Link


def main(settings: dict[str, Any]) -> None:
    folder = Path(settings["folder"])
    with open(settings["log"], "wb") as log:
        server = subprocess.Popen(
            settings["server"], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        if settings["fork"]:
            _warm_up()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print(server.pid, flush=True)
        # The input ends however the tester does, SIGKILL included.
        for line in sys.stdin:
            request = json.loads(line)
            if not settings["fork"]:
                command = [sys.executable, "-P", "-m", __spec__.name, "--worker"]
                worker = subprocess.Popen(command, stdin=subprocess.PIPE, text=True)
                threading.Thread(target=worker.communicate, args=(line,), daemon=True).start()
                continue
            for name in request["preload"]:
                with suppress(Exception):
                    import_module(name)
            gc.freeze()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _become_worker(request)
    finally:
        server.kill()
        server.wait()
        shutil.rmtree(folder, ignore_errors=True)


def _warm_up() -> None:
    import_module("counterfoil.testing.crash.worker")
    from counterfoil.ledger.ledger import Ledger
    from counterfoil.model.plan import Plan
    from counterfoil.model.values import Frozen

    Ledger.in_memory(time.time).close()
    # The SDK hashes every loaded module for a worker's build id, once in a process. The name is private.
    with suppress(ImportError, AttributeError):
        import_module("temporalio.worker._worker").load_default_build_id()
    models: list[Any] = [Frozen, Plan]
    while models:
        models += (model := models.pop()).__subclasses__()
        model.model_rebuild()


def _become_worker(request: dict[str, Any]) -> NoReturn:
    try:
        log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        link = Link(request["port"], request["token"])
        os.environ.update(request["env"])
        import_module(request["module"]).main(link, request["config"])
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    (_become_worker if "--worker" in sys.argv else main)(json.loads(sys.stdin.readline()))
