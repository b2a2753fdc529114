"""`flow.layers`: functions that declare their own variables, in a namespace of the layer's name."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from refflow.core.dtypes import DType
from refflow.core.errors import require
from refflow.core.sharding import B, Sbp
from refflow.core.value import Value
from refflow.lazy import math, nn, scope
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.session import Initializer
from refflow.lazy.framework.tracing import checked, traced
from refflow.lazy.framework.variables import assign, get_variable
from refflow.lazy.functions import arrays
from refflow.lazy.functions.initializers import constant_initializer, glorot_uniform_initializer
from refflow.lazy.functions.padding import Padding, Sizes, is_channels_last, per_axis, spatial
from refflow.lazy.nn.normalization import scale_and_offset
from refflow.ops._shapes import normal_axis
from refflow.ops.elementwise import activations
from refflow.ops.index import selection
from refflow.ops.nn import given_statistics, resizing
from refflow.ops.nn.moving_statistics import batch_norm_step

Start = Initializer | None
Penalty = Mapping[str, float] | None
Activation = Callable[..., Any] | None


def _parameter(
    layer: str,
    part: str,
    shape: Sequence[int],
    dtype: DType,
    initializer: Start,
    regularizer: Penalty = None,
    trainable: bool = False,
    own_name: str | None = None,
    distribute: Sbp | None = None,
) -> Blob:
    """Zeros by default. A variable with its `own_name` lies outside the layer's namespace."""
    with nullcontext() if own_name else scope.namespace(layer):
        first = initializer or constant_initializer(0)
        options = first, regularizer, trainable, part
        return get_variable(
            own_name or part, shape, dtype, *options, distribute=distribute, reuse=False
        )


def _activated(x: Blob, activation: Activation, layer: str) -> Any:
    with scope.namespace(layer):
        return activation(x, name="activation") if activation else x


def dense(
    inputs: Blob,
    units: int,
    activation: Activation = None,
    use_bias: bool = True,
    kernel_initializer: Start = None,
    bias_initializer: Start = None,
    kernel_regularizer: Penalty = None,
    bias_regularizer: Penalty = None,
    trainable: bool = True,
    name: str = "Dense",
    model_distribute: Sbp | None = B,
) -> Any:
    """The weight has a row for each unit. As in OneFlow, it starts at zero by default."""
    dtype, shared = checked(inputs).dtype, (trainable, None, model_distribute)
    shape = units, inputs.shape[-1]
    weight = _parameter(
        name, "weight", shape, dtype, kernel_initializer, kernel_regularizer, *shared
    )
    y = arrays.matmul(inputs, weight.with_distribute(model_distribute), transpose_b=True)
    if use_bias:
        bias = _parameter(
            name, "bias", (units,), dtype, bias_initializer, bias_regularizer, *shared
        )
        y = nn.bias_add(y, bias.with_distribute(model_distribute), "NWC")
    return _activated(y, activation, name)


def _convolution(count: int, convolve: Callable[..., Any]) -> Callable[..., Any]:
    def layer(
        inputs: Blob,
        filters: int,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        padding: Padding = "VALID",
        data_format: str = "NC" + "DHW"[-count:],
        dilation_rate: Sizes = None,
        groups: int = 1,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Start = None,
        bias_initializer: Start = None,
        kernel_regularizer: Penalty = None,
        bias_regularizer: Penalty = None,
        trainable: bool = True,
        name: str = f"Conv{count}d",
        weight_name: str | None = None,
        bias_name: str | None = None,
    ) -> Any:
        dtype, last = checked(inputs).dtype, is_channels_last(data_format)
        require(groups > 0, f"{name} needs a positive number of groups, not {groups}")
        kernel, channels = per_axis(kernel_size, count), inputs.shape[-1 if last else 1] // groups
        # OneFlow keeps a 3-D layer's filters with their channels first, whatever the data's layout.
        shape = (filters, *kernel, channels) if last and count < 3 else (filters, channels, *kernel)
        first = kernel_initializer or glorot_uniform_initializer(data_format if count < 3 else "NC")
        weight = _parameter(
            name, "weight", shape, dtype, first, kernel_regularizer, trainable, weight_name
        )
        weight = arrays.transpose(weight, (0, 2, 3, 4, 1)) if last and count == 3 else weight
        layout = {"data_format": data_format, "dilations": dilation_rate, "groups": groups}
        y = convolve(inputs, weight, strides, padding, **layout)
        if use_bias:
            options = bias_initializer, bias_regularizer, trainable, bias_name
            y = nn.bias_add(y, _parameter(name, "bias", (filters,), dtype, *options), data_format)
        return _activated(y, activation, name)

    layer.__name__ = layer.__qualname__ = f"conv{count}d"
    return layer


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3), (nn.conv1d, nn.conv2d, nn.conv3d))


