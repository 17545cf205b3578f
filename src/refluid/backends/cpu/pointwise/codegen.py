"""From a loop's Code to machine code.

The function takes a table and a box: the start and the stop along each of the three dimensions.
The table has each operand's address, then each one's two outer strides in bytes, all as int64, and
then the constants as float32.
"""

import ctypes
import math
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding

from refluid.backends.cpu import target
from refluid.backends.cpu.pointwise.functions import FUNCTIONS
from refluid.backends.cpu.pointwise.vectors import BOOLS, BYTES, FLOATS, INTS, LANES, Vector, Writer
from refluid.compiler.fusion.schedule import Code
from refluid.ir.forking import no_fork

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 6)

# No `contract` here: with an FMA, a * a - b * b could be negative where a equals b.
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_PREDICATES = {"less": "fcmp olt", "less_equal": "fcmp ole", "equal": "fcmp oeq"}
_PREDICATES |= {"not_equal": "fcmp une", "and": "and", "or": "or", "xor": "xor"}
_INTRINSICS = {"absolute": "fabs"} | {op: op for op in ("sqrt", "floor", "ceil", "rint", "trunc")}
_C_LIBRARY = {"sin": "sinf", "cos": "cosf", "power": "powf"}
_C_LIBRARY |= {"arcsin": "asinf", "arccos": "acosf", "arctan": "atanf"}
_IDENTITIES = {"sum": 0.0, "max": -math.inf}
_PAGE = 4096  # bytes; the processor's own look-ahead stops at the end of each


class CompiledLoop:
    """Calling `function` releases the GIL. It and `address` are good while this object lives."""

    def __init__(self, code: Code, streaming: bool) -> None:
        text = _LoopWriter(code, streaming).text()
        with no_fork:
            module = binding.parse_assembly(text)
            module.triple = binding.get_process_triple()
            self._engine = binding.create_mcjit_compiler(module, _target_machine())
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("loop")
        self.function = _SIGNATURE(self.address)


compiled = lru_cache(1024)(CompiledLoop)
"""A `streaming` loop prefetches, for arrays that are too large to be in the cache."""


@cache
def _target() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple())


def _target_machine() -> Any:
    """A new one each time, since an engine owns its own."""
    return _target().create_target_machine(target.CPU_NAME, target.FEATURES, opt=1, jit=True)


