"""Reductions, scans, orders, products and losses."""

import math
from functools import partial
from typing import Any

import numpy as np

from conformance.backends.ort._graph import OPS, constant, ints, is_double, node, translates
from conformance.backends.ort.arrays import broadcast_to, reshape
from conformance.backends.tables import (
    BOOL_AS_INT,
    Ints,
    Tensor,
    causal_mask,
    offered,
    require,
)


def _reduction(op: str, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    return node(
        op,
        x,
        None if axes is None else ints(axes),
        keepdims=keepdims,
        noop_with_empty_axes=axes == [],
    )


def _position(op: str, x: Tensor, axis: int) -> Tensor:
    return node(op, x, axis=axis, keepdims=0)


for _op in "Sum Mean Max Min Prod".split():
    OPS[f"reduce_{_op.lower()}"] = partial(_reduction, f"Reduce{_op}")
OPS.update(
    logsumexp=partial(_reduction, "ReduceLogSumExp"),
    argmax=OPS.through(BOOL_AS_INT, partial(_position, "ArgMax")),
    argmin=OPS.through(BOOL_AS_INT, partial(_position, "ArgMin")),
    argsort=lambda x, **attrs: OPS["sort"](x, **attrs)[1],
    sort=lambda x, axis, descending: OPS["top_k"](x, x.shape[axis], axis, descending),
    cumsum=lambda x, axis: node("CumSum", x, ints(axis)),
    determinant=partial(node, "Det"),
    cumprod=lambda x, axis: node("CumProd", x, ints(axis)),
)


@translates
def einsum(*operands: Tensor, equation: str) -> Tensor:
    terms = zip(operands, equation.partition("->")[0].split(","), strict=True)
    spans = {x.ndim - len(term.strip()) for x, term in terms if "..." in term}
    offered(len(spans) < 2, "its ellipses all stand for as many axes")
    return node("Einsum", *operands, equation=equation)


@translates
def top_k(x: Tensor, k: int, axis: int, largest: bool) -> Any:
    offered(k, "it finds at least one element")
    return node("TopK", x, ints([k]), axis=axis, largest=largest, results=2)


@translates
def vector_norm(x: Tensor, order: float, axes: Ints | None, keepdims: bool) -> Tensor:
    if math.isinf(order):
        return _reduction("ReduceMax" if order > 0 else "ReduceMin", node("Abs", x), axes, keepdims)
    offered(order in (1, 2), "its norms are of orders 1 and 2")
    return _reduction(f"ReduceL{order:g}", x, axes, keepdims)


@translates
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    if x.ndim == 2:
        return node("Gemm", x, weight, bias, transB=1)
    y = node("MatMul", x, node("Transpose", weight))
    return y if bias is None else y + bias


@translates
def stft(x: Tensor, window: Tensor, hop: int, normalized: bool, onesided: bool) -> Tensor:
    signals = reshape(x, [math.prod(x.shape[:-1]), x.shape[-1], 1])
    spectra = OPS.moved(node("STFT", signals, ints(hop), window, onesided=onesided), 1, 2)
    spectra = reshape(spectra, [*x.shape[:-1], *spectra.shape[1:]])
    return spectra / math.sqrt(window.shape[0]) if normalized else spectra


@translates
def fft_c2c(x: Tensor, axes: Ints, inverse: bool, divisor: str) -> Tensor:
    """DFT takes one axis, behind a batch axis, and its inverse divides by the size."""
    require(x.shape[-1:] == (2,), "the last axis must hold pairs")
    places = [range(x.ndim - 1)[axis] for axis in axes]
    require(len(set(places)) == len(places), "an axis is repeated")
    offered(all(x.shape[place] for place in places), "it defines nothing for an empty axis")
    y = reshape(x, [1, *x.shape])
    for place in places:
        y = node("DFT", y, None, ints(place + 1), inverse=inverse)
    power = inverse - ["1", "sqrt(n)", "n"].index(divisor) / 2
    return reshape(y, list(x.shape)) * math.prod(x.shape[place] for place in places) ** power


@translates
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor = None,
    *,
    scale: float | None,
    **causality: Any,
) -> Tensor:
    offered(not is_double(query), "it takes the root of its scale in float32")
    options: dict[str, Any] = {} if scale is None else {"scale": float(scale)}
    is_seen = causal_mask(query.shape[2], key.shape[2], **causality)
    if mask is None and np.array_equal(is_seen, np.tri(*is_seen.shape)):
        return node("Attention", query, key, value, is_causal=1, **options)
    if mask is None and is_seen.all():
        return node("Attention", query, key, value, **options)
    seen = constant(is_seen, "bool")
    if mask is not None:
        hidden = constant(-math.inf, query.dtype)
        seen = mask & seen if mask.dtype == "bool" else node("Where", seen, mask, hidden)
    whole = broadcast_to(seen, [*query.shape[:3], key.shape[2]])
    return node("Attention", query, key, value, whole, **options)


def _class_loss(op: str, scores: Tensor, labels: Tensor, *weight: Tensor, **attrs: Any) -> Tensor:
    offered(scores.ndim > 1 and "int" in labels.dtype, "it takes a batch, with a label for each")
    offered(scores.dtype != "bfloat16", "the function that defines it takes no bfloat16")
    offered(not attrs.pop("label_smoothing", 0), "it smooths no labels")
    return node(op, scores, labels, *weight, **attrs)


OPS.update(
    nll_loss=partial(_class_loss, "NegativeLogLikelihoodLoss"),
    cross_entropy=partial(_class_loss, "SoftmaxCrossEntropyLoss"),
)
