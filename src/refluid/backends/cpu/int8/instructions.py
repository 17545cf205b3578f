"""The instructions that multiply unsigned bytes by signed ones, on the processor at hand."""

from typing import Any

from llvmlite import binding, ir

from refluid.backends.cpu.simd import call
from refluid.backends.cpu.target import FEATURES, REGISTER_LANES

SUMS = ir.VectorType(ir.IntType(32), REGISTER_LANES)
_WORDS = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)

_VNNI, _PLAIN = {16: ("+avx512vnni", "+avx512bw"), 8: ("+avxvnni", "+avx2")}.get(
    REGISTER_LANES, ("none", "none")
)
HAS_VNNI = _VNNI in FEATURES.split(",")
IS_SUPPORTED = HAS_VNNI or _PLAIN in FEATURES.split(",")

# Without VNNI, each pair of products is first added in 16 bits, which must not saturate. So either
# two neighbouring weights of one sign add up to at most 128, or no level is above 127.
HIGHEST_LEVEL = 255
HIGHEST_EXACT_LEVEL = 255 if HAS_VNNI else 127


def add_dots(builder: Any, sums: Any, levels: Any, weights: Any) -> Any:
    """Emit: to each lane of `sums`, add the four products of that lane's bytes."""
    if not IS_SUPPORTED:  # no weights are packed for it, but every kernel must compile
        return sums
    kind = SUMS if HAS_VNNI and binding.llvm_version_info < (22,) else _BYTES
    operands = builder.bitcast(levels, kind), builder.bitcast(weights, kind)
    if HAS_VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}"
        return call(builder, name, SUMS, sums, *operands)
    by_bytes, by_words = {
        8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    }[REGISTER_LANES]
    pairs = call(builder, f"llvm.x86.{by_bytes}", _WORDS, *operands)
    ones = _WORDS([1] * _WORDS.count)
    return builder.add(sums, call(builder, f"llvm.x86.{by_words}", SUMS, pairs, ones))
