"""Reads the JSON programs of Paddle 3 as programs of Paddle 2.

Values are numbered, and each is written once. An operator takes its inputs by position, and most of
what were attributes are inputs too, which `full` and `full_int_array` make.
"""

import json
from typing import Any

from refluid.formats import paddle2
from refluid.formats.damage import Unsupported
from refluid.formats.limits import MAX_RANK
from refluid.formats.paddle3_operators import OPERATORS, Row
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, VarDesc, VarType, dtype_code, to_dtype

_DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "bool": "bool", "ui8": "uint8"}
_DTYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_UNREAD = {"place", "stop_gradient", "struct_name"}
_MALFORMED = AttributeError, LookupError, OverflowError, RecursionError, TypeError


def is_json_program(data: bytes) -> bool:
    return b'"base_code"' in data[:64]


def read_program(data: bytes) -> ProgramDesc:
    """An operator that has no row keeps Paddle 3's name, which is then not registered."""
    reader = _Reader()
    try:
        for op in json.loads(data)["program"]["regions"][0]["blocks"][0]["ops"]:
            reader.read(op)
        program = ProgramDesc([reader.finish()])
        paddle2.translate(program, paddle2.FIRST_TO_FLOOR_QUOTIENTS)
    except _MALFORMED as error:
        raise ValueError(f"it is not laid out as Paddle 3's programs are ({error!r:.80})") from None
    return program


