"""Transactions on PostgreSQL with three workers, while everything is killed and the provider misbehaves.

    python -m benchmarks.soak --transactions 5000

It exits with 1 if the provider's records show a fault, if any transaction is stuck, or if something that the
run is meant to cover never happened. docs/performance.md has the method.
"""

import argparse
import sys

from benchmarks.soak.run import Soak
from benchmarks.soak.work import make_jobs


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--transactions", type=int, default=5000)
    add("--kills", type=int, default=50, help="of every five: three workers, Temporal and PostgreSQL")
    add("--agents", type=int, default=60, help="how many jobs are under way at once")
    add("--fault-rate", type=float, default=0.1, help="the share of the provider's requests that go wrong")
    add("--window", type=float, default=5, help="seconds: each tool's timeout, and the pause allowance")
    add("--stuck-after", type=float, default=600, help="give up after this many seconds in which no job ends")
    add("--seed", type=int, default=1)
    options = parser.parse_args(argv)
    try:
        options.jobs = make_jobs(options.transactions, options.seed)
    except ValueError as error:
        parser.error(str(error))
    return Soak.main(options)


if __name__ == "__main__":
    sys.exit(main())
