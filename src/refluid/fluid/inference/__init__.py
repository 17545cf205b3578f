"""The predictor, which Fluid's users reach as `fluid.core.create_paddle_predictor`."""

from refluid.fluid.inference.config import AnalysisConfig, NativeConfig
from refluid.fluid.inference.predictor import (
    AnalysisPredictor,
    NativePaddlePredictor,
    PaddlePredictor,
    ZeroCopyTensor,
    create_paddle_predictor,
)
from refluid.fluid.inference.tensors import PaddleBuf, PaddleDType, PaddlePlace, PaddleTensor