class _Reader:
    def __init__(self) -> None:
        self.block, self.feeds = BlockDesc(), 0
        self.names: dict[int, list[str]] = {0: []}  # of each value's tensors; 0 is none
        self.lists: set[int] = set()
        self.constants: dict[int, Any] = {}
        for name, kind in ("feed", VarType.FEED_MINIBATCH), ("fetch", VarType.FETCH_LIST):
            self.block.vars[name] = VarDesc(name, kind, persistable=True)

    def read(self, op: dict[str, Any]) -> None:
        if op["#"] == "p":
            self.declare(op["O"], op["A"][3])[0].persistable = True
            return
        inputs, outputs = [each["%"] for each in op["I"]], op["O"]
        attrs = {a["N"]: _attribute(a["AT"]) for a in op["A"] if a["N"] not in _UNREAD}
        given = [name for number in inputs for name in self.names[number]]
        dialect, _, name = op["#"].partition(".")
        if op["#"] == "0.combine":
            self.names[outputs[0]["%"]] = given
            self.lists.add(outputs[0]["%"])
        elif op["#"] in ("0.split", "0.slice"):
            parts = given[attrs.get("index", 0) :]
            self.names |= {output["%"]: [part] for output, part in zip(outputs, parts)}
        elif op["#"] in ("1.data", "1.feed"):
            [var] = self.declare(outputs[0], attrs["name"])
            var.need_check_feed, self.feeds = True, self.feeds + 1
            self.add("feed", ["feed"], [var.name], col=self.feeds - 1)
        elif op["#"] == "1.fetch":
            [var] = self.declare(outputs[0], attrs["name"])
            self.add("assign", given, [var.name])
            self.add("fetch", [var.name], ["fetch"], col=attrs["col"])
        elif dialect == "1" and (row := OPERATORS.get(name.removesuffix("_"))):
            self.translate(row, inputs, outputs, attrs)
            if name in ("full", "full_int_array"):
                self.constants[outputs[0]["%"]] = attrs["value"]
        else:
            made = [var.name for output in outputs for var in self.declare(output)]
            self.add(f"pd_op.{name}", given, made)

    def translate(self, row: Row, inputs: list[int], outputs: list[Any], attrs: Any) -> None:
        op = OpDesc(
            row.type, attrs={row.renamed.get(k, k): v for k, v in attrs.items()} | row.fixed
        )
        if len(inputs) != len(row.inputs) or attrs.get("none_axes"):
            op.type = f"pd_op.{row.type}(in a form that refluid lacks)"
        for word, number in zip(row.inputs, inputs):
            attribute, is_attribute, slots = word.partition("=")
            if word == "_" or not number:
                continue
            if not is_attribute:
                op.inputs[word] = self.names[number]
            elif number in self.constants:
                op.attrs[attribute] = _plain(self.constants[number])
            elif slot := slots.partition("/")[2 * (number in self.lists)]:
                op.inputs[slot] = self.names[number]
            else:
                op.attrs[attribute] = paddle2.Variables(self.names[number])
        made = [self.declare(output) for output in outputs]
        op.outputs = {s: [v.name for v in vs] for s, vs in zip(row.outputs, made) if s != "_"}
        self.block.ops.append(op)
        self.complete(op, made[0])

    def complete(self, op: OpDesc, results: list[VarDesc]) -> None:
        """Add what Paddle 3 leaves to the types of the values."""
        attrs, dtype = op.attrs, int(dtype_code(results[0].dtype))
        attrs |= dict.fromkeys({"dtype", "out_dtype"} & attrs.keys(), dtype)
        if op.type.startswith("reduce_"):
            attrs["reduce_all"] = attrs.get("reduce_all", False) or not attrs["dim"]
        elif op.type == "cast":
            attrs["in_dtype"] = int(dtype_code(self.block.vars[op.inputs["X"][0]].dtype))
        elif op.type == "assign_value":
            attrs["shape"] = [*results[0].shape] or [1]
            attrs.setdefault("values", attrs.pop("value", []))
        elif op.type == "unbind":
            attrs["num"] = len(results)
        elif op.type == "shape":  # ours gives int32
            narrow = op.outputs["Out"] = [f"{results[0].name}.int32"]
            self.block.vars[narrow[0]] = VarDesc(narrow[0], dtype=to_dtype("int32"))
            self.add(
                "cast", narrow, [results[0].name], in_dtype=int(VarType.INT32), out_dtype=dtype
            )

    def add(self, op_type: str, inputs: list[str], outputs: list[str], **attrs: Any) -> None:
        self.block.ops.append(OpDesc(op_type, {"X": inputs}, {"Out": outputs}, attrs))

    def declare(self, value: dict[str, Any], name: str | None = None) -> list[VarDesc]:
        """A variable for each tensor of a value."""
        number, kind, name = value["%"], value["TT"], str(name or f"value_{value['%']}")
        if kind["#"] == "0.t_vec":
            self.lists.add(number)
            made = [_variable(f"{name}.{i}", each) for i, each in enumerate(kind["D"])]
        else:
            made = [_variable(name, kind)]
        self.block.vars |= {var.name: var for var in made}
        self.names[number] = [var.name for var in made]
        return made

    def finish(self) -> BlockDesc:
        """Without the constants that became attributes, or the state that a file does not hold."""
        read = {name for op in self.block.ops for name in op.input_names}
        unread = {self.names[number][0] for number in self.constants} - read
        self.block.ops = [op for op in self.block.ops if unread.isdisjoint(op.output_names)]
        for name in [*self.block.vars]:
            if name in unread or name.endswith("__non_persistable"):
                del self.block.vars[name]
        return self.block


def _variable(name: str, kind: dict[str, Any]) -> VarDesc:
    if kind["#"] != "0.t_dtensor":
        return VarDesc(name)
    element, shape = kind["D"][0]["#"].removeprefix("0.t_"), kind["D"][1]
    if element not in _DTYPES or len(shape) > MAX_RANK:
        raise Unsupported(
            f"{name!r} is {element:.20} of rank {len(shape)}, which Fluid lacks. Export the model "
            "with float32 and integer tensors alone, or run it with Paddle"
        )
    sizes = tuple(max(int(size), -1) for size in shape)
    return VarDesc(name, dtype=to_dtype(_DTYPES[element]), shape=sizes)


def _attribute(stored: dict[str, Any]) -> Any:
    if stored["#"] == "0.a_array":
        return [*map(_attribute, stored["D"])]
    return float(stored["VD"]) if "VD" in stored else stored.get("D")  # JSON has no infinity


def _plain(constant: Any) -> Any:
    """`full` holds even an axis as a float."""
    is_whole = isinstance(constant, float) and constant.is_integer() and abs(constant) < 2**31
    return int(constant) if is_whole else constant