class _LoopWriter(Writer):
    def __init__(self, code: Code, streaming: bool) -> None:
        super().__init__()
        self.code, self.streaming = code, streaming
        self.fixed: dict[int, Vector] = {}  # by instruction: the values that a whole row shares
        self.rows: list[str] = []  # each operand's address in this row
        self.reductions = [  # along the row, and so held in registers until it ends
            (each[0], each[1])
            for each in code.instructions
            if each[0] in _IDENTITIES and not code.operands[each[1]][1]
        ]

    def text(self) -> str:
        count, write = len(self.code.operands), self.lines.append
        write("entry:")
        table = [self._entry("i64", 8 * index) for index in range(3 * count)]
        for index, (op, *arguments) in enumerate(self.code.instructions):
            if op == "constant":
                self.fixed[index] = self.splat(
                    self._entry("float", 24 * count + 4 * arguments[0]), "float"
                )
        whole = self.name(f"and i64 {self.name('sub i64 %k1, %k0')}, {-LANES}")
        write(f"%full = add i64 %k0, {whole}")
        write("br label %i.test")
        for counter, before, after, end in (
            ("i", "entry", "i.step", "done"),
            ("j", "i.body", "row.end", "i.step"),
        ):
            write(f"{counter}.test:")
            write(f"%{counter} = phi i64 [%{counter}0, %{before}], [%{counter}.next, %{after}]")
            going = self.name(f"icmp slt i64 %{counter}, %{counter}1")
            write(f"br i1 {going}, label %{counter}.body, label %{end}")
            write(f"{counter}.body:")
            if counter == "i":
                write("br label %j.test")
        for operand, address in enumerate(table[:count]):
            for counter, stride in zip("ij", table[count + 2 * operand :]):
                address = self.name(
                    f"add i64 {address}, {self.name(f'mul i64 %{counter}, {stride}')}"
                )
            self.rows.append(self.name(f"inttoptr i64 {address} to i8*"))
        self._row()
        self.lines += ["%j.next = add i64 %j, 1", "br label %j.test"]
        self.lines += [
            "i.step:",
            "%i.next = add i64 %i, 1",
            "br label %i.test",
            "done:",
            "ret void",
        ]
        box = ", ".join(f"i64 %{counter}{end}" for counter in "ijk" for end in "01")
        head = f'define void @loop(i8* %table, {box}) nounwind "prefer-vector-width"="512" {{'
        return "\n".join([*self.declarations, head, *self.lines, "}"])

    def _entry(self, kind: str, offset: int) -> str:
        address = self.name(f"getelementptr i8, i8* %table, i64 {offset}")
        return self.name(f"load {kind}, {kind}* {self.name(f'bitcast i8* {address} to {kind}*')}")

    def _row(self) -> None:
        """Whole vectors, then a masked one for the rest, then the row's reductions."""
        write = self.lines.append
        for index, (op, *arguments) in enumerate(self.code.instructions):
            if op == "load" and not self.code.operands[arguments[0]][1]:
                self.fixed[index] = self._load_scalar(arguments[0])
        write("br label %k.test\nk.test:\n%k = phi i64 [%k0, %j.body], [%k.next, %k.body]")
        running = {o: Vector(self, f"%running{o}", FLOATS) for _, o in self.reductions}
        for mode, operand in self.reductions:
            start = self.literal(_IDENTITIES[mode]).name
            write(f"%running{operand} = phi {FLOATS} [{start}, %j.body], [%next{operand}, %k.body]")
        write(f"br i1 {self.name('icmp slt i64 %k, %full')}, label %k.body, label %rest.test")

        write("k.body:")
        for operand, value in self._vector_step(running, None).items():
            write(f"%next{operand} = bitcast {value} to {FLOATS}")
        write(f"%k.next = add i64 %k, {LANES}\nbr label %k.test\nrest.test:")
        write(f"br i1 {self.name('icmp slt i64 %k, %k1')}, label %rest, label %row.end\nrest:")
        write(f"%left = sub i64 %k1, %k\n%is.half = icmp eq i64 %left, {LANES // 2}")
        left = self.splat(self.name("trunc i64 %left to i32"), "i32")
        lanes = Vector(self, f"<{', '.join(f'i32 {lane}' for lane in range(LANES))}>", INTS)
        last = self._vector_step(running, lanes < left)
        write("br label %rest.end\nrest.end:\nbr label %row.end\nrow.end:")

        totals = [
            self.vector(f"phi {FLOATS} [%running{o}, %rest.test], [{last[o].name}, %rest.end]")
            for _, o in self.reductions
        ]
        for (mode, operand), total in zip(self.reductions, totals):
            for bit in range(LANES.bit_length() - 1):
                partners = ", ".join(f"i32 {lane ^ 1 << bit}" for lane in range(LANES))
                swapped = self.vector(f"shufflevector {total}, {FLOATS} undef, {INTS} <{partners}>")
                total = self._combine(mode, total, swapped)
            total = self._combine(mode, total, self._load_scalar(operand))
            address = self.name(f"bitcast i8* {self.rows[operand]} to float*")
            write(f"store float {self.name(f'extractelement {total}, i32 0')}, float* {address}")

    def _vector_step(self, running: dict[int, Vector], mask: Vector | None) -> dict[int, Vector]:
        """The instructions on one vector. Returns the row's reductions as they then stand."""
        values: list[Any] = []
        running = running.copy()
        for index, (op, *arguments) in enumerate(self.code.instructions):
            value = self.fixed.get(index)
            if op in ("store", *_IDENTITIES):
                operand, stored = arguments[0], values[arguments[1]]
                if operand in running:
                    stored = mask.where(stored, _IDENTITIES[op]) if mask else stored
                    running[operand] = self._combine(op, running[operand], stored)
                elif op == "store":
                    self._store(operand, stored, mask)
                else:
                    self._store(operand, self._combine(op, self._load(operand, mask), stored), mask)
            elif value is None and op == "load":
                value = self._load(arguments[0], mask)
            elif value is None:
                value = self._compute(op, *[values[argument] for argument in arguments])
            values.append(value)
        return running

    def _compute(self, op: str, x: Vector, *others: Vector) -> Vector:
        if op in _INSTRUCTIONS:
            return self.vector(f"{_INSTRUCTIONS[op]} {x}, {others[0].name}")
        if op in _PREDICATES:
            return self.vector(f"{_PREDICATES[op]} {x}, {others[0].name}", BOOLS)
        if op in _INTRINSICS:
            return x.intrinsic(_INTRINSICS[op])
        if op in _C_LIBRARY:
            return self._lane_by_lane(_C_LIBRARY[op], x, *others)
        match op:
            case "copy":
                return x
            case "negative":
                return self.vector(f"fneg {x}")
            case "not":
                return self.vector(f"xor {x}, {self.literal(1, BOOLS).name}", BOOLS)
            case "float":
                return x.where(1, 0)
            case "where":
                return x.where(*others)
        return FUNCTIONS[op](x)

    def _lane_by_lane(self, function: str, *operands: Vector) -> Vector:
        result = Vector(self, "undef", FLOATS)
        for lane in range(LANES):
            scalars = [f"float {self.name(f'extractelement {x}, i32 {lane}')}" for x in operands]
            value = self.call(function, "float", *scalars)
            result = self.vector(f"insertelement {result}, float {value}, i32 {lane}")
        return result

    def _combine(self, mode: str, a: Vector, b: Vector) -> Vector:
        if mode == "sum":
            return self._compute("add", a, b)
        return self._compute("or", b > a, self._compute("not_equal", b, b)).where(b, a)

    def _address(self, operand: int, mask: Vector | None) -> tuple[str, str, str]:
        """Of the operand's current vector, with its type in memory and that type's short name."""
        is_float = self.code.operands[operand][0] == "float32"
        kind, short = (FLOATS, f"v{LANES}f32") if is_float else (BYTES, f"v{LANES}i8")
        offset = self.name("shl i64 %k, 2") if is_float else "%k"
        address = self.name(f"getelementptr i8, i8* {self.rows[operand]}, i64 {offset}")
        for line in range(0, 4 * LANES, 64) if self.streaming and is_float and not mask else ():
            ahead = self.name(f"getelementptr i8, i8* {address}, i64 {_PAGE + line}")
            self.call("llvm.prefetch.p0", "void", f"i8* {ahead}", "i32 0", "i32 2", "i32 1")
        return f"{kind}* {self.name(f'bitcast i8* {address} to {kind}*')}", kind, short

    def _load(self, operand: int, mask: Vector | None) -> Vector:
        address, kind, short = self._address(operand, mask)
        if mask:
            given = address, "i32 1", str(mask), f"{kind} zeroinitializer"
            name = self.call(f"llvm.masked.load.{short}.p0", kind, *given)
        else:
            name = self.name(f"load {kind}, {address}, align 1")
        return self._from_memory(Vector(self, name, kind), operand)

    def _load_scalar(self, operand: int) -> Vector:
        kind = "float" if self.code.operands[operand][0] == "float32" else "i8"
        address = self.name(f"bitcast i8* {self.rows[operand]} to {kind}*")
        scalar = self.name(f"load {kind}, {kind}* {address}")
        return self._from_memory(self.splat(scalar, kind), operand)

    def _from_memory(self, value: Vector, operand: int) -> Vector:
        if self.code.operands[operand][0] == "bool":
            return self.vector(f"icmp ne {value}, zeroinitializer", BOOLS)
        return value if value.kind == FLOATS else value.converted("uitofp", FLOATS)

    def _store(self, operand: int, value: Vector, mask: Vector | None) -> None:
        address, kind, short = self._address(operand, mask)
        value = value if value.kind == kind else value.converted("zext", kind)
        if not mask:
            return self.lines.append(f"store {value}, {address}, align 1")
        # A masked store is slow on some processors, and a rest of exactly one register is common.
        half = ", ".join(f"i1 {int(2 * lane < LANES)}" for lane in range(LANES))
        label = f"store{len(self.lines)}"
        self.lines.append(f"br i1 %is.half, label %{label}.half, label %{label}.any")
        for case, lanes in ("half", f"{BOOLS} <{half}>"), ("any", str(mask)):
            self.lines.append(f"{label}.{case}:")
            self.call(f"llvm.masked.store.{short}.p0", "void", str(value), address, "i32 1", lanes)
            self.lines.append(f"br label %{label}")
        self.lines.append(f"{label}:")
