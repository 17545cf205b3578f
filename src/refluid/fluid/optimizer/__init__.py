"""Optimizers, under both of Fluid's spellings."""

from refluid.fluid.backward import append_backward
from refluid.fluid.clip import append_gradient_clip_ops, error_clip_callback
from refluid.fluid.optimizer.averages import ExponentialMovingAverage, ModelAverage
from refluid.fluid.optimizer.base import Optimizer
from refluid.fluid.optimizer.compressed import DGCMomentumOptimizer
from refluid.fluid.optimizer.methods import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamaxOptimizer,
    AdamOptimizer,
    DecayedAdagradOptimizer,
    DpsgdOptimizer,
    FtrlOptimizer,
    LambOptimizer,
    LarsMomentumOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
    SGDOptimizer,
)
from refluid.fluid.optimizer.wrappers import (
    LookaheadOptimizer,
    PipelineOptimizer,
    RecomputeOptimizer,
)
from refluid.fluid.regularizer import append_regularization_ops

Adadelta = AdadeltaOptimizer
Adagrad = AdagradOptimizer
Adam = AdamOptimizer
Adamax = AdamaxOptimizer
DecayedAdagrad = DecayedAdagradOptimizer
Dpsgd = DpsgdOptimizer
Ftrl = FtrlOptimizer
Lamb = LambOptimizer
LarsMomentum = LarsMomentumOptimizer
Momentum = MomentumOptimizer
RMSProp = RMSPropOptimizer
SGD = SGDOptimizer
