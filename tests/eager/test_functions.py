"""Each function's values, dtypes and gradients are PyTorch's, on one device and on three."""

import numpy as np
import pytest
from support.twins import assert_as_in_pytorch, split_over_three

import refflow.eager as flow

pytestmark = pytest.mark.filterwarnings("ignore:.*(window was not provided|return_complex=False)")

UNARY = """abs acos asin asinh atan atanh ceil cos cosh erf erfc erfinv exp expm1 floor lgamma log
log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc
isnan isinf isfinite logical_not"""
BINARY = """add sub mul div pow fmod maximum minimum atan2 logaddexp eq ne gt ge lt le logical_and
logical_or logical_xor isclose"""
REDUCTIONS = "sum nansum prod mean amax amin logsumexp all any var std"

ARITHMETIC = """
(a + 1).acosh()
2 - a, 2 / a, 2**a, a**2, -a, abs(a), a % 0.25, (a * 9).detach() // 2
a.add(b, alpha=3), a.sub(2, alpha=0.5), a.addcmul(b, v, value=2), a.addcdiv(b, v, value=2)
a.clamp(0.4, 0.6), a.clamp(min=0.5), a.clamp_max(0.5), a.clamp(b), flow.clip(a, None, 0.5)
i + i.int(), i * 0.5, i / i.clamp(min=1), i.float() + s.detach(), i.int() + i.sum()
mask + 1, mask * mask
i.exp(), i.floor(), i**2, i.abs(), i.sum(), mask.sum(), i.int().cumsum(0), i.clamp(0.5, 2.5)
mask + mask, mask & ~mask, mask | (a > 0.5), mask ^ mask, i.byte() < 200, i > 1.5
a.float() + b, a.half().float(), a.to(flow.int32), (a * 9).long(), a.bool(), a.type_as(i)
flow.equal(a, a), flow.equal(a, b), flow.allclose(a, a + 1e-9), len(a), float(s), a.numel()
"""
PRODUCTS = """
a @ b.T, a @ v, v @ a.T, v @ v, c @ m, m[0] @ c.transpose(1, 2), c @ m[0]
a.mm(b.t()), a.mv(v), v.dot(v), c.bmm(c.transpose(1, 2))
flow.addmm(m, a, b.T, beta=2, alpha=3), flow.addmm(m * nan, a, b.T, beta=0).detach()
flow.baddbmm(s, c, c.transpose(1, 2), beta=2, alpha=0.5)
flow.einsum("ij,kj->ik", a, b), flow.einsum("ii", m), flow.einsum("...j,jk", [c, m])
flow.tensordot(c, a, 1), flow.tensordot(a, b, ([1, 0], [1, 0]))
flow.cross(c, c * c, dim=1), flow.linalg.cross(a[:, :3], b[:, 3:]), flow.linalg.inv(m)
flow.stft(a, 4, return_complex=False), flow.stft(a[0], 5, 2, 3, v[:3], return_complex=False)
flow.stft(a, 6, 2, None, v, True, "constant", True, False, False)
a.norm(), a.norm(1), c.norm(3, (0, 2), True), flow.linalg.norm(a, 1), flow.linalg.norm(c, dim=1)
flow.linalg.vector_norm(a, inf, 0), flow.linalg.matrix_norm(c), flow.linalg.diagonal(c)
"""
ORDERING = """
a.max(), a.min(), *a.max(1), *a.min(0, keepdim=True), a.max(b), *s.max(0)
a.argmax(), a.argmin(1), c.argmax(1, keepdim=True), a.argmax(keepdim=True), s.argmax()
a.sort()[0], a.sort(0, True)[1].long(), a.argsort(0).long(), *a.topk(2), *a.topk(3, 0, False)
a.median(), *a.median(1), *c.median(0, True), (a * 3).round().median()
flow.quantile(a, 0.3), flow.quantile(c, 0.5, 1, True), flow.quantile(s, 0.5, keepdim=True)
flow.quantile(a, k.double() / 4, -1), flow.quantile(c, k.double() / 4, keepdim=True)
[flow.quantile(a, 0.35, 1, interpolation=x) for x in ("lower", "higher", "nearest", "midpoint")]
flow.searchsorted(v.sort()[0], a), flow.searchsorted(v.sort()[0], 0.5, right=True)
a.cumsum(0), a.cumprod(1), s.cumsum(0), s.sum(0), e.sum(0), e.prod(), e.sum(1, keepdim=True)
"""
ARRANGING = """
a.reshape(3, -1), a.view(24), c.flatten(1), s.flatten(), a.T.reshape(-1), e.reshape(3, 0, 5)
c[None].squeeze(), a.unsqueeze(-1), a[:1].squeeze(0), a.squeeze(1), s.unsqueeze(0)
c.permute(2, 0, 1), c.transpose(0, -1), c.movedim((0, 1), (2, 0)), v.t(), s.transpose(0, 0)
v.expand(2, -1), a[:, :1].expand_as(b), *flow.broadcast_tensors(v, a), s.broadcast_to((2, 2))
a.narrow(1, -4, 3), c.select(-1, 2), *a.unbind(1), *a.split(4, 1), *a.split([1, 0, 3])
*a.chunk(4, 1), *e.chunk(2), *flow.tensor_split(a, 4, 1), *flow.tensor_split(a, [3, 1, 9])
*flow.hsplit(a, 3), *flow.vsplit(a, [1]), *flow.atleast_3d(s, v, a), flow.atleast_2d(v)
a.diagonal(), c.diagonal(-1, 2, 1), a.diagonal(9), v.diag(1), a.diag(-1), a.tril(), c.triu(1)
a.unfold(1, 3, 2), c.unfold(0, 1, 1), a.as_strided((3, 2), (5, 2), 1), a[1].as_strided((2,), (3,))
*flow.meshgrid(v, a[:, 0], indexing="ij"), *flow.meshgrid(v, s, a[:, 0], indexing="xy")
flow.cat([a, b, i], 1), flow.stack([a, b], -1), flow.stack([s, s]), flow.cat([e, c[0].T])
flow.hstack([v, s]), flow.vstack([v, a]), flow.dstack([a, b]), flow.column_stack([a[:, 0], b])
a.repeat(2, 1, 2), a.tile(2), a.repeat_interleave(2), a[:3].repeat_interleave(k, 0), s.repeat(2)
a.flip(0, 1), a.roll(2), a.roll((1, -2), (0, 1)), s.flip(0), a.flip(())
"""
SELECTING = """
a.gather(0, i), a.gather(1, i[:2, :3]), s.gather(0, k[1]), a.index_select(1, k)
a.index_add(0, k, b[:3], alpha=2), a.scatter_add(0, i, b), a.scatter(1, k[None], 7.0)
a.scatter(1, k[None].expand(4, 3), b[:, :3]), a.masked_fill(mask, -1), a.masked_fill(mask[0], s)
flow.where(mask, a, v), flow.where(mask, a, 0), flow.where(mask, 1, 2), *flow.where(mask)
a.masked_select(mask), mask.nonzero(), *i.nonzero(as_tuple=True), i.argwhere().long()
i.unique(), *[x.long() for x in i.unique(return_inverse=True, return_counts=True)]
k.bincount(), k.bincount(v[:3].detach(), 6)
"""
INDEXING = """
a[1], a[-1, 2], a[1:3, ::2], a[..., None, 1], a[None, :, None], a[5:], a[:], s[None], s[...]
a[k], a[:, k], a[k, k], a[k[:, None], k], a[-k], a[[0, -1]], a[np.array([[1], [2]])], a[[]]
c[1, :, k], c[k % 2, :, k], c[:, k % 3, k], c[..., k, None], c[k % 2, None, 1, k], a[k[0]]
a[mask], a[mask[:, 0]], a[:, mask[0]], c[:, mask[:3, :4]], a[mask[:, 0], 1:], a[True], a[False]
h = a * 2; h[1] = v; h[:, ::2] = 3; h[2, 3] = s; h[None, 0] = b[None, None, 0]; h
h = a * 2; h[k] = b[:3]; h[:, k] *= 2; h[k, k] = v[:3]; h[[]] = 1; h
h = c * 2; h[k % 2, :, k] = a[:3, :3]; h[1, k % 3 > 0] = s; h
h = a * 2; h[mask] = 0; h[~mask] += b[~mask]; h[mask[:, 0]] = s; h
h = i.clone(); h[0] = 2.7; h[1] = a[0].detach() * 9; h
"""
WRITING = """
h = a * 2; h[:1].mul_(5); h.T[2].add_(b[:, 0]); h.view(-1)[::5].sin_(); h
h = a * 2; row = h[1]; h.mul_(b); row
h = a * 2; left, right = h[:, :4], h[:, 2:]; left.mul_(m); right -= 1; left, right, h
h = a.detach().clone(); h[1:3].copy_(v); h[0].fill_(s); h[:, 0].zero_(); h
h = m * 2; h.diagonal().mul_(v[:4]); h.diagonal(1).zero_(); h.unfold(0, 2, 2)[1].exp_(); h
h = v * 2; h.as_strided((2,), (3,), 1).mul_(s); h.expand(3, 6)[1, 2] = 5; h
h = a * 2; copy = h.T.reshape(-1); copy += 1; h.flip(0).zero_(); h.contiguous().relu_(); h, copy
h = a * 2; h.detach()[0] = 1; h.data[1].mul_(3); h
h = a * 2; h += b; h *= b; h /= 3; h **= 2; h.clamp_(0.01, 0.5); h.masked_fill_(mask, 2); h
h = a * 2; h.scatter_add_(0, i, b); h.index_add_(0, k, b[:3]); h.addcmul_(a, b); h.triu_(); h
h = a.float(); h += b; h
"""
PROGRAMS = [
    *(f"flow.{name}(a), s.{name}(), e.{name}()" for name in UNARY.split()),
    *(f"flow.{name}(a, b), a.{name}(v), s.{name}(a)" for name in BINARY.split()),
    *(f"flow.{name}(c, 1), c.{name}(-1, keepdim=True)" for name in REDUCTIONS.split()),
    *filter(None, (ARITHMETIC + PRODUCTS + ORDERING + ARRANGING + SELECTING).splitlines()),
    *filter(None, (INDEXING + WRITING).splitlines()),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_on_one_device(program):
    assert_as_in_pytorch(program)


@pytest.mark.parametrize("program", PROGRAMS)
def test_split_over_three_ranks(program):
    assert_as_in_pytorch(program, split_over_three)


@pytest.mark.parametrize("ratio", [2, 0])
def test_roi_align_averages_samples_of_each_bin(ratio):
    """On a plane, that is the value at the bin's centre. Far outside the image it is zero."""
    rows, columns = np.mgrid[:8, :9]
    x = flow.tensor(np.stack([0 * rows, 10 * rows + columns])[:, None] * 1.0)
    rois = flow.tensor([[1, 3, 5, 15, 13], [1, 40, 40, 44, 44]])
    y = flow.roi_align(x, rois, 0.5, 2, 3, ratio, True)
    np.testing.assert_allclose(y.numpy()[:, 0], [[[32, 34, 36], [52, 54, 56]], np.zeros((2, 3))])


NOT_FINITE = "x = flow.tensor([[nan, 1, -inf], [inf, -inf, 2], [-inf, -inf, -inf]]); "
EXTREME = "x = flow.tensor([-1e4, -200, -1e-20, 0, 1e-20, 200, 1e4]); "
EDGES = [
    *(f"{NOT_FINITE}flow.{name}(x, x.T)" for name in BINARY.split()),
    *(f"{NOT_FINITE}flow.{name}(x, 1)" for name in REDUCTIONS.split()),
    *(f"{NOT_FINITE}flow.{name}(x)" for name in UNARY.split() if name not in ("sign", "lgamma")),
    *(f"{EXTREME}flow.{name}(x)" for name in UNARY.split()),
    f"{NOT_FINITE}x.max(), x[2].max(), *x.min(1), x.sort()[0], x.topk(2)[0], x.median(1)[0]",
    f"{NOT_FINITE}flow.quantile(x, 0.5, 1, interpolation='lower')[0]",
    f"{NOT_FINITE}x.clamp(0, 1), x.cumsum(1), x.norm(dim=1), x.nonzero(), x.bool()",
    "x = flow.tensor([8191.0, 8193.0]) + 2**20; x.var(), x.std(), x.logsumexp(0)",
    "x = flow.tensor([2**24 + 1, 3 - 2**31], dtype=flow.int32); x + 2, x - x.flip(0), x.sum()",
    "x = flow.tensor([2**53 + 1, -(2**60) - 3]); x + 2, x * 3, x // 1, x.max(), x == 2**53",
    "x = flow.tensor([2**53 + 1, 7]); x.cumsum(0), x.clamp(min=8), x.fmod(2), x.dot(x * 0 + 1)",
    "x = flow.tensor([-9, 9]); x.fmod(4), x.fmod(-4), x // 4, x / 8, flow.tensor(3) ** 39",
    "flow.arange(2**53, 2**53 + 3), flow.arange(5, 0, -2), flow.arange(0, 1, 0.3), flow.arange(0)",
    "flow.linspace(-1, 2, 7), flow.linspace(3, 9, 1), flow.logspace(0, 2, 5), flow.eye(2, 3)",
    "flow.hann_window(8), flow.hann_window(5, False), flow.hann_window(1), flow.full((2,), 3)",
    "e.T @ e, e @ e.T, e.T.prod(1), e.mean(), e.T.all(1), e.T.any(1), e.norm(), e.cumsum(0)",
    "e.sort(0)[0], e.max(1)[0], e.flip(0), e.roll(1), e.repeat(2, 2), e[:, k % 3], e.nonzero()",
    "x = a * (i > 0); x.prod(0), x.cumprod(1), x.abs(), x.relu(), x**2, x**1, x**0, x.sign()",
    "x = a * 0; x.norm(), x.max(), x.amax(0), x.maximum(x * 2), x.std(), x.clamp(-1, 1)",
]


@pytest.mark.parametrize("program", EDGES)
def test_at_the_edges(program):
    assert_as_in_pytorch(program)


def test_a_tensor_buffer_keeps_its_numbers_when_its_tensor_is_written():
    x = flow.ones(2, 3)
    buffer = flow.tensor_to_tensor_buffer(x, 1)
    x.add_(1)
    assert flow.tensor_buffer_to_tensor(buffer, flow.float32, (3,)).tolist() == [[1] * 3] * 2
