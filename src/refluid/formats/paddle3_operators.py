"""Paddle 3's operators in Paddle 2's terms.

A row is Paddle 3's name, the Paddle 2 type, the inputs in order and, after `>`, the outputs (by
default `Out`). An input is a slot, or `_` if it is not read, or `attribute=Slot/ListSlot`: the
attribute if the value is a constant, and else the slot for a tensor or for a list of them. Then
`new:old` renames an attribute, and `+name` or `-name` sets one to true or false.
"""

from typing import NamedTuple

_UNARY = """
    abs acos asin assign atan bitwise_not ceil celu cos cosh elu erf exp expm1
    flip floor gelu log log10 log1p log2 log_softmax logical_not logsigmoid logsumexp p_norm
    pixel_shuffle reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin sinh softmax softplus
    softsign sqrt square swish tan tanh tanh_shrink thresholded_relu
"""
_BINARY = """
    bitwise_and bitwise_or bitwise_xor bmm elementwise_pow equal floor_divide greater_equal
    greater_than less_equal less_than logical_and logical_or logical_xor not_equal remainder
"""
_ROWS = """
    add elementwise_add X Y
    add_n sum X
    all reduce_all X axis:dim keepdim:keep_dim
    amax reduce_max X axis:dim keepdim:keep_dim
    amin reduce_min X axis:dim keepdim:keep_dim
    any reduce_any X axis:dim keepdim:keep_dim
    arange range Start End Step
    argmax arg_max X axis=
    argmin arg_min X axis=
    argsort argsort X > Out Indices
    assign_value assign_value _
    batch_norm batch_norm X Mean Variance Scale Bias > Y data_format:data_layout
    cast cast X dtype:out_dtype
    clip clip X min=Min max=Max
    concat concat X axis=AxisTensor
    conv2d conv2d Input Filter > Output
    conv2d_transpose conv2d_transpose Input Filter output_size= > Output
    conv3d conv3d Input Filter > Output
    cumsum cumsum X axis=
    depthwise_conv2d depthwise_conv2d Input Filter > Output
    depthwise_conv2d_transpose depthwise_conv2d_transpose Input Filter output_size= > Output
    divide elementwise_div X Y
    dropout dropout X Seed dropout_prob= mode:dropout_implementation
    einsum einsum Operands
    embedding lookup_table_v2 Ids W
    expand expand_v2 X shape=Shape/expand_shapes_tensor
    expand_as expand_as_v2 X Y
    flatten flatten_contiguous_range X
    full fill_constant
    full_int_array assign_value
    full_like fill_any_like X value=
    full_with_tensor fill_constant value=ValueTensor shape=ShapeTensor/ShapeTensorList
    gather gather X Index axis=Axis
    gather_nd gather_nd X Index
    grid_sample grid_sampler X Grid > Output
    group_norm group_norm X Scale Bias > Y data_format:data_layout
    hardshrink hard_shrink X
    hardsigmoid hard_sigmoid X
    hardswish hard_swish X
    hardtanh brelu X
    index_select index_select X Index axis:dim
    instance_norm instance_norm X Scale Bias > Y
    isfinite isfinite_v2 X
    isinf isinf_v2 X
    isnan isnan_v2 X
    layer_norm layer_norm X Scale Bias > Y
    leaky_relu leaky_relu X negative_slope:alpha
    linspace linspace Start Stop Num
    masked_select masked_select X Mask > Y
    matmul matmul_v2 X Y transpose_x:trans_x transpose_y:trans_y
    max reduce_max X dim= keepdim:keep_dim
    max_pool2d_with_index max_pool2d_with_index X > Out Mask kernel_size:ksize
    maximum elementwise_max X Y
    mean reduce_mean X dim= keepdim:keep_dim
    meshgrid meshgrid X
    min reduce_min X dim= keepdim:keep_dim
    minimum elementwise_min X Y
    mish mish X lambda:threshold
    multiply elementwise_mul X Y
    nonzero where_index Condition
    numel size Input
    one_hot one_hot_v2 X depth=depth_tensor
    pad pad X pad_value=
    pad3d pad3d X paddings=Paddings pad_value:value
    pool2d pool2d X ksize=
    pool3d pool3d X kernel_size:ksize
    pow pow X y:factor
    prelu prelu X Alpha
    prod reduce_prod X dim= keepdim:keep_dim
    repeat_interleave repeat_interleave X repeats:Repeats axis:dim
    reshape reshape2 X shape=Shape/ShapeTensor
    rnn rnn Input PreState WeightList SequenceLength _ > Out _ State
    roll roll X shifts=
    scale scale X scale=ScaleTensor
    sequence_mask sequence_mask X maxlen=MaxLenTensor > Y
    set_value set_value Input starts=/StartsTensorList ends=/EndsTensorList steps=/StepsTensorList
    shape shape Input
    shape64 shape Input
    slice slice Input starts=StartsTensor/StartsTensorList ends=EndsTensor/EndsTensorList
    softshrink softshrink X threshold:lambda
    split split X sections=/SectionsTensorList axis=AxisTensor
    split_with_num split X axis=AxisTensor
    squeeze squeeze2 X axes=
    stack stack X > Y
    strided_slice strided_slice Input starts=StartsTensor ends=EndsTensor strides=StridesTensor
    subtract elementwise_sub X Y
    sum reduce_sum X dim= keepdim:keep_dim dtype:out_dtype
    take_along_axis take_along_axis Input Index > Result axis:Axis
    tile tile X repeat_times=RepeatTimes/repeat_times_tensor
    topk top_k_v2 X k=K > Out Indices
    transpose transpose2 X perm:axis
    tril tril_triu X +lower
    triu tril_triu X -lower
    unbind unbind X
    unsqueeze unsqueeze2 X axes=AxesTensor/AxesTensorList
    unstack unstack X > Y
    where where Condition X Y
"""
_RESIZE = "X out_size=OutSize SizeTensor Scale data_format:data_layout"


class Row(NamedTuple):
    type: str
    inputs: list[str]
    outputs: list[str]
    renamed: dict[str, str]
    fixed: dict[str, bool]


def _row(op_type: str, *words: str) -> Row:
    slots = " ".join(word for word in words if ":" not in word and word[0] not in "+-")
    inputs, _, outputs = (part.split() for part in slots.partition(">"))
    renamed = dict(word.split(":") for word in words if ":" in word)
    fixed = {word[1:]: word[0] == "+" for word in words if word[0] in "+-"}
    return Row(op_type, inputs, outputs or ["Out"], renamed, fixed)


OPERATORS = {name: _row(*words) for name, *words in map(str.split, _ROWS.strip().splitlines())}
OPERATORS |= {name: _row(name, "X") for name in _UNARY.split()}
OPERATORS |= {name: _row(name, "X", "Y") for name in _BINARY.split()}
OPERATORS |= {
    f"{method}_interp": _row(f"{method}_interp_v2", *_RESIZE.split())
    for method in ("bicubic", "bilinear", "linear", "nearest", "trilinear")
}
OPERATORS["set_value_with_tensor"] = _row(
    "set_value", "Input", "ValueTensor", *OPERATORS["set_value"].inputs[1:]
)
