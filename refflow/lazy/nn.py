"""`flow.nn`."""

from collections.abc import Sequence

from refflow.core.errors import OpError
from refflow.lazy.blob import Blob, call, operand
from refflow.lazy.math import relu as relu
from refflow.ops import convolution, losses, normalization, shaping
from refflow.ops import softmax as softmaxes


def _is_channels_last(data_format: str) -> bool:
    if not data_format.startswith("N") or "C" not in (data_format[1:2], data_format[-1]):
        raise OpError(f"data_format is 'NC...' or 'N...C', not {data_format!r}")
    return not data_format.startswith("NC")


def bias_add(
    value: Blob, bias: Blob, data_format: str | None = None, name: str | None = None
) -> Blob:
    axis = -1 if data_format and _is_channels_last(data_format) else 1
    return call(normalization.bias_add, value, bias, axis=axis)


def softmax(logits: Blob, axis: int | None = None, name: str | None = None) -> Blob:
    return call(softmaxes.softmax, logits, axis=-1 if axis is None else axis)


def logsoftmax(logits: Blob, axis: int | None = None, name: str | None = None) -> Blob:
    return call(softmaxes.log_softmax, logits, axis=-1 if axis is None else axis)


def layer_norm(
    inputs: Blob,
    gamma: Blob | None = None,
    beta: Blob | None = None,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Blob:
    if gamma is None and beta is not None:
        gamma = Blob(shaping.full_like(operand(beta), 1))
    return call(
        normalization.layer_norm, inputs, gamma, beta, begin_axis=begin_norm_axis, epsilon=epsilon
    )


def conv2d(
    input: Blob,
    filters: Blob,
    strides: int | Sequence[int],
    padding: str | Sequence[Sequence[int]],
    bias: Blob | None = None,
    data_format: str = "NCHW",
    dilations: int | Sequence[int] | None = None,
    groups: int = 1,
    name: str | None = None,
) -> Blob:
    channels_last = _is_channels_last(data_format.upper())
    space = slice(1, -1) if channels_last else slice(2, None)
    steps, rates = ((n, n) if isinstance(n, int) else tuple(n) for n in (strides, dilations or 1))
    if not isinstance(padding, str):
        pads = tuple((before, after) for before, after in padding[space])
    elif padding.upper() == "VALID":
        pads = ((0, 0), (0, 0))
    elif padding.upper() in ("SAME", "SAME_LOWER", "SAME_UPPER"):
        extents, kernel = input.shape[space], filters.shape[space]
        is_lower = padding.upper() != "SAME_UPPER"
        pads = convolution.same_pads(extents, kernel, steps, rates, extra_before=is_lower)
    else:
        raise OpError(f"padding is VALID, SAME, SAME_LOWER, SAME_UPPER or a list, not {padding!r}")
    attrs = {"strides": steps, "pads": pads, "dilations": rates, "groups": groups}
    y = call(convolution.conv2d, input, filters, channels_last=channels_last, **attrs)
    return y if bias is None else bias_add(y, bias, data_format.upper())


def sparse_softmax_cross_entropy_with_logits(
    labels: Blob, logits: Blob, name: str | None = None
) -> Blob:
    if labels.shape == (*logits.shape[:-1], 1):
        labels = call(shaping.reshape, labels, shape=logits.shape[:-1])
    return call(losses.sparse_softmax_cross_entropy, logits, labels)
