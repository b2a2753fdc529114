"""OneFlow 0.9's eager API."""

from refflow.core.dtypes import DType as dtype
from refflow.core.dtypes import bfloat16, float16, float32, float64, int8, int32, int64, uint8
from refflow.core.dtypes import bool_ as bool
from refflow.core.dtypes import float32 as float
from refflow.core.dtypes import float64 as double
from refflow.core.dtypes import int64 as long
from refflow.eager import autograd, comm, env, nn, optim, sbp
from refflow.eager.autograd import no_grad
from refflow.eager.creation import manual_seed, ones, rand, randn, tensor, zeros, zeros_like
from refflow.eager.functions import (
    add,
    div,
    exp,
    log,
    matmul,
    mean,
    mul,
    neg,
    permute,
    relu,
    reshape,
    sub,
    sum,
    tanh,
)
from refflow.eager.global_tensors import local_pieces, to_global, to_local
from refflow.eager.placements import placement
from refflow.eager.tensors import Tensor
