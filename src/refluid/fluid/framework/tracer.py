"""Static mode: applying an operator appends it to the default program's current block."""

from refluid.fluid import unique_name
from refluid.fluid.framework.state import default_main_program
from refluid.fluid.framework.variable import Variable
from refluid.ops import Op
from refluid.ops.tracing import Slots


class BlockTracer:
    """Names new outputs `<name>.tmp_<n>`, where the name defaults to `<type>_<n>`."""

    # False if the program must compute what imperative mode would, where no size is unknown.
    lines_up_batches = True

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        block = default_main_program().current_block()
        stem = unique_name.generate(op.type) if name is None else name
        key = f"{stem}.tmp" if stem else "tmp"
        read = [variable.ir.dtype for given in inputs.values() for variable in given]
        dtype = next(iter(read), None)  # stands if the outputs cannot be inferred until run time

        outputs, made = dict(out), []
        for slot in op.outputs:
            if slot not in out:
                names = [unique_name.generate(key) for _ in range(op.output_count(slot, inputs))]
                outputs[slot] = [Variable(block, name=_unused(n), dtype=dtype) for n in names]
                made += [(slot, variable) for variable in outputs[slot]]
        named = {slot: given for slot, given in inputs.items() if slot not in op.extends}
        block.append_op(op.type, named, outputs, op.stored_attrs)
        for slot, variable in made:
            variable.stop_gradient = slot not in op.results
        return outputs


def _unused(name: str) -> str:
    """A loaded program, or one built under another name guard, may have the name already."""
    block = default_main_program().current_block()
    while block.program.ir.find_var(block.ir, name):
        name = unique_name.generate(name.rpartition("_")[0])
    return name
