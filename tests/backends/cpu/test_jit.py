"""The compiler's cache, and the kernels on other processors than this one."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from refluid.backends.cpu import jit
from refluid.backends.cpu.warm_up import warm_up

X86 = platform.machine().lower() in ("x86_64", "amd64")
NUMERIC = [
    str(Path(__file__).with_name(f"test_{name}.py"))
    for name in ("matmul", "activations", "recurrences", "projection", "crf", "channels_last")
]
# No features: SSE2 on x86. LLVM lowers a vector of any width to whatever the processor has.
TARGETS = {"baseline": ({"NUMBA_CPU_NAME": "generic"}, ""), "the tile of AVX-512": ({}, "16, 32")}


def python(code, variables):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | variables, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_are_right_on(target):
    variables, registers = TARGETS[target]
    code = "import sys, pytest; from refluid.backends.cpu import target\n"
    code += f"target.REGISTER_LANES, target.REGISTERS = {registers}\n" if registers else ""
    code += f"sys.exit(pytest.main(['-qx', '-p', 'no:cacheprovider', *{NUMERIC}]))"
    assert "passed" in python(code, variables)


@pytest.mark.parametrize("features, register", [("+avx512f", "%zmm"), ("+avx2,+fma", "%ymm")] * X86)
def test_the_tile_keeps_its_sums_in_the_widest_registers(features, register):
    code = "from refluid.backends.cpu.gemm.tile import strip\n"
    code += "print(*strip.dispatcher.inspect_asm().values())"
    lines = python(code, {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}).splitlines()
    products = [line for line in lines if "vfmadd" in line]
    assert products and all(register in line for line in products)
    assert not [line for line in lines if register in line and "(%rsp)" in line]


def test_editing_a_callee_in_another_file_renames_the_cache_entry(tmp_path, monkeypatch):
    folder = Path(shutil.copytree(Path(jit.__file__).parent, tmp_path / "cpu"))
    monkeypatch.setattr(jit, "__file__", str(folder / "jit.py"))

    def digest_after_editing(name):
        (folder / name).write_text((folder / name).read_text() + "\n")
        return jit._digest.__wrapped__(folder / "rnn/gru.py")

    assert digest_after_editing("rnn/crf.py") == digest_after_editing("rnn/lstm.py")
    assert digest_after_editing("rnn/crf.py") != digest_after_editing("gemm/tile.py")


def test_warming_up_compiles_each_kernel_for_one_signature():
    assert warm_up() == len(jit.KERNELS)
    assert {len(kernel.dispatcher.signatures) for kernel in jit.KERNELS} == {1}