def prelu(
    inputs: Blob,
    alpha_initializer: Start = None,
    alpha_regularizer: Penalty = None,
    shared_axes: Sequence[int] | None = None,
    trainable: bool = True,
    name: str = "PRelu",
    model_distribute: Sbp | None = B,
) -> Any:
    ndim, shared = len(checked(inputs).shape), shared_axes or ()
    require(all(0 < axis < ndim for axis in shared), f"prelu cannot share the axes {shared}")
    shape = [1 if axis in shared else inputs.shape[axis] for axis in range(1, ndim)]
    options = alpha_initializer, alpha_regularizer, trainable, None, model_distribute
    return traced(activations.prelu)(
        inputs, _parameter(name, "alpha", shape, inputs.dtype, *options)
    )


def layer_norm(
    inputs: Blob,
    center: bool = True,
    scale: bool = True,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    epsilon: float = 1e-5,
    name: str = "LayerNorm",
) -> Any:
    type = checked(inputs).shape[begin_params_axis:], inputs.dtype
    beta, gamma = (
        _parameter(name, part, *type, constant_initializer(first), None, trainable)
        if used
        else None
        for part, first, used in (("beta", 0, center), ("gamma", 1, scale))
    )
    return nn.layer_norm(inputs, gamma, beta, begin_norm_axis, begin_params_axis, epsilon)


def batch_normalization(
    inputs: Blob,
    axis: int = -1,
    momentum: float = 0.99,
    epsilon: float = 0.001,
    center: bool = True,
    scale: bool = True,
    beta_initializer: Start = None,
    gamma_initializer: Start = None,
    beta_regularizer: Penalty = None,
    gamma_regularizer: Penalty = None,
    moving_mean_initializer: Start = None,
    moving_variance_initializer: Start = None,
    trainable: bool = True,
    training: bool = True,
    name: str = "BatchNorm",
    gamma_name: str | None = None,
    beta_name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
) -> Any:
    """On GPUs each device uses its own statistics, and the moving variance is the unbiased one.

    On CPU devices OneFlow uses those of the whole batch, and the biased variance. So does this.
    """
    axis, ones = normal_axis(axis, len(checked(inputs).shape)), constant_initializer(1)

    def vector(part: str, *options: Any) -> Blob:
        return _parameter(name, part, [inputs.shape[axis]], inputs.dtype.accumulator, *options)

    beta = (
        vector("beta", beta_initializer, beta_regularizer, trainable, beta_name) if center else None
    )
    options = gamma_initializer or ones, gamma_regularizer, trainable, gamma_name
    gamma = vector("gamma", *options) if scale else None
    mean = vector("moving_mean", moving_mean_initializer, None, False, moving_mean_name)
    first = moving_variance_initializer or ones
    variance = vector("moving_variance", first, None, False, moving_variance_name)
    if not (training and trainable and current_job().desc.trains):
        return nn.batch_normalization(inputs, mean, variance, beta, gamma, epsilon, axis)
    is_on_cpu = scope.current_placement().device == "cpu"

    def batch_normalization(x: Value, affine: Sequence[Any], *moving: Value) -> list[Value]:
        attrs: dict[str, Any] = {"axis": axis, "epsilon": epsilon, "decay": momentum}
        attrs["whole_batch"] = is_on_cpu
        return batch_norm_step(x, scale_and_offset(*affine), (moving[0], moving[1]), **attrs)

    y, new_mean, new_variance = traced(batch_normalization)(inputs, (gamma, beta), mean, variance)
    assign(mean, new_mean)
    assign(variance, new_variance)
    return y


