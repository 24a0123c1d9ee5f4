"""Verbs for getting started: `demo`, `init` and `worker`."""

from collections.abc import Sequence
from pathlib import Path

from counterfoil.cli.common import Options, answer
from counterfoil.hosting.loading import load_runtime
from counterfoil.model.errors import SetupError
from counterfoil.sandbox.reference import PARTS, reference_dir

MINIMAL = Path(__file__).with_name("minimal")
MINIMAL_PARTS = ("worker.py", "agent.py", "test_worker.py")

_NEXT_IN_MINIMAL = (
    "Next, in that folder:",
    "",
    "  python agent.py     # twice, if you like: the customer is charged once",
    "  python -m pytest    # after `pip install pytest`: it loses an answer on purpose",
    "",
    "Your own tools go in worker.py.",
)
_NEXT_IN_REFERENCE = (
    "Next, in that folder, each in a terminal of its own:",
    "",
    "  python -m counterfoil.sandbox             # stand-in providers",
    "  counterfoil worker                        # the worker, Temporal and its Web UI",
    "  counterfoil run workflows/upgrade.yaml    # or, as an agent would: python workflows/agent.py",
    "",
    "Your own tools go in activities/, their compensations in compensations/, and worker.py lists them.",
)


def demo(options: Options) -> int:
    from counterfoil.cli.demo.setup import run_demo

    return run_demo(keep=options.keep, as_json=options.json)


def worker(options: Options) -> None:
    if options.reload:
        from counterfoil.cli.reloading import keep_reloading

        return keep_reloading(options)
    from counterfoil.temporal.worker import serve

    serve(load_runtime(options.runtime), options)


def init(options: Options) -> None:
    folder = Path(options.folder)
    files = _files(MINIMAL, MINIMAL_PARTS) if options.minimal else _files(reference_dir(), PARTS)
    try:
        new = [name for name in files if not (folder / name).exists()]
        edited = [name for name in files if name not in new and (folder / name).read_bytes() != files[name]]
        if edited:
            raise SetupError(
                f"Nothing was written, since it would replace your {', '.join(edited)}. "
                "Name a new folder: counterfoil init FOLDER"
            )
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(folder / name, "xb") as file:
                file.write(files[name])
    except OSError as error:
        raise SetupError(f"Can't write {error.filename}: {error.strerror}. Name another folder.") from None
    answer(
        options,
        {"folder": str(folder.resolve()), "written": new},
        f"Wrote {len(new)} files in {folder.resolve()}." + " The rest were there." * (len(new) < len(files)),
        *(_NEXT_IN_MINIMAL if options.minimal else _NEXT_IN_REFERENCE),
    )


def _files(source: Path, parts: Sequence[str]) -> dict[str, bytes]:
    paths = (path for part in parts for path in (source / part, *sorted((source / part).rglob("*"))))
    names = (path.relative_to(source) for path in paths if path.is_file())
    return {
        name.as_posix(): (source / name).read_bytes()
        for name in names
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }
