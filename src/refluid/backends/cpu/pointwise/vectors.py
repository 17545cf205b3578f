"""Writing LLVM's text for arithmetic on vectors, with Python's operators."""

import struct
from typing import Any

from refluid.backends.cpu.target import REGISTER_LANES

LANES = 2 * REGISTER_LANES  # two registers, to have independent work in a long chain
FLOATS, INTS, BOOLS, BYTES = (f"<{LANES} x {kind}>" for kind in ("float", "i32", "i1", "i8"))


class Writer:
    """The lines of one function, and the declarations that they need."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def name(self, instruction: str) -> str:
        """Write an instruction, and return the name of its result."""
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def vector(self, instruction: str, kind: str = FLOATS) -> "Vector":
        return Vector(self, self.name(instruction), kind)

    def call(self, function: str, returns: str, *arguments: str) -> str:
        """Each argument is a type and then a value."""
        kinds = [
            a[: a.index(">") + 1] + "*" * ("*" in a) if a[0] == "<" else a.split()[0]
            for a in arguments
        ]
        self.declarations.add(f"declare {returns} @{function}({', '.join(kinds)})")
        text = f"call {returns} @{function}({', '.join(arguments)})"
        if returns != "void":
            return self.name(text)
        self.lines.append(text)
        return ""

    def splat(self, scalar: str, element: str) -> "Vector":
        kind = f"<{LANES} x {element}>"
        first = self.name(f"insertelement {kind} undef, {element} {scalar}, i32 0")
        return self.vector(
            f"shufflevector {kind} {first}, {kind} undef, {INTS} zeroinitializer", kind
        )

    def literal(self, number: float, kind: str = FLOATS) -> "Vector":
        if kind == FLOATS:  # which LLVM spells as the bits of the same number as a double
            (single,) = struct.unpack("f", struct.pack("f", number))
            element = f"float 0x{struct.pack('>d', single).hex()}"
        else:
            element = f"{kind.split()[-1][:-1]} {number}"
        return Vector(self, f"<{', '.join([element] * LANES)}>", kind)


def _operator(on_floats: str, on_integers: str, swapped: bool = False) -> Any:
    def apply(self: "Vector", other: Any) -> "Vector":
        a, b = (self.like(other), self) if swapped else (self, self.like(other))
        instruction = on_floats if self.kind == FLOATS else on_integers
        kind = BOOLS if "cmp" in instruction else self.kind
        return self.writer.vector(f"{instruction} {a}, {b.name}", kind)

    return apply


class Vector:
    """A value in the function. A product and a sum that operators make may become one FMA."""

    def __init__(self, writer: Writer, name: str, kind: str) -> None:
        self.writer, self.name, self.kind = writer, name, kind

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def like(self, other: Any) -> "Vector":
        return other if isinstance(other, Vector) else self.writer.literal(other, self.kind)

    def converted(self, instruction: str, kind: str) -> "Vector":
        return self.writer.vector(f"{instruction} {self} to {kind}", kind)

    def intrinsic(self, name: str, *others: "Vector") -> "Vector":
        result = self.writer.call(f"llvm.{name}.v{LANES}f32", FLOATS, *map(str, (self, *others)))
        return Vector(self.writer, result, FLOATS)

    def where(self, then: Any, otherwise: Any) -> "Vector":
        """Floats, chosen by this condition."""
        a, b = (x if isinstance(x, Vector) else self.writer.literal(x) for x in (then, otherwise))
        return self.writer.vector(f"select {self}, {a}, {b}")

    __add__ = __radd__ = _operator("fadd contract", "add")
    __mul__ = __rmul__ = _operator("fmul contract", "mul")
    __sub__, __rsub__ = _operator("fsub contract", "sub"), _operator("fsub contract", "sub", True)
    __truediv__, __and__ = _operator("fdiv", ""), _operator("", "and")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ogt", "icmp sgt")
