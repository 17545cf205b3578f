"""`core.ops`: every operator as a function of imperative mode.

`core.ops.scale(x, "scale", 2.0)` takes the required inputs, then the length of each output that
is a list, then the attributes' names and values in turn. It returns every output.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from refluid.fluid.framework.operator import as_list
from refluid.fluid.framework.state import in_dygraph_mode
from refluid.fluid.framework.varbase import VarBase
from refluid.ops import REGISTRY, lookup
from refluid.ops.tracing import current_tracer

# Where Fluid's arguments are not the required inputs in our order. An output among them is written.
_ARGUMENTS = {
    "accuracy": "Out Indices Label Correct Total",
    "adam": """Param Grad LearningRate Moment1 Moment2 Beta1Pow Beta2Pow
        ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut""",
    "batch_norm": "X Scale Bias Mean Variance MeanOut VarianceOut",
    "deformable_conv": "Input Offset Mask Filter",
    "dpsgd": "Param Grad LearningRate",
    "fill_constant": "Out",
    "gru_unit": "Input HiddenPrev Weight Bias",
    "instance_norm": "X Scale Bias",
    "label_smooth": "X PriorDist",
    "layer_norm": "X Scale Bias",
    "lstmp": "Input Weight ProjWeight Bias",
    "matmul": "X Y Out",
    "momentum": "Param Grad Velocity LearningRate ParamOut VelocityOut",
    "proximal_adagrad": "Param Moment Grad LearningRate",
    "proximal_gd": "Param Grad LearningRate",
    "rmsprop": "Param MeanSquare LearningRate Grad Moment",
    "sgd": "Param LearningRate Grad ParamOut",
}
# Where its results are not the outputs in our order, which is that of their names in a layer.
_RESULTS = {
    "batch_norm": "Y MeanOut VarianceOut SavedMean SavedVariance",
    "beam_search": "selected_ids selected_scores",
    "center_loss": "CentersOut SampleCenterDiff Loss",
    "ctc_align": "Output",
    "data_norm": "Y Means Scales",
    "edit_distance": "SequenceNum Out",
    "group_norm": "Y Mean Variance",
    "gru": "BatchGate BatchResetHiddenPrev BatchHidden Hidden",
    "inplace_abn": "Y MeanOut VarianceOut SavedMean SavedVariance",
    "instance_norm": "Y SavedMean SavedVariance",
    "layer_norm": "Y Mean Variance",
    "lrn": "Out MidOut",
    "lstmp": "Projection Cell BatchGate BatchCellPreAct BatchHidden",
    "margin_rank_loss": "Activated Out",
    "norm": "Norm Out",
    "sample_logits": "Samples Probabilities LogitsDim LabelsDim SampledLogits SampledLabels",
    "warpctc": "WarpCTCGrad Loss",
}


def _call(op_type: str, /, *arguments: Any) -> Any:
    if not in_dygraph_mode():
        raise RuntimeError(f"core.ops.{op_type} works only inside fluid.dygraph.guard()")
    kind = lookup(op_type)
    usual = [name for name, slot in kind.inputs.items() if not slot.optional]
    usual += [name for name, slot in kind.outputs.items() if slot.many]
    slots = _ARGUMENTS.get(op_type, "").split() or usual
    names, values = arguments[len(slots) :: 2], arguments[len(slots) + 1 :: 2]
    usage = f"core.ops.{op_type} takes {slots}, then the names and values of attributes in turn"
    if len(arguments) < len(slots) or len(names) != len(values):
        raise TypeError(usage)

    inputs: dict[str, list[Any]] = {}
    out: dict[str, list[Any]] = {}
    for slot, given in zip(slots, arguments):
        if slot not in kind.inputs and isinstance(given, int):
            given = [VarBase() for _ in range(given)]
        if not all(isinstance(each, VarBase) for each in as_list(given)):
            raise TypeError(usage)
        if given is not None:
            (inputs if slot in kind.inputs else out)[slot] = as_list(given)
    outputs = current_tracer().trace(kind(dict(zip(names, values))), inputs, out, None)

    usual = [name for name, slot in kind.outputs.items() if not slot.optional]
    results = [
        outputs[slot] if kind.outputs[slot].many else outputs[slot][0]
        for slot in _RESULTS.get(op_type, "").split() or usual
    ]
    return results[0] if len(results) == 1 else tuple(results) or None


def __getattr__(op_type: str) -> Callable[..., Any]:
    if op_type not in REGISTRY:
        raise AttributeError(f"core.ops has no operator {op_type!r}")
    return partial(_call, op_type)


def __dir__() -> list[str]:
    return list(REGISTRY)
