"""Making keys, and reading them."""

import os
import re

from counterfoil.cli.common import Options, answer, say
from counterfoil.cli.planfile import read_text
from counterfoil.model.errors import Refused, SetupError
from counterfoil.model.identifiers import checked_name
from counterfoil.model.signing import new_key, public_key, read_public


def read_signing_key(path: str) -> str:
    return read_text(path, "invalid_args").strip()


def signing_key(options: Options) -> str | None:
    return None if options.signing_key is None else read_signing_key(options.signing_key)


def read_public_key(given: str) -> str:
    key = given if given.strip().startswith("ed25519") else read_text(given, "invalid_args")
    try:
        read_public(key)
    except SetupError:
        remedy = "Give the one that `counterfoil keygen` printed, which starts 'ed25519:'."
        raise Refused("invalid_args", "--public-key is not a public key.", remedy) from None
    return key


def keygen(options: Options) -> None:
    name, private = checked_name("name", options.name), new_key()
    path = options.out or re.sub(r"[^\w@-]+", "-", name).strip("-") + ".key"
    try:
        with open(path, "x", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            file.write(f"{private}\n")
    except OSError as error:
        raise SetupError(
            f"No key was written to {path}: {error.strerror}. Name another with --out."
        ) from None
    public = public_key(private)
    say(
        f"The private key is in {path}. Keep it out of the repository, and where no agent can read it.",
        "Add this to the worker's cf.Policy(approvers=[...]):",
    )
    data = {"name": name, "roles": options.role, "public_key": public, "file": path}
    answer(options, data, f"cf.Approver(name={name!r}, roles={options.role!r}, keys={[public]!r})")
