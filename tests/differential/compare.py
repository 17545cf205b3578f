"""Trains random programs on Fluid 1.8.5 and on refluid, and reports where they differ.

    python tests/differential/compare.py [SEED [COUNT]]

Program n depends only on the seed n, so `compare.py n 1` repeats it. The real Fluid is
`$REFLUID_PEERS/fluid/bin/python`, by default under `~/.cache/refluid-peers`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PEERS = Path(os.environ.get("REFLUID_PEERS", "~/.cache/refluid-peers")).expanduser()
FLUID = PEERS / "fluid/bin/python"
SEED, COUNT = 0, 100
TOLERANCE = 1e-3  # of a tensor's largest value, after three steps of training


def outcomes(seed, count):
    """What each program gave, as pairs from Fluid and from refluid."""
    script = [str(Path(__file__).with_name("programs.py")), str(seed), str(count)]
    engines = [str(FLUID)], [sys.executable, "-m", "refluid", "run"]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("fluid", "refluid")]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        processes = [
            subprocess.Popen([*engine, *script, file], env=environment)
            for engine, file in zip(engines, files)
        ]
        for process in processes:
            process.wait()
        found = [[*map(json.loads, file.read_text().splitlines())] for file in files]
    for file, each in zip(files, found):
        if len(each) < count:
            raise RuntimeError(f"{file.name} stopped at the seed {seed + len(each)}")
    return list(zip(*found))


def difference(theirs, ours):
    """The first thing in which refluid departs from Fluid, or None."""
    for name, want in theirs["results"].items():
        if np.isnan(want["values"]).any():  # Fluid clips a gradient of zeros by its norm to NaN
            return None
        if (got := ours["results"].get(name)) is None:
            return ours["error"] or f"{name} is missing"
        for fact in "dtype", "shape", "lod":
            if got[fact] != want[fact]:
                return f"{name} has the {fact} {got[fact]}, but Fluid's has {want[fact]}"
        bound = TOLERANCE * np.abs(want["values"]).max(initial=0.1)
        if not np.allclose(got["values"], want["values"], 0, bound):
            return (
                f"{name} is off by {np.abs(np.subtract(got['values'], want['values'])).max():.3g}"
            )
    return None


def differences(pairs):
    """A line for each program that differs."""
    return [
        f"seed {ours['seed']}: {found}\n  steps: {' '.join(ours['steps'])}"
        for theirs, ours in pairs
        if (found := difference(theirs, ours))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seed", type=int, nargs="?", default=SEED)
    parser.add_argument("count", type=int, nargs="?", default=COUNT)
    parser.add_argument("-v", action="store_true", help="show why Fluid refused a program")
    options = parser.parse_args()
    if not FLUID.exists():
        parser.error(f"{FLUID} is missing; install Fluid 1.8.5 there, or set REFLUID_PEERS")
    pairs = outcomes(options.seed, options.count)
    found, refused = differences(pairs), [theirs for theirs, _ in pairs if theirs["error"]]
    for each in refused if options.v else ():
        print(f"seed {each['seed']}: Fluid raised {each['error']}")
    print(
        *found,
        f"{len(pairs)} programs: {len(found)} differ, Fluid refused {len(refused)}",
        sep="\n",
    )
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
