"""What went wrong in a run, and what it covered, by the provider's records."""

from collections import Counter

from benchmarks.soak.amendments import Amendment
from benchmarks.soak.labelled import Labelled
from benchmarks.soak.repeats import Repeat
from benchmarks.soak.setters import Setter

FAULTS = ("duplicates", "orphans", "missing", "wrong_values", "out_of_order", "misreported", "stuck")


def judge(jobs, provider, ledger_keys, others=()):
    """Each kind of fault, with a line for every instance of it. `others` were found elsewhere."""
    faults = {kind: [] for kind in FAULTS}
    for kind, line in (*_of_records(provider, ledger_keys), *_of_jobs(jobs, provider), *others):
        faults[kind].append(line)
    return faults


def _of_records(provider, ledger_keys):
    keyed = [each for each in provider.records if each["key"]]
    for what, counts in (("key", Counter(r["key"] for r in keyed)), ("undo or capture of", provider.undos)):
        yield from (("duplicates", f"{what} {name}: {count}") for name, count in counts.items() if count > 1)
    yield from (("orphans", f"{r['id']} is in no ledger row") for r in keyed if r["key"] not in ledger_keys)


def _of_jobs(jobs, provider):
    for job in jobs:
        if job.refusal:
            yield "stuck", f"{job.intents[0]} was refused: {job.refusal}"
        for intent in job.unended:
            yield "stuck", f"{intent} is {job.endings.get(intent, 'unheard of')}"
        if not job.unended:
            yield from job.faults(provider)


def covered(jobs, provider, kills_in_recall):
    """By kind of work, how often each thing happened in the jobs that ended."""
    counts = {
        kind.work: Counter(dict.fromkeys(("jobs", *kind.counted), 0))
        for kind in (Setter, Repeat, Amendment, Labelled)
    }
    for job in (each for each in jobs if each.counted and not each.unended):
        counts[job.work].update(dict(zip(job.counted, job.tally(provider), strict=True)), jobs=1)
    counts[Labelled.work]["kills_while_it_ran"] = kills_in_recall
    return counts


def never_happened(counts):
    return [f"{work}: {name}" for work, each in counts.items() for name, count in each.items() if not count]


def spoiled_writes(jobs, provider):
    """By kind of work, how many of its writes met a fault."""
    counts = Counter()
    for job in jobs:
        counts[job.work] += sum(bool(each["fault"]) for each in provider.asked(job))
    return dict(sorted(counts.items()))
