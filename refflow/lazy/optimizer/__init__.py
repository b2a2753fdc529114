"""`flow.optimizer`."""

from refflow.lazy.optimizer import grad_clipping, loss_scale, warmup
from refflow.lazy.optimizer.optimizers import (
    LAMB,
    LARS,
    SGD,
    SGDW,
    Adam,
    AdamW,
    CombinedOptimizer,
    LazyAdam,
    Optimizer,
    RMSProp,
)
from refflow.lazy.optimizer.schedulers import (
    CosineScheduler,
    CustomScheduler,
    ExponentialScheduler,
    InverseTimeScheduler,
    LinearCosineScheduler,
    NaturalExpScheduler,
    PiecewiseConstantScheduler,
    PiecewiseScalingScheduler,
    PolynomialScheduler,
)

PolynomialSchduler = PolynomialScheduler
