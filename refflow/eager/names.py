"""The functions and types that stand directly under `flow`, with their other names."""

# ruff: noqa: F401, I001
# fmt: off
from refflow.core.dtypes import (
    DType as dtype, bfloat16, bool_ as bool, float16, float16 as half, float32, float32 as float,
    float64, float64 as double, int8, int16, int32, int32 as int, int64, int64 as long, uint8,
)
from refflow.eager.autograd import (
    enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled,
)
from refflow.eager.functions.conversion import cast, clone
from refflow.eager.functions.creation import (
    arange, as_tensor, empty, empty_like, eye, from_numpy, full, full_like, hann_window, linspace,
    logspace, new_empty, new_full, new_ones, new_zeros, ones, ones_like, tensor, zeros, zeros_like,
)
from refflow.eager.tensors.devices import device
from refflow.eager.functions.dlpack import from_dlpack, to_dlpack
from refflow.eager.tensors.element_types import (
    convert_oneflow_dtype_to_numpy_dtype, finfo, iinfo, set_default_tensor_type,
)
from refflow.eager.functions.filling import zero_
from refflow.eager.functions.generators import (
    Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state,
)
from refflow.eager.functions.global_tensors import (
    global_to_global, local_pieces, local_to_global, to_global, to_local,
)
from refflow.eager.functions.indexing import slice_ as slice, slice_update
from refflow.eager.functions.inspection import is_floating_point, is_nonzero, is_tensor, numel
from refflow.eager.functions.joining import (
    cat, cat as concat, column_stack, diag, dstack, flip, hstack, repeat, repeat_interleave, roll,
    stack, tile, tril, triu, vstack, vstack as row_stack,
)
from refflow.eager.linalg import elementwise_norm as norm
from refflow.eager.functions.operators import (
    add, addcdiv, addcmul, allclose, atan2, div, div_, eq, equal, floor_divide, fmod, ge,
    ge as greater_equal, gt, gt as greater, isclose, le, le as less_equal, logical_and, logical_or,
    logical_xor, lt, lt as less, maximum, minimum, mul, ne, ne as not_equal, pow, sub,
)
from refflow.eager.functions.ordering import (
    argmax, argmin, argsort, in_top_k, max, median, min, quantile, searchsorted, sort, topk,
)
from refflow.eager.tensors.placements import placement
from refflow.eager.functions.pointwise import (
    abs, acos, acos as arccos, acosh, acosh as arccosh, asin, asin as arcsin, asinh,
    asinh as arcsinh, atan, atan as arctan, atanh, atanh as arctanh, ceil, clamp, clamp as clip,
    clamp_, clamp_ as clip_, clamp_max, clamp_max_, clamp_min, clamp_min_, cos, cosh, erf, erfc,
    erfinv, erfinv_, exp, expm1, floor, floor_, isfinite, isinf, isnan, lgamma, log, log10, log1p,
    log2, logical_not, neg, neg as negative, reciprocal, relu, relu_, round, rsqrt, sigmoid, sign,
    sin, sin_, sinh, sqrt, square, tan, tanh, trunc,
)
from refflow.eager.tensors.printing import set_printoptions
from refflow.eager.functions.products import (
    addmm, baddbmm, bmm, cross, dot, einsum, inverse, matmul, mm, mv, roc_auc_score, tensordot,
)
from refflow.eager.tensors.promotion import get_default_dtype, set_default_dtype
from refflow.eager.functions.reductions import (
    all, amax, amin, any, cumprod, cumsum, logaddexp, logsumexp, mean, nansum, prod, std, sum, var,
)
from refflow.eager.functions.random import (
    bernoulli, multinomial, normal, rand, rand_like, randint, randint_like, randn, randn_like,
    randperm,
)
from refflow.eager.functions.selecting import (
    argwhere, batch_gather, bincount, gather, gather_nd, index_add, index_add_, index_select,
    masked_fill, masked_fill_, masked_select, nms, nonzero, scatter, scatter_add, scatter_nd,
    tensor_scatter_nd_update, unique, where,
)
from refflow.eager.tensors.sizes import Size
from refflow.eager.tensors import Tensor
from refflow.eager.threads import set_num_threads
from refflow.eager.functions.viewing import (
    as_strided, atleast_1d, atleast_2d, atleast_3d, broadcast_like, broadcast_shapes,
    broadcast_tensors, chunk, contiguous, diagonal, expand, expand as broadcast_to, flatten, hsplit,
    meshgrid, movedim, narrow, permute, reshape, select, split, squeeze, t, tensor_split, transpose,
    transpose as swapaxes, transpose as swapdims, unbind, unsqueeze, view, vsplit,
)
