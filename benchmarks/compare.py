"""Times refluid beside whichever peers are installed, and prints a Markdown table.

    python benchmarks/compare.py --python OLD_ENV/bin/python --chart docs/performance.svg

Peers are looked for in this interpreter and in each `--python`. Fluid 1.8.5 needs Python 3.7.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from chart import bar_chart

JOBS = {
    "tag_one": "Tag one sentence",
    "tag_batch": "Tag 64 sentences",
    "train_tagger": "Train the tagger, 64 sentences",
    "train_lstm": "Train an LSTM classifier, 32 texts",
}
# The module of jobs, and a statement that succeeds only where the peer is installed.
PEERS = {
    "Fluid 1.8.5": ("on_fluid", "import paddle.fluid as f; assert f.__name__ == 'paddle.fluid'"),
    "PyTorch": ("on_torch", "import torch"),
    "ONNX Runtime": ("on_onnxruntime", "import onnx, onnxruntime"),
}
MEASURE = str(Path(__file__).with_name("measure.py"))


def find_engines(interpreters):
    engines = {"refluid": [sys.executable, "-m", "refluid", "run", MEASURE, "on_fluid"]}
    for name, (module, probe) in PEERS.items():
        for python in interpreters:
            if subprocess.run([python, "-c", probe], capture_output=True).returncode == 0:
                engines[name] = [python, MEASURE, module]
                break
    return engines


def measure(command, job, threads, seconds):
    """[(milliseconds, megabytes)], or [] if the engine cannot do the job."""
    limits = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "OPENBLAS", "REFLUID")}
    # Without this, the MKL in Fluid's wheel picks slow code on AMD processors.
    environment = os.environ | limits | {"MKL_DEBUG_CPU_TYPE": "5"}
    done = subprocess.run([*command, job, seconds], env=environment, text=True, capture_output=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} {job} failed:\n{done.stderr}")
    return [tuple(map(float, line.split())) for line in done.stdout.splitlines()[-1:]]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", action="append", default=[], help="an interpreter with peers")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    parser.add_argument("--seconds", default="1", help="timed in each round")
    parser.add_argument("--chart", type=Path, help="where to write an SVG")
    options = parser.parse_args()

    engines, times = find_engines([*options.python, sys.executable]), {}
    print("| Job |", " | ".join(engines), "| Speed-up over the fastest peer |")
    print("|---" * (len(engines) + 2) + "|")
    for job, title in JOBS.items():
        runs = {name: [] for name in engines}
        for _ in range(options.rounds):  # in turns, so that a busy moment hits them all
            for name, command in engines.items():
                runs[name] += measure(command, job, options.threads, options.seconds)
        best = {name: min(measured) for name, measured in runs.items() if measured}
        times[title] = {name: milliseconds for name, (milliseconds, _) in best.items()}
        ours, *peers = times[title].values()
        cells = ["{:.3g} ms, {:.0f} MB".format(*best[n]) if n in best else "-" for n in engines]
        ratio = f"{min(peers) / ours:.2f}" if peers else "-"
        print("|", " | ".join([title, *cells, ratio]), "|", flush=True)
    if options.chart:
        options.chart.write_text(bar_chart(times))


if __name__ == "__main__":
    main()
