"""For the op sweep: calls of any size where an op declares none, and each op as an ONNX node."""

import math

import numpy as np

from refflow.core.cases import Case, distinct, given, indices, mask, signed, uniform
from refflow.core.dtypes import bool_, float32, int64

_KEY = given(20, int64)


def _rows(n, width=100, **limits):
    return uniform(n // width, width, **limits)


def _ctc(n):
    """The batch grows, since the work is quadratic in the length."""
    steps, batch = 50, n // 1000
    lengths = (given([length] * batch, int64) for length in (steps, 10))
    return uniform(steps, batch, 20, high=0), indices(batch, 10, low=1, below=20), *lengths


def _boxes(count):
    corners = np.random.default_rng(0).uniform(0, 100, (count, 2))
    return given(np.hstack([corners, corners + 10])), distinct(count)


def _quantized(n):
    return Case("", _rows(n), given([0.02]), given([0]))


GROWING = {
    "argwhere": lambda n: Case("", mask(n // 100, 100)),
    "as_strided": lambda n: Case("", uniform(n), shape=(n // 100, 100), strides=(50, 1)),
    "categorical_ordinal_encode": lambda n: Case(
        "", indices(n, below=n // 4), given(np.zeros(n)), given([0])
    ),
    "checked_index": lambda n: Case("", indices(n, below=9), size=9),
    "ctc_greedy_decoder": lambda n: Case("", *_ctc(n)[::2]).values_only(),
    "ctc_loss": lambda n: Case("", *_ctc(n)),
    "fake_quantize": _quantized,
    "in_top_k": lambda n: Case("", _rows(n), indices(n // 100, below=100), k=5),
    "inverse": lambda n: Case("", uniform(n // 256, 16, 16)),
    "isclose": lambda n: Case("", _rows(n), _rows(n)),
    "lazy_adam_update": lambda n: Case("", *[_rows(n, low=0)] * 4, 0.1, 0.5, 0.25).values_only(),
    "margin_ranking_loss": lambda n: Case("", uniform(n), uniform(n), signed(n)),
    "max_pool_gradient": lambda n: Case(
        "", uniform(n // 256, 1, 8, 8), indices(n // 256, 1, 8, 8, below=256), extents=(16, 16)
    ),
    "min_max_observer": lambda n: Case("", _rows(n)).values_only(),
    "moving_min_max_observer": lambda n: Case(
        "", _rows(n), given([2]), given([-2]), given(True, bool_)
    ).values_only(),
    "multinomial": lambda n: Case("", _rows(n, low=0.1), _KEY, count=5).values_only(),
    "nms": lambda n: Case("", *_boxes(math.isqrt(n)), threshold=0.5),
    "normalization_add_relu": lambda n: Case(
        "", *[uniform(n // 1024, 16, 8, 8)] * 2, uniform(16), uniform(16)
    ),
    "quantize": _quantized,
    "reduce_all": lambda n: Case("", mask(n // 100, 100), axes=(1,)),
    "reduce_any": lambda n: Case("", mask(n // 100, 100), axes=(1,)),
    "roc_auc_score": lambda n: Case("", mask(n).of(float32), uniform(n)).values_only(),
    "searchsorted": lambda n: Case("", given(np.linspace(-2, 2, n // 100)), uniform(n)),
    "shortened_rows": lambda n: Case(
        "", _rows(n), indices(n // 400, below=n // 100), limit=2.0
    ).values_only(),
    "softmax_cross_entropy": lambda n: Case("", _rows(n), _rows(n, low=0, high=0.02)),
    "triplet_margin_loss": lambda n: Case("", *[_rows(n)] * 3),
    "unique": lambda n: Case("", indices(n, below=n // 4)).values_only(),
}
"""Each is given the number of elements."""


def _window(kernel, strides, pads, **_):
    return {"kernel_shape": kernel, "strides": strides, "pads": np.transpose(pads).ravel().tolist()}


def _convolution(strides, pads, dilations, groups, **_):
    return _window(None, strides, pads) | {"dilations": dilations, "group": groups}


def _same(*names):
    return lambda **attrs: {name: attrs[name] for name in names}


def _inputs(*names, dtype=np.int64):
    """Attributes here that are inputs there."""
    return lambda **attrs: {"inputs": [np.array(attrs[name], dtype) for name in names]}


def _with(**fixed):
    return lambda **_: fixed


_PLAIN = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Equal Erf Exp Floor
    Gelu Greater Identity Less Log MatMul Mish PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Tan Tanh Where IsNaN IsInf HardSwish"""
_RENAMED = """subtract=Sub multiply=Mul divide=Div negative=Neg maximum=Max minimum=Min power=Pow
    add_n=Sum greater_equal=GreaterOrEqual less_equal=LessOrEqual logical_and=And logical_or=Or
    logical_xor=Xor logical_not=Not bitwise_and=BitwiseAnd bitwise_or=BitwiseOr silu=Swish
    bitwise_xor=BitwiseXor bitwise_not=BitwiseNot leaky_relu=LeakyRelu gather_nd=GatherND
    layer_norm=LayerNormalization rms_norm=RMSNormalization instance_norm=InstanceNormalization
    nll_loss=NegativeLogLikelihoodLoss cross_entropy=SoftmaxCrossEntropyLoss"""

ONNX = {
    **{name.lower(): (name, _with()) for name in _PLAIN.split()},
    **{a: (b, _with()) for a, b in (pair.split("=") for pair in _RENAMED.split())},
    **{
        f"reduce_{name}": (f"Reduce{name.title()}", _with(keepdims=0))
        for name in "sum mean max min prod".split()
    },
    **{f"conv{rank}d": ("Conv", _convolution) for rank in (1, 2, 3)},
    "argmax": ("ArgMax", lambda axis: {"axis": axis, "keepdims": 0}),
    "argmin": ("ArgMin", lambda axis: {"axis": axis, "keepdims": 0}),
    "avg_pool": ("AveragePool", _window),
    "clip": ("Clip", _inputs("low", "high", dtype=np.float32)),
    "concat": ("Concat", _same("axis")),
    "cumsum": ("CumSum", _inputs("axis")),
    "einsum": ("Einsum", _same("equation")),
    "fmod": ("Mod", _with(fmod=1)),
    "gather": ("Gather", _same("axis")),
    "gather_along": ("GatherElements", _same("axis")),
    "gelu_tanh": ("Gelu", _with(approximate="tanh")),
    "group_norm": ("GroupNormalization", lambda groups, **_: {"num_groups": groups}),
    "hardsigmoid": ("HardSigmoid", _with(alpha=1 / 6)),
    "linear": ("Gemm", _with(transB=1)),
    "log_softmax": ("LogSoftmax", _same("axis")),
    "logsumexp": ("ReduceLogSumExp", _with(keepdims=0)),
    "max_pool": ("MaxPool", _window),
    "reshape": ("Reshape", _inputs("shape")),
    "scatter_along": ("ScatterElements", _same("axis")),
    "softmax": ("Softmax", _same("axis")),
    "softshrink": ("Shrink", _with(lambd=0.5, bias=0.5)),
    "transpose": ("Transpose", _same("perm")),
    "tril": ("Trilu", _with(upper=0)),
    "triu": ("Trilu", _with()),
    "vector_norm": ("ReduceL2", _with(keepdims=0)),
}
"""The node's name, and its attributes from those of the op."""
