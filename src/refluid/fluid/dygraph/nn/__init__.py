"""The layers of imperative mode. They make their parameters when made, not when first called."""

from refluid.fluid.dygraph.nn.convolutions import (
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    Pool2D,
    TreeConv,
)
from refluid.fluid.dygraph.nn.dense import (
    NCE,
    BilinearTensorProduct,
    Dropout,
    Embedding,
    GRUUnit,
    Linear,
    PRelu,
)
from refluid.fluid.dygraph.nn.losses import BCELoss, L1Loss, MSELoss, NLLLoss
from refluid.fluid.dygraph.nn.normalization import (
    BatchNorm,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    SpectralNorm,
)
from refluid.fluid.dygraph.nn.sequences import RowConv, SequenceConv

__all__ = [
    "NCE",
    "BCELoss",
    "BatchNorm",
    "BilinearTensorProduct",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Dropout",
    "Embedding",
    "GRUUnit",
    "GroupNorm",
    "InstanceNorm",
    "L1Loss",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "NLLLoss",
    "PRelu",
    "Pool2D",
    "SpectralNorm",
    "TreeConv",
]
