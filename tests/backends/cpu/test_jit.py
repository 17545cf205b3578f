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
NUMERIC.append(str(Path(__file__).with_name("test_attention_kernel.py")))
NUMERIC.append(f"{Path(__file__).with_name('test_convolution.py')}::test_products_of_pixels")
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


WIDE_INT8 = """
import sys, pytest
from refluid.backends.cpu import target
target.REGISTER_LANES, target.REGISTERS = 16, 32
from numba.core.caching import NullCache
from refluid.backends.cpu import jit
jit.DiskCache = lambda function: NullCache()
from refluid.backends.cpu.int8 import instructions as i

def add_dots(builder, sums, levels, weights):
    for shift in 24, 16, 8, 0:  # what VNNI's instruction is defined to do
        x, y = (builder.shl(each, i.SUMS([shift] * 16)) for each in (levels, weights))
        top = i.SUMS([24] * 16)
        sums = builder.add(sums, builder.mul(builder.lshr(x, top), builder.ashr(y, top)))
    return sums

i.add_dots, i.HAS_VNNI, i.IS_SUPPORTED, i.HIGHEST_EXACT_LEVEL = add_dots, True, True, 255
sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", "-k", "not recurrence", sys.argv[1]]))
"""


def test_the_8_bit_tile_of_avx512_is_right_with_its_instruction_spelt_out():
    path = repr(str(Path(__file__).with_name("test_int8.py")))
    assert "passed" in python(WIDE_INT8.replace("sys.argv[1]", path), {})


@pytest.mark.parametrize(
    "features, instruction, register",
    [
        ("+avx512f,+avx512bw,+avx512vnni", "vpdpbusd", "%zmm"),
        ("+avx512f,+avx512bw", "vpmaddubsw", "%zmm"),
        ("+avx2,+fma,+avxvnni", "vpdpbusd", "%ymm"),
        ("+avx2,+fma", "vpmaddubsw", "%ymm"),
    ]
    * X86,
)
def test_the_8_bit_tile_uses_the_best_instruction(features, instruction, register):
    code = "from refluid.backends.cpu.int8.tile import strip\n"
    code += "print(*strip.dispatcher.inspect_asm().values())"
    lines = python(code, {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}).splitlines()
    products = [line for line in lines if instruction in line]
    assert products and all(register in line and "(%rsp)" not in line for line in products)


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
