"""`flow.nn`."""

from functools import partial

from refflow.lazy.eager_names import from_eager
from refflow.lazy.math import (
    fused_scale_tril,
    fused_scale_tril_softmax_dropout,
    hardsigmoid,
    hardswish,
    mish,
    relu,
    tril,
)
from refflow.lazy.nn.activations import *
from refflow.lazy.nn.losses import *
from refflow.lazy.nn.normalization import *
from refflow.lazy.nn.windows import *

__getattr__ = partial(from_eager, "nn")
