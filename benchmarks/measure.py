"""Times one job: measure.py MODULE JOB SECONDS. Prints the ms for a batch, and the peak MB.

Fluid 1.8.5 runs this too, so it keeps to Python 3.7.
"""

import resource
import sys
from importlib import import_module
from statistics import median
from time import perf_counter


def epoch(calls):
    start = perf_counter()
    for call in calls:
        call()
    return perf_counter() - start


if __name__ == "__main__":
    module, job, seconds = sys.argv[1:]
    make = getattr(import_module(module), job, None)
    if make:  # not every engine can do every job
        calls = make()
        _, *times = epoch(calls), epoch(calls)
        while sum(times) < float(seconds):
            times.append(epoch(calls))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(1000 * median(times) / len(calls), peak / 1024)
