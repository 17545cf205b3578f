"""Compile the GPU's kernels with NVRTC, which needs no GPU, and fail if one spills registers.

pip install \"refluid[cuda12]\"
python tests/backends/cuda/compile_cuda.py
"""

import re
import sys
from importlib.resources import files

import numpy as np
from cupy.cuda import nvrtc

from refluid.backends.cuda import codegen
from refluid.backends.cuda.kernels.recurrences import MOST_THREADS, is_resident
from refluid.backends.cuda.launch import FLOATS, whole_source
from refluid.compiler.fusion.schedule import Code

INT32, INT64 = np.dtype("int32"), np.dtype("int64")
WIDTHS = 1, 7, 16, 32, 50, 64, 85, 96, 100, 127, 128, 160, 200, 255, 256, 341


def constants_by_file(dtype):
    def cells(gates):
        widths = [n for n in WIDTHS if n * gates <= MOST_THREADS]
        return [{"N": n, "GATES": gates, "RESIDENT": is_resident(n, gates, dtype)} for n in widths]

    return {
        "crf": [{"LANES": n, "Id": INT64, "Length": INT32} for n in (32, 64, 1024)],
        "dropout": [{}],
        "embedding": [{"Id": INT32}, {"Id": INT64}],
        "gru": cells(3),
        "lstm": cells(4),
        "norms": [{"LANES": 32}, {"LANES": 256}],
        "optimizers": [{"ENTRIES": 48, "CHUNK": 4096}],
        "pieces": [{"PIECES": 64}],
        "pooling": [{}],
        "segments": [{}],
        "sequences": [{}],
        "softmax": [{"LANES": 32, "Id": INT32}, {"LANES": 256, "Id": INT64}],
        "steps": [{}],
    }


def every_formula(dtype, sums):
    """One loop that has each operation of the pointwise IR."""
    code, last = [("load", 0), ("load", 1), ("constant", 0)], 0
    for op, formula in codegen._FORMULAS.items():
        if op in ("and", "or", "xor", "not", "float"):
            code.append((op, *[1] * formula.count("{}")))
        else:
            code.append((op, *[1, last, 2][-formula.count("{}") :][:: 1 if op == "where" else -1]))
        code += [("float", len(code) - 1), ("add", len(code), last)]
        last = len(code) - 1
    operands = (dtype.name, True), ("bool", True), (dtype.name, True)
    code = Code(operands, (*code, ("sum" if sums else "store", 2, last)))
    moving = (0, 1, 2), (2,), (1,) if sums else (0, 1, 2)
    return codegen.Variant(code, dtype, (0, 1, 2), moving, *(((), (2,)) if sums else ((2,), ())))


def sources():
    folder = files("refluid.backends.cuda") / "source"
    for dtype in FLOATS:
        for name, choices in constants_by_file(dtype).items():
            for constants in choices:
                text = (folder / f"{name}.cu").read_text()
                yield f"{name} {dtype} {constants}", whole_source(text, dtype, **constants)
        for sums in False, True:
            text = codegen.source_of(every_formula(dtype, sums))
            yield f"generated {dtype} {sums=}", whole_source(text, dtype)


def compiled(source):
    """The assembler's report."""
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", "--ptxas-options=-v"])
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(program))
    return nvrtc.getProgramLog(program)


if __name__ == "__main__":
    kernels = spilling = 0
    for title, source in sources():
        for name, size in re.findall(
            r"properties for (\w+)\n.* (\d+) bytes spill stores", compiled(source)
        ):
            kernels, spilling = kernels + 1, spilling + (size != "0")
            if size != "0":
                print(f"{title}: {name} spills {size} bytes")
    print(f"{kernels} kernels compiled, {spilling} with spills")
    sys.exit(bool(spilling or not kernels))
