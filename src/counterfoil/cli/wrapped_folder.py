"""What `counterfoil mcp --wrap` and `--worker` keep in their folder, from one start to the next."""

import json
import os
from pathlib import Path
from secrets import token_urlsafe

from filelock import FileLock

from counterfoil.cli.common import WRAPPED, Options
from counterfoil.devserver.embedded import FOLDER, prepare
from counterfoil.hosting.runtime import Runtime
from counterfoil.mcp._safest import Wrapping, relative_path_in
from counterfoil.model.errors import SetupError
from counterfoil.model.values import digest

COMMAND_FILE = f"{WRAPPED}-command"
TOOLS_FILE = f"{WRAPPED}-tools.json"
TOKEN_FILE = "reviewer.token"


def enter(options: Options) -> Path:
    """The server runs where its ledger is, so a relative path means the same to it at every start."""
    folder = Path(options.folder or ".").expanduser().resolve()
    if options.wrap is not None and folder != Path.cwd() and (relative := relative_path_in(options.wrap)):
        raise SetupError(
            f"The server runs in --folder, so {relative!r} would mean a place in there. "
            f"Give its whole path, such as {Path(relative).resolve()}."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
    except OSError as error:
        raise _unusable(folder, error) from None
    return folder


def prepared(folder: Path) -> Path:
    try:
        prepare(folder / FOLDER)
    except OSError as error:
        raise _unusable(folder, error) from None
    return folder / FOLDER


def _unusable(folder: Path, error: OSError) -> SetupError:
    return SetupError(f"Can't write in {folder}: {error.strerror}. Name another with --folder.")


def _tie(home: Path, ours: str) -> None:
    """Another server would be sent the calls that wait for this one, and be given this one's receipts.

    `ours` is the hash of a command, which may have a password in it, or of a file's path.
    """
    if _kept(home / COMMAND_FILE, ours) != ours:
        raise SetupError(
            f"The ledger in {home} is of another command or file. Give each server a folder of its own, with "
            f"--folder. If this is the same server with the same data, delete {home / COMMAND_FILE}."
        )


def note_saved(home: Path, wrapping: Wrapping, saved: Path) -> None:
    _replace(_saved_mark(home, digest(str(saved))), digest(wrapping.target))


def _saved_mark(home: Path, file: str) -> Path:
    """It says which command the file was last written from."""
    return home / f"{WRAPPED}-saved-{file}"


def take_over(home: Path, saved: Path) -> None:
    """The file that --write made of this folder's command takes that command's place."""
    file = digest(str(saved))
    command, mark = _kept(home / COMMAND_FILE, file), _saved_mark(home, file)
    if mark.exists() and mark.read_text(encoding="utf-8-sig").strip() == command:
        _replace(home / COMMAND_FILE, file)
    _tie(home, file)


def wrapped_runtime(wrapping: Wrapping, home: Path) -> Runtime:
    _tie(home, digest(wrapping.target))
    try:
        earlier = json.loads(_kept(home / TOOLS_FILE, "{}"))
    except ValueError:
        raise SetupError(f"{home / TOOLS_FILE} is damaged. Delete it: it is made again.") from None
    tools, schemas = wrapping.with_retired(earlier)
    runtime = Runtime(tools)
    _replace(home / TOOLS_FILE, json.dumps(schemas))
    return runtime


def reviewer_token(home: Path) -> str:
    return _kept(home / TOKEN_FILE, token_urlsafe(32))


def _kept(file: Path, first: str) -> str:
    """What the file says. If there is none yet, it gets `first`."""
    # An MCP client may start the same entry twice at once.
    with FileLock(file.with_name("wrapping.lock")):
        if not file.exists():
            _replace(file, first)
        return file.read_text(encoding="utf-8-sig").strip()


def _replace(file: Path, text: str) -> None:
    (draft := file.with_name(f"{WRAPPED}.{os.getpid()}")).touch(0o600)
    draft.write_text(f"{text}\n", encoding="utf-8")
    draft.replace(file)
