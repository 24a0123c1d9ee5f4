"""Every verb and flag. Nothing here imports anything slow, so that `--help` is quick.

`transactions.py`, `incidents.py`, `erasing.py` and `deployment.py` declare the verbs, with the shared
flags of `flags.py`.
"""

from argparse import Action, ArgumentParser

from counterfoil.cli.parser import deployment, erasing, incidents, transactions
from counterfoil.cli.parser.flags import Verbs

# In the order of `--help`.
_GROUPS = (
    deployment.project,
    transactions.running,
    transactions.reading,
    transactions.deciding,
    deployment.keys,
    transactions.steering,
    incidents.finding,
    incidents.halting,
    incidents.recalling,
    erasing.erasing,
    deployment.serving,
    deployment.audit,
    deployment.crashtest,
)


def build() -> ArgumentParser:
    parser = ArgumentParser(
        prog="counterfoil",
        description="Let AI agents act on the real world safely. Start with `counterfoil demo`.",
        epilog="`counterfoil VERB --help` lists a verb's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    verbs = Verbs(parser)
    for register in _GROUPS:
        register(verbs)
    return parser


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"counterfoil {version('counterfoil')}")
        parser.exit()
