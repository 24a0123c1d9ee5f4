"""The jobs of a run, in the order in which they begin."""

import random

from benchmarks.soak.amendments import Amendment
from benchmarks.soak.labelled import Labelled
from benchmarks.soak.plans import Plan
from benchmarks.soak.repeats import Repeat
from benchmarks.soak.setters import Setter

# Each maker, with its jobs for every 100 transactions, and the fewest that cover all that it counts.
SHARES = (
    (Setter.make, 7, 3),
    (Repeat.make, 4, 2),
    (Amendment.make, 3, 1),
    (Labelled.make_early, 2, 3),
    (Labelled.make_late, 1, 1),
)
TERMINATED = 0.03


def make_jobs(transactions, seed):
    """Plans make up the number. Early labelled jobs are in the first half, and late ones in the second."""
    dice, jobs = random.Random(seed), []
    for make, share, fewest in SHARES:
        for turn in range(max(fewest, share * transactions // 100)):
            jobs.append(job := make(len(jobs), dice, turn))
            job.upset = "terminate" if dice.random() < TERMINATED else None
    left = transactions - sum(len(job.intents) for job in jobs)
    if left < 0:
        raise ValueError(f"--transactions must be at least {transactions - left}, to have every kind of job.")
    while left:
        jobs.append(Plan.make(len(jobs), dice, left))
        left -= len(jobs[-1].intents)

    def place(job):
        return (dice.random() + (not job.is_early)) / 2 if isinstance(job, Labelled) else dice.random()

    return sorted(jobs, key=place)
