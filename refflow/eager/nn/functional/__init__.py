"""`flow.nn.functional`."""

from refflow.eager.nn.functional.activations import gelu, quick_gelu, silu, selu, mish, softsign, softplus, logsigmoid, leaky_relu, prelu, elu, celu, hardtanh, relu6, hardsigmoid, hardswish, hardshrink, softshrink, threshold, glu, softmax, log_softmax, gumbel_softmax
from refflow.eager.nn.functional.basics import linear, embedding, one_hot, dropout, dropout1d, dropout2d, dropout3d, pad, normalize, cosine_similarity, pairwise_distance
from refflow.eager.nn.functional.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, deform_conv2d, unfold, fold, pixel_shuffle
from refflow.eager.nn.functional.losses import l1_loss, mse_loss, smooth_l1_loss, kl_div, binary_cross_entropy, binary_cross_entropy_with_logits, margin_ranking_loss, triplet_margin_loss, nll_loss, cross_entropy, sparse_softmax_cross_entropy, combined_margin_loss, ctc_loss, ctc_greedy_decoder
from refflow.eager.nn.functional.normalization import layer_norm, rms_norm, group_norm, batch_norm
from refflow.eager.nn.functional.pooling import max_pool1d, max_pool2d, max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, max_unpool1d, max_unpool2d, max_unpool3d, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d
from refflow.eager.nn.functional.resampling import interpolate, affine_grid, grid_sample
from refflow.eager.nn.functional.resampling import interpolate as upsample
from refflow.eager.pointwise import relu, sigmoid, tanh
