"""How much each op is used, which sets its share of the `full` tier."""

from typing import Any

from conformance.cases.large.models import layers_of
from refflow.core.op import Op

RARE, COMMON, BUSY = range(3)

_BUSY = """
    conv2d matmul linear max_pool avg_pool softmax log_softmax layer_norm rms_norm
    batch_norm_training cross_entropy reduce_sum reduce_mean gather transpose attention
""".split()
_COMMON = """
    conv1d conv3d conv_transpose adaptive_max_pool resize pad
    group_norm instance_norm sync_batch_norm einsum dot logsumexp variance std moments vector_norm
    normalize global_norm clip_by_global_norm reduce_max reduce_min reduce_prod reduce_any
    reduce_all argmin max_with_index argsort median cumprod gather_along gather_nd scatter_along
    scatter_nd index_add segment_sum one_hot bincount masked_fill masked_select flat_nonzero
    searchsorted unique slice slice_update stack tile flip roll triu add_n arange nll_loss mse_loss
    l1_loss smooth_l1_loss kl_divergence binary_cross_entropy softmax_cross_entropy dropout
    random_uniform random_normal random_integers subtract divide power maximum minimum where clip
    cast exp log tanh sigmoid sqrt rsqrt sin cos softplus sgd_update rmsprop_update lamb_update
    rotary_embedding floor_divide mod fmod true_divide equal greater bernoulli count_not_finite
    log1p expm1 erf leaky_relu elu mish prelu round floor bias_add embed reshape broadcast_to
    unscale_gradients distributed_sparse_softmax_cross_entropy max_pool_gradient
""".split()


def fame_of(op: Op[Any]) -> int:
    """The more an op is used, the more kernels a library has for it, each to be reached."""
    if op.name in _BUSY:
        return BUSY
    return COMMON if op.name in _COMMON or layers_of(op) else RARE
