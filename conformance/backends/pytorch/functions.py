"""Elementary and special functions, rounding, whole division and activations."""

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Tensor,
    nn,
    special,
    summing,
    torch,
    translates,
)
from conformance.backends.tables import within_dtype

for _name in """abs sign reciprocal expm1 log1p log2 log10 xlogy tan asin acos atan atan2 sinh cosh
    asinh acosh atanh erf erfc erfinv lgamma floor ceil round trunc fmod isnan
    isinf isfinite logical_xor bitwise_and bitwise_or bitwise_xor bitwise_not sigmoid""".split():
    OPS[_name] = getattr(torch, _name)
for _name in "selu mish gelu softsign hardswish".split():
    OPS[_name] = getattr(F, _name)
OPS.update(
    power=torch.pow,
    unchecked_power=torch.pow,
    mod=torch.remainder,
    unchecked_fmod=torch.fmod,
    trunc_divide=lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    clip=lambda x, low, high: torch.clamp(x, *within_dtype([low, high], OPS.dtype_of(x))),
    isclose=lambda a, b, **tolerances: torch.isclose(a, b, **tolerances),
    relu=torch.relu,
    softmax=lambda x, axis: torch.softmax(x, axis),
    log_softmax=lambda x, axis: torch.log_softmax(x, axis),
    leaky_relu=lambda x, slope: F.leaky_relu(x, slope),
    elu=lambda x, alpha: F.elu(x, alpha),
    celu=lambda x, alpha: nn.CELU(alpha)(x),
    log_sigmoid=F.logsigmoid,
    gelu_tanh=lambda x: F.gelu(x, approximate="tanh"),
    glu=lambda x, axis: F.glu(x, axis),
    hardtanh=lambda x, low, high: F.hardtanh(x, low, high),
    hardshrink=lambda x, limit: nn.Hardshrink(limit)(x),
    softshrink=lambda x, limit: nn.Softshrink(limit)(x),
    threshold=lambda x, limit, fill: nn.Threshold(limit, fill)(x),
)


@translates
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch refuses to differentiate it, where zero is the answer."""
    return torch.floor_divide(a.detach(), b.detach())


OPS["unchecked_floor_divide"] = floor_divide


@translates
def hardsigmoid(x: Tensor) -> Tensor:
    if x.dtype == torch.float64:
        raise NotImplementedError("its gradient rounds 1/6 to float32")
    return F.hardsigmoid(x)


@translates
@summing
def polygamma(x: Tensor, order: int) -> Tensor:
    """PyTorch's order 1 is right to nine digits only, so its zeta function gives that slope."""
    if order or x.dtype != torch.float64:
        return torch.polygamma(order, x)
    fixed = x.detach()
    return torch.digamma(fixed) + (x - fixed) * special.zeta(2, fixed)


@translates
def softplus(x: Tensor, beta: float, threshold: float | None) -> Tensor:
    # Past 40, softplus(x) is x even in float64.
    return F.softplus(x, beta, 40.0 if threshold is None else threshold)


@translates
def silu(x: Tensor, beta: float) -> Tensor:
    return F.silu(x) if beta == 1 else summing(lambda x: x * torch.sigmoid(beta * x))(x)


@translates
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    if x.ndim != 2 or tuple(slope.shape) != tuple(x.shape[1:]):
        raise NotImplementedError("it takes one slope per channel")
    return F.prelu(x, slope)
