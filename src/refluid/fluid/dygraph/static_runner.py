"""A saved inference model as a Layer, so that it can be trained further."""

from pathlib import Path
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.dygraph.base import to_variable
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.framework import ParamBase, VarBase
from refluid.formats.folder import StrPath
from refluid.ir import OpDesc, VarType
from refluid.ops import REGISTRY, lookup
from refluid.ops.tracing import current_tracer
from refluid.runtime.model import SavedModel
from refluid.values import TensorArray

LOADED = "@LOADED"


class StaticModelRunner(Layer):
    """Runs a saved program's operators one by one in imperative mode."""

    def __init__(
        self,
        model_dir: StrPath,
        model_filename: StrPath | None = None,
        params_filename: StrPath | None = None,
    ) -> None:
        super().__init__()
        if not Path(model_dir).is_dir():
            raise ValueError(f"there is no folder {model_dir}")
        params_file = Path(model_dir, Path(params_filename).name) if params_filename else None
        program_file = Path(model_dir, Path(model_filename or "__model__").name)
        model = SavedModel.from_files(program_file, params_file)
        self._model = SavedModel(model.program, {})
        ops = [op for block in model.program.blocks for op in block.ops if op.type in REGISTRY]
        trained = {
            name
            for op in ops
            for slot in lookup(op.type)(op.attrs).sources
            for name in op.inputs.get(slot, ())
        }
        for name, tensor in model.parameters.items():
            unique_name.generator.parameter_names.discard(name + LOADED)  # it may be loaded twice
            parameter = ParamBase(tensor.spec.shape, tensor.spec.dtype, name=name + LOADED)
            parameter.write(tensor)
            parameter.stop_gradient = name not in trained or tensor.spec.dtype.kind != "f"
            self.add_parameter(parameter.name, parameter)

    def train(self) -> None:
        """Run dropout, batch norm and the like as in training."""
        self.training = True

    def eval(self) -> None:
        """Run the program as it was saved."""
        self.training = False

    def forward(self, *args: Any) -> Any:
        """The model's output, or a list of them, from its inputs as arrays or variables."""
        feeds = self._model.feeds
        if len(args) != len(feeds):
            raise ValueError(f"the model takes {len(feeds)} inputs, {feeds}, not {len(args)}")
        values = {name.removesuffix(LOADED): value for name, value in self._parameters.items()}
        values.update(zip(feeds, map(to_variable, args)))
        self._run_block(0, values)
        outputs = [values[name] for name in self._model.fetches]
        return outputs[0] if len(outputs) == 1 else outputs

    def _run_block(self, index: int, values: dict[str, VarBase]) -> None:
        block = self._model.program.blocks[index]
        for name, var in block.vars.items():
            if var.kind == VarType.LOD_TENSOR_ARRAY:
                values[name] = VarBase.holding(TensorArray().tensor(), name)
        for op in block.ops:
            if op.sub_block is None:
                if op.type not in ("feed", "fetch"):
                    self._run_op(op, values)
            elif op.type == "while":
                while values[op.inputs["Condition"][0]]:
                    self._run_block(op.sub_block, values)
            elif op.type == "conditional_block":
                conditions = [values[name] for name in op.inputs["Cond"]]
                if all(conditions if op.attrs.get("is_scalar_condition") else map(len, conditions)):
                    self._run_block(op.sub_block, values)
            else:
                raise NotImplementedError(
                    f"StaticModelRunner cannot run a {op.type} operator; use load_inference_model"
                )

    def _run_op(self, desc: OpDesc, values: dict[str, VarBase]) -> None:
        def given(names: list[str]) -> list[VarBase]:
            return [
                values[name] if name in values else VarBase.holding(None, name) for name in names
            ]

        op = lookup(desc.type)(desc.attrs | ({"is_test": False} if self.training else {}))
        inputs = {slot: given(names) for slot, names in desc.inputs.items() if names}
        written = {slot: names for slot in op.outputs if (names := desc.outputs.get(slot))}
        in_place = {
            slot: given(names)
            for slot, names in written.items()
            if slot in op.extends.values() or names[0] + LOADED in self._parameters
        }
        outputs = current_tracer().trace(op, inputs, in_place, None)
        for slot, names in written.items():
            values.update(zip(names, outputs[slot]))
