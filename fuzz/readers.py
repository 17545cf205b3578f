"""Fuzz one of the four file readers with atheris.

    python fuzz/readers.py {program,tensors,checkpoint,slots} CORPUS [libFuzzer's flags]

A reader may accept the bytes or raise its own short error. Anything else is a finding.
"""

import gc
import gzip
import io
import pickle
import re
import resource
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType

import atheris
import numpy as np

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.dataset import slots
from refluid.formats import pickles
from refluid.formats.program import parse_program, serialize_program
from refluid.formats.tensors import read_tensors, write_tensors
from refluid.formats.variables import stored_variables
from refluid.ir import EnforceNotMet, VarDesc, VarType
from refluid.runtime.model import SavedModel
from refluid.runtime.verification import verify_model
from refluid.values import Level, SparseRows, dense

WATCHED = re.compile(r"refluid.(formats|values|ir)|(slots|verification|definition|pickle)\.py")
MEMORY_CAP = 4 << 30
FLAGS = ["-max_len=8192", "-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1"]
KINDS = [VarType.LOD_TENSOR, VarType.SELECTED_ROWS]
SLOTS = [
    slots.Slot("ids", np.dtype("int64")),
    slots.Slot("unused"),
    slots.Slot("point", np.dtype("float32"), (-1, 2)),
    slots.Slot("rest", np.dtype("float32"), (-1, -1)),
]
SCRATCH = TemporaryDirectory()


def written(write, contents):
    file = io.BytesIO()
    write(file, contents)
    return file.getvalue()


def program(data):
    desc = parse_program(data)
    verify_model(desc, "the program")
    model, loaded = SavedModel(desc, {}), fluid.Program._construct_from_desc(desc)
    assert all(map(loaded.global_block().has_var, model.feeds + model.fetches))
    stored_variables(parse_program(serialize_program(desc)))


def program_seeds():
    def loop(x):
        rnn = layers.DynamicRNN()
        with rnn.block():
            rnn.output(rnn.step_input(x))
        return rnn()

    def branch(x):
        return layers.cond(layers.is_empty(x), lambda: x, lambda: -x)

    def steps(x):
        rnn = layers.StaticRNN()
        with rnn.step():
            rnn.step_output(rnn.step_input(x))
        return rnn()

    for build in (layers.relu, lambda x: layers.dynamic_gru(x, 2), loop, branch, steps):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            out = build(fluid.data("x", [4, 6], lod_level=1))
            fluid.io.save_inference_model(SCRATCH.name, "x", out, None, program_only=True)
        yield Path(SCRATCH.name, "__model__").read_bytes()


def tensors(data):
    """The first byte chooses the kinds of two variables."""
    variables = [VarDesc(f"v{bit}", KINDS[sum(data[:1]) >> bit & 1]) for bit in range(2)]
    loaded = read_tensors(io.BytesIO(data[1:]), "the file", variables, combined=True)
    assert len(written(write_tensors, loaded)) <= len(data) + 4


def tensors_seeds():
    nested = dense(np.ones((3, 1), "int64"), (Level([0, 1, 2]), Level([0, 2, 3])))
    sparse = SparseRows(np.array([4, 1]), np.ones((2, 2), "float32"), 6).tensor()
    yield b"\0" + written(write_tensors, [nested, dense(np.ones((0, 2), bool))])
    yield b"\1" + written(write_tensors, [sparse, nested])


def checkpoint(data):
    assert isinstance(pickles.read_state(io.BytesIO(data), "the file"), dict)


def checkpoint_seeds():
    state = {"w": np.ones((2, 1), "float32"), "n": np.int32(3), "names": {"值": [(2.5, None)]}}
    yield written(pickles.write_state, state)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        yield pickle.dumps(state, protocol)


def slot_file(data):
    """The first byte chooses whether the file is called a gzip file."""
    path = Path(SCRATCH.name, "part.gz" if data[:1] == b"z" else "part")
    path.write_bytes(data[1:])
    for columns in slots.read_columns(str(path), "cat", SLOTS):
        for column, slot in zip(columns, [slot for slot in SLOTS if slot.dtype]):
            for dense_lod in (False, True):
                column.tensor(slot, dense_lod)


def slot_seeds():
    text = b"\xef\xbb\xbf2 7 18446744073709551615 1 x 2 0.5 -1e3 1 4\r\n\n1 3\t1 y 2 1 nan 1 5 1 9"
    yield b"t" + text
    yield b"z" + gzip.compress(text)


READERS = {
    "program": (program, program_seeds),
    "tensors": (tensors, tensors_seeds),
    "checkpoint": (checkpoint, checkpoint_seeds),
    "slots": (slot_file, slot_seeds),
}


def main(name, corpus, *flags):
    read, seeds = READERS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        read(seed)
        Path(corpus, f"seed{number}").write_bytes(seed)
    traces_comparisons = name in ("program", "checkpoint")  # atheris leaks those of arrays
    for function in gc.get_objects():
        if type(function) is FunctionType and WATCHED.search(function.__code__.co_filename):
            function.__code__ = atheris.patch_code(function.__code__, traces_comparisons)

    def attempt(data):
        try:
            read(data)
        except EnforceNotMet as error:
            assert len(str(error).splitlines()) <= 10 and len(str(error)) < 2000

    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    atheris.Setup([sys.argv[0], corpus, f"-artifact_prefix={corpus}-", *FLAGS, *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
