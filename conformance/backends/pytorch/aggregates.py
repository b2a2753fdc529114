"""Orders, norms, moments and sums of products."""

from functools import partial
from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Ints,
    Tensor,
    linalg,
    summing,
    torch,
    translates,
)


def _ordered(x: Tensor) -> Tensor:
    return x.to(torch.uint8) if x.dtype == torch.bool else x


def _dims(x: Tensor, axes: Ints | None) -> Ints:
    return list(range(x.ndim)) if axes is None else axes


def _with_index(function: Any, x: Tensor, axis: int, keepdims: bool) -> tuple[Tensor, Tensor]:
    values, index = function(x, axis, keepdims)
    return values, index


@summing
def _spread(x: Tensor, axes: Ints | None, keepdims: bool, correction: int, function: Any) -> Tensor:
    option = {"unbiased": bool(correction)} if correction in (0, 1) else {"correction": correction}
    return function(x, _dims(x, axes), keepdim=keepdims, **option)


def _linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    """PyTorch documents a bias of one axis."""
    is_vector = bias is None or bias.ndim <= 1
    return F.linear(x, weight, bias) if is_vector else F.linear(x, weight) + bias


OPS.update(
    argmax=lambda x, axis: torch.argmax(_ordered(x), axis),
    argmin=lambda x, axis: torch.argmin(_ordered(x), axis),
    argsort=lambda x, axis, descending: torch.argsort(x, dim=axis, descending=descending).long(),
    max_with_index=partial(_with_index, torch.max),
    min_with_index=partial(_with_index, torch.min),
    median=partial(_with_index, torch.median),
    searchsorted=lambda sequence, values, right: torch.searchsorted(sequence, values, right=right),
    variance=partial(_spread, function=torch.var),
    std=partial(_spread, function=torch.std),
    logsumexp=summing(lambda x, axes, keepdims: torch.logsumexp(x, _dims(x, axes), keepdims)),
    vector_norm=summing(
        lambda x, order, axes, keepdims: linalg.vector_norm(x, order, axes, keepdims)
    ),
    matrix_norm=summing(
        lambda x, order, axes, keepdims: linalg.matrix_norm(x, order, axes, keepdims)
    ),
    cosine_similarity=summing(lambda a, b, axis, epsilon: F.cosine_similarity(a, b, axis, epsilon)),
    linear=_linear,
    dot=torch.dot,
    cross=summing(lambda a, b, axis: linalg.cross(a, b, dim=axis)),
    einsum=summing(
        lambda *operands, equation: torch.einsum(equation, *operands).to(operands[0].dtype)
    ),
    tensordot=lambda a, b, axes_a, axes_b: torch.tensordot(a, b, [axes_a, axes_b]),
    inverse=linalg.inv,
)


@translates
def sort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    values, index = torch.sort(x, dim=axis, descending=descending)
    return values, index.long()


@translates
def top_k(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    values, index = torch.topk(x, k, dim=axis, largest=largest)
    return values, index.long()


@translates
@summing
def normalize(x: Tensor, order: float, axes: Ints, epsilon: float) -> Tensor:
    if axes is None or len(axes) != 1:
        raise NotImplementedError("it takes one axis")
    return F.normalize(x, order, axes[0], epsilon)


@translates
@summing
def pairwise_distance(a: Tensor, b: Tensor, order: float, epsilon: float, keepdims: bool) -> Tensor:
    return F.pairwise_distance(a, b, order, epsilon, keepdims)


@translates
@summing
def stft(x: Tensor, window: Tensor, hop: int, **options: bool) -> Tensor:
    settings = {"window": window, "center": False, "return_complex": True, **options}
    frames = torch.stft(x.reshape(-1, x.shape[-1]), len(window), hop, **settings)
    return torch.view_as_real(frames.reshape(*x.shape[:-1], *frames.shape[1:]))


@translates
@summing
def quantile(x: Tensor, levels: list[float], axis: int, interpolation: str) -> Tensor:
    if interpolation == "nearest" and any((x.shape[axis] - 1) * q % 2 == 1.5 for q in levels):
        raise NotImplementedError("halfway between two elements it takes the even place")
    return torch.quantile(x, torch.tensor(levels, dtype=x.dtype), axis, interpolation=interpolation)
