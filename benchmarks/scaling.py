"""How training a BiGRU-CRF tagger scales from one single-threaded rank to several.

Usage: python benchmarks/scaling.py [--ranks 2] [--sparse]
Every rank takes 64 sentences a step, and the rate is the words of all ranks per second.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import sysconfig
import time

import numpy as np

from refluid import fluid
from refluid.distributed import ranks
from refluid.fluid import layers
from refluid.fluid.incubate.fleet.collective import fleet
from refluid.ops.collective import exchange
from refluid.runtime import profiling

VOCABULARY, TAGS, WIDTH = 8000, 49, 128
SENTENCES, MEDIAN_LENGTH, BATCHES = 64, 20, 16
TARGET = 0.8  # of perfect scaling: 1.6 on two ranks
LINK_BYTES_PER_SECOND, LINK_LATENCY = 1.25e9, 50e-6  # the estimate's network: 10 Gbit/s Ethernet


def tagger_loss(sparse):
    words, tags = (fluid.data(name, [None, 1], "int64", lod_level=1) for name in ("words", "tags"))
    x = layers.embedding(words, [VOCABULARY, WIDTH], is_sparse=sparse)
    for _ in range(2):
        ways = [layers.dynamic_gru(layers.fc(x, 3 * WIDTH), WIDTH, is_reverse=r) for r in (0, 1)]
        x = layers.concat(ways, axis=1)
    return layers.mean(layers.linear_chain_crf(layers.fc(x, TAGS), tags, fluid.ParamAttr("crf")))


def sentence_lengths(random, *shape):
    return random.lognormal(math.log(MEDIAN_LENGTH), 0.6, shape).astype(int).clip(2, 160)


def batch(random):
    lengths = sentence_lengths(random, SENTENCES)
    words = random.integers(0, VOCABULARY, (lengths.sum(), 1))
    return {
        name: fluid.create_lod_tensor(ids, [lengths.tolist()], fluid.CPUPlace())
        for name, ids in (("words", words), ("tags", words % TAGS))
    }


def measure(sparse, passes):
    """Train as one rank of a job. Rank 0 prints what was measured, as JSON."""
    fleet.init()
    loss = tagger_loss(sparse)
    fleet.distributed_optimizer(fluid.optimizer.Adam(1e-3)).minimize(loss)
    executor, random = fluid.Executor(), np.random.default_rng(fleet.worker_index())
    executor.run(fleet.startup_program)
    feeds = [batch(random) for _ in range(BATCHES)]

    def seconds_per_step():
        fleet.barrier_worker()
        start = time.perf_counter()
        for feed in feeds:
            executor.run(fleet.main_program, feed, [loss])
        return (time.perf_counter() - start) / BATCHES

    exchanges = []

    def note_exchange(step, frame, start, end):
        if step.op.type == "c_allreduce_gradients":
            exchanges.append(end - start)

    seconds_per_step()  # compiles
    step = np.median([seconds_per_step() for _ in range(passes)])
    exchange.traffic.clear()
    profiling.observers.append(note_exchange)
    seconds_per_step()
    own_words = np.mean([feed["words"].shape()[0] for feed in feeds])
    words, times = zip(*ranks.meet("the results", (own_words, exchanges or [0])))
    found = {
        "step": step,
        "rate": sum(words) / step,
        "exchange": np.min(times, axis=0).mean(),  # the last rank to arrive waits for no other
        "waiting": np.mean(times) - np.min(times, axis=0).mean(),
        **{kind: exchange.traffic[kind] / BATCHES for kind in ("dense", "rows")},
    }
    if fleet.is_first_worker():
        print(json.dumps(found))


def run_job(count):
    mpiexec = os.path.join(sysconfig.get_path("scripts"), "mpiexec")
    command = [mpiexec, "-n", str(count), sys.executable, __file__, "--as-rank", *sys.argv[1:]]
    single = dict.fromkeys(["REFLUID_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    return json.loads(subprocess.check_output(command, env=os.environ | single))


def estimate(machines, alone, job):
    """The step, the exchange and the rate, by the formula of docs/scaling.md."""
    words = sentence_lengths(np.random.default_rng(0), 500, machines, SENTENCES).sum(-1)
    longest = words.max(1).mean() / words.mean()
    sent = 2 * job["dense"] * (machines - 1) / machines + job["rows"] * (machines - 1)
    network = sent / LINK_BYTES_PER_SECOND + 8 * math.log2(machines) * LINK_LATENCY
    step = longest * alone["step"] + job["exchange"] + network
    return step, job["exchange"] + network, machines * alone["rate"] * alone["step"] / step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--sparse", action="store_true", help="give the embedding sparse gradients")
    parser.add_argument("--passes", type=int, default=7, help=f"over {BATCHES} batches")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return measure(options.sparse, options.passes)

    alone, job = run_job(1), run_job(options.ranks)
    rows = {"1 rank": (alone["step"], 0, alone["rate"])}
    rows[f"{options.ranks} ranks"] = job["step"], job["exchange"], job["rate"]
    rows |= {f"{count} machines (estimate)": estimate(count, alone, job) for count in (8, 64)}
    print("| Job | Step, ms | Exchange, ms | Words/s | Ratio |\n|---|---|---|---|---|")
    for name, (step, spent, rate) in rows.items():
        ratio = rate / alone["rate"]
        print(f"| {name} | {step * 1e3:.1f} | {spent * 1e3:.1f} | {rate:,.0f} | {ratio:.2f} |")
    print(f"\nThe target for {options.ranks} ranks is a ratio of {TARGET * options.ranks:.1f}.")
    print(f"Per rank and step: {job['dense']:,.0f} bytes dense, {job['rows']:,.0f} bytes as rows,")
    print(f"and {job['waiting'] * 1e3:.1f} ms of waiting for the rank with the longest batch.")


if __name__ == "__main__":
    main()
