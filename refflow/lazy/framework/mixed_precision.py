"""Automatic mixed precision. A blob keeps its declared float32, while its data may be float16."""

from collections.abc import Sequence

from refflow.core.dtypes import DType, float16, float32
from refflow.core.value import Value
from refflow.ops.shape.shaping import as_dtype

ALWAYS_HALF = frozenset(
    """amp_white_identity conv2d fused_self_attention_query_mul_key_and_value matmul
    prelu""".split()
)
HALF_IF_AN_INPUT_IS = frozenset(
    """acc add add_n avg_pool1d avg_pool2d avg_pool3d bias_add cast_to_static_shape concat divide
    dropout expand_dims flatten fused_bias_add_dropout fused_bias_add_gelu fused_scale_tril
    fused_scale_tril_softmax_dropout gather gelu hierarchical_parallel_cast identity layer_norm
    max_pool1d max_pool2d max_pool3d multiply pack pad parallel_cast relu reshape same_padding
    sigmoid slice softmax sparse_softmax_cross_entropy_with_logits sqrt squeeze subtract
    tanh transpose tril unpack""".split()
)
HALF_WITH_FLOAT_PARAMETERS = frozenset(["batch_normalization"])


def cast_inputs(name: str, values: Sequence[Value], declared: Sequence[DType]) -> list[Value]:
    """The inputs of a step, in the precision that its function is to use."""
    if name in HALF_WITH_FLOAT_PARAMETERS:
        return [values[0], *map(as_dtype, values[1:], declared[1:])]
    has_half = any(x.dtype is not dtype for x, dtype in zip(values, declared, strict=True))
    if name in ALWAYS_HALF or (has_half and name in HALF_IF_AN_INPUT_IS):
        declared = [float16 if dtype is float32 else dtype for dtype in declared]
    return list(map(as_dtype, values, declared))