def batch_normalization_add_relu(
    inputs: Blob, addend: Blob | None = None, *args: Any, **options: Any
) -> Any:
    """After `addend`, it takes what `batch_normalization` does."""
    y = batch_normalization(inputs, *args, **options)
    return math.relu(y if addend is None else y + addend)


def batch_normalization_relu(inputs: Blob, *args: Any, **options: Any) -> Any:
    return batch_normalization_add_relu(inputs, None, *args, **options)


@traced
def layer_norm_grad(
    dy: Value,
    x: Value,
    mean: Value,
    inv_variance: Value,
    begin_norm_axis: int = 1,
    name: str = "LayerNormGrad",
) -> Value:
    """The gradient of x, from that of its normalised form and the statistics that gave it."""
    axes = tuple(range(normal_axis(begin_norm_axis, x.ndim), x.ndim))
    return given_statistics.input_gradient(dy, x, mean, inv_variance, axes)


@traced
def layer_norm_param_grad(
    dy: Value,
    norm: Value,
    gamma: Value,
    begin_params_axis: int = -1,
    name: str = "LayerNormParamGrad",
) -> tuple[Value, ...]:
    """The gradients of the normalised input, of beta and of gamma."""
    return given_statistics.affine_gradients(dy, norm, gamma)


@traced
def upsample_2d(
    x: Value,
    size: float | Sequence[float] = (2, 2),
    align_corners: bool = False,
    data_format: str = "NCHW",
    interpolation: str = "nearest",
    name: str = "Upsample2D",
) -> Value:
    """`size` holds factors."""
    require(interpolation in ("nearest", "bilinear"), "the interpolation is nearest or bilinear")
    require(interpolation != "nearest" or not align_corners, "align_corners needs bilinear")
    last, scales = (
        is_channels_last(data_format),
        size if isinstance(size, Sequence) else (size, size),
    )
    require(x.ndim == 4 and len(scales) == 2, "it takes a batch of images, and two factors")
    return resizing.resize(
        x,
        extents=tuple(int(n * s) for n, s in zip(spatial(x.shape, last), scales, strict=True)),
        mode=interpolation.removeprefix("bi"),
        align_corners=align_corners,
        scales=tuple(map(float, scales)),
        channels_last=last,
    )


def categorical_ordinal_encode(
    table: Blob,
    size: Blob,
    input_tensor: Blob,
    hash_precomputed: bool = True,
    name: str | None = None,
) -> Any:
    """Numbers the keys from 1 as they first appear. The two variables remember them."""
    require(hash_precomputed, "categorical_ordinal_encode takes only keys that are already hashed")
    codes, new_table, new_size = traced(selection.categorical_ordinal_encode)(
        input_tensor, table, size
    )
    assign(table, new_table)
    assign(size, new_size)
    return codes


def categorical_ordinal_encoder(
    input_tensor: Blob,
    capacity: int,
    hash_precomputed: bool = True,
    name: str = "CategoricalOrdinalEncoder",
) -> Any:
    table = _parameter(name, "Table", (capacity * 2,), checked(input_tensor).dtype, None)
    size = _parameter(name, "Size", (1,), input_tensor.dtype, None)
    return categorical_ordinal_encode(table, size, input_tensor, hash_precomputed)
