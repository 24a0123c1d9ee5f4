"""Verbs for getting started: `demo`, `init` and `worker`."""

from pathlib import Path

from counterfoil.cli.common import Commands, Options, add_json, add_verb, answer
from counterfoil.temporal.flags import add_flags
from counterfoil.temporal.loading import DEFAULT, load_runtime


def register(commands: Commands) -> None:
    demo = add_verb(commands, "demo", _demo, "watch plans survive faults, with nothing to set up")
    demo.add_argument("--keep", action="store_true", help="keep its web pages up afterwards, until Ctrl-C")
    add_json(demo)

    init = add_verb(commands, "init", _init, "start a project from the reference deployment")
    init.add_argument("folder", nargs="?", default=".", metavar="FOLDER", help="default: this one")
    add_json(init)

    worker = add_verb(commands, "worker", _worker, "run a worker until Ctrl-C")
    worker.add_argument(
        "runtime", nargs="?", default=DEFAULT, metavar="FILE[:NAME]", help=f"default: {DEFAULT}:runtime"
    )
    add_flags(worker)


def _demo(options: Options) -> int:
    from counterfoil.cli.demo.stage import run_demo

    return run_demo(keep=options.keep, as_json=options.json)


def _worker(options: Options) -> int:
    from counterfoil.temporal.worker import serve

    serve(load_runtime(options.runtime), options)
    return 0


def _init(options: Options) -> int:
    from counterfoil.model.errors import SetupError

    folder, files = Path(options.folder), _reference_files()
    try:
        new = [name for name in files if not (folder / name).exists()]
        theirs = [name for name in files if name not in new and (folder / name).read_bytes() != files[name]]
        if theirs:
            raise SetupError(
                f"Nothing was written, since it would replace your {', '.join(theirs)}. "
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
        f"Wrote {len(new)} files. Next, in {folder.resolve()}, each in a terminal of its own:",
        "",
        "  python -m counterfoil.sandbox             # stand-in providers",
        "  counterfoil worker                        # the worker, Temporal and its Web UI",
        "  counterfoil run workflows/upgrade.yaml    # or, as an agent would: python workflows/agent.py",
        "",
        "Your own tools go in activities/, their compensations in compensations/, and worker.py lists them.",
    )
    return 0


def _reference_files() -> dict[str, bytes]:
    from counterfoil.sandbox.reference import PARTS, reference_dir

    source = reference_dir()
    paths = (path for part in PARTS for path in (source / part, *sorted((source / part).rglob("*"))))
    names = (path.relative_to(source) for path in paths if path.is_file())
    return {
        name.as_posix(): (source / name).read_bytes()
        for name in names
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }
