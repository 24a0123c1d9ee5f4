"""`python -m simulation`: run a range of seeds, or replay one."""

import argparse
import gc
import sys
import time
from collections import Counter
from contextlib import nullcontext

from simulation.approvals import features as approvals
from simulation.erasing import features as erasing
from simulation.features import FEATURES
from simulation.incidents import features as incidents
from simulation.reach import features as reach
from simulation.removals import REMOVALS, without, world_of
from simulation.schedule import WORLDS, Result, simulator
from simulation.shapes import features as shapes

PROGRESS_EVERY = 1000
_FEATURES = {
    "once": FEATURES,
    "shapes": shapes.FEATURES,
    "approvals": approvals.FEATURES,
    "reach": reach.FEATURES,
    "incidents": incidents.FEATURES,
    "erasing": erasing.FEATURES,
}


def _range(text: str) -> range:
    first, colon, end = text.rpartition(":")
    if not (end.isdecimal() and (first.isdecimal() or not colon)) or int(first or 0) >= int(end):
        raise argparse.ArgumentTypeError(f"{text!r} has no seeds. Give a count, or a range such as 500:1000.")
    return range(int(first or 0), int(end))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m simulation", description="See docs/simulation.md.")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seeds", type=_range, default="1000", metavar="[FIRST:]END", help="END is left out")
    which.add_argument("--replay", type=int, metavar="SEED", help="run one seed and print its timeline")
    parser.add_argument("--world", choices=WORLDS, help="by default, seeds run in each, and a replay in once")
    parser.add_argument("--without", choices=REMOVALS, help="remove a rule, to see the checks notice")
    return parser


def _replay(result: Result) -> None:
    for at, who, text in result.timeline:
        print(f"{at:10.3f}  {who:<10} {text}")
    print(f"Seed {result.seed}: {'a breach' if result.breach else 'no breach'}.")


def _run_seeds(kind: str, seeds: range, flags: str) -> int:
    """Returns how many breached. `flags` are those that replay one."""
    reached: Counter[str] = Counter()
    breaches, began = 0, time.process_time()
    with simulator(kind) as run:
        for count, seed in enumerate(seeds, 1):
            result = run(seed)
            reached.update(result.reached.keys())
            if result.breach:
                breaches += 1
                check, text = result.breach
                print(f"{check}: {text}. Replay: python -m simulation --replay {seed} {flags}", flush=True)
            if count % PROGRESS_EVERY == 0:
                print(f"Seeds {seeds.start}:{seed + 1} are done, with {breaches} breached.", flush=True)
    print(f"\nSchedules of the world {kind!r} that reached each feature:")
    for name in sorted({*_FEATURES[kind], *reached}):
        print(f"{reached[name]:>9,}  {name}" + ("" if reached[name] else "   <- never reached"))
    each = 1000 * (time.process_time() - began) / len(seeds)
    print(f"\n{len(seeds):,} schedules, {breaches:,} breached, {each:.1f} ms of CPU each.")
    return breaches


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    removal = f" --without {options.without}" if options.without else ""
    chosen = options.world or (options.without and world_of(options.without))
    with without(options.without) if options.without else nullcontext():
        if options.replay is not None:
            with simulator(chosen or "once") as run:
                _replay(result := run(options.replay))
            return int(bool(result.breach))
        kinds = [chosen] if chosen else WORLDS
        return int(sum(_run_seeds(kind, options.seeds, f"--world {kind}{removal}") for kind in kinds) > 0)


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(20_000)
    sys.exit(main())
