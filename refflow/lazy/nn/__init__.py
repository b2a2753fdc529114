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
from refflow.lazy.nn.activations import (
    bias_add,
    dropout,
    elu,
    fused_bias_add_dropout,
    fused_bias_add_gelu,
    fused_self_attention_query_mul_key_and_value,
    hardtanh,
    leaky_relu,
    logsoftmax,
    random_mask_like,
    relu6,
    softmax,
    softmax_grad,
    swish,
)
from refflow.lazy.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MSELoss,
    TripletMarginLoss,
    arc_loss,
    combined_margin_loss,
    ctc_greedy_decoder,
    ctc_loss,
    distributed_partial_fc_sample,
    distributed_sparse_softmax_cross_entropy_with_logits,
    sigmoid_cross_entropy_with_logits,
    smooth_l1_loss,
    softmax_cross_entropy_with_logits,
    sparse_cross_entropy,
    sparse_softmax_cross_entropy_with_logits,
)
from refflow.lazy.nn.normalization import (
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    batch_normalization,
    layer_norm,
    moments,
)
from refflow.lazy.nn.windows import (
    PixelShuffle,
    PixelShufflev2,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    compat_conv2d,
    conv1d,
    conv2d,
    conv2d_transpose,
    conv3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    torch_conv2d_transpose,
)

__getattr__ = partial(from_eager, "nn")
