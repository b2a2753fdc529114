"""The bounds of attention admit the ways in which kernels compute it, and not their mistakes."""

import pytest
import torch

from conformance.backends.pytorch import OPS, PyTorchBackend
from conformance.goldens.frozen import expanded
from conformance.goldens.suite import Selection, stored_cases
from conformance.goldens.tiers import entry_of, recipe_named
from conformance.judging.judge import judge
from conformance.running.protocol import InProcess

LOG2_E = 1.4426950408889634


def wide(x):
    return x if x.dtype == torch.float64 else x.float()


def tiles(count):
    size = max(2, count // 16)
    return [slice(start, start + size) for start in range(0, count, size)]


class Flash(torch.autograd.Function):
    """An online softmax in base 2. Going back, it recomputes each tile from a log-sum-exp."""

    @staticmethod
    def forward(ctx, q, k, v, bias, scale, mistake):
        peak = wide(q.new_full((*q.shape[:3], 1), -torch.inf))
        total, mixed = torch.zeros_like(peak), wide(q.new_zeros((*q.shape[:3], v.shape[3])))
        for tile in tiles(k.shape[2]):
            scores = (wide(q) @ wide(k[:, :, tile]).mT * scale + bias[..., tile]) * LOG2_E
            old, peak = peak, torch.maximum(peak, scores.amax(-1, keepdim=True))
            shift = peak if mistake == "no guard for -inf" else peak.nan_to_num(neginf=0)
            weights, fade = torch.exp2(scores - shift), torch.exp2(old - shift)
            total = total * fade + weights.sum(-1, keepdim=True)
            mixed = mixed * (1 if mistake == "no rescaling" else fade)
            mixed = mixed + wide(weights.to(q.dtype)) @ wide(v[:, :, tile])
            if mistake == "running sums in float16":
                mixed, total = mixed.half().to(mixed.dtype), total.half().to(total.dtype)
        total = torch.where(total == 0, 1, total)
        y = (mixed / total).to(q.dtype)
        ctx.scale = scale
        ctx.save_for_backward(q, k, v, bias, y, shift + total.log2())
        return y

    @staticmethod
    def backward(ctx, dy):
        q, k, v, bias, y, log_total = map(wide, ctx.saved_tensors)
        dtype, dy = dy.dtype, wide(dy)
        dq, dk, dv, dbias = map(torch.zeros_like, (q, k, v, bias))
        carried = (dy * y).sum(-1, keepdim=True)
        for tile in tiles(k.shape[2]):
            scores = (q @ k[:, :, tile].mT * ctx.scale + bias[..., tile]) * LOG2_E
            weights = torch.exp2(scores - log_total)
            dv[:, :, tile] = wide(weights.to(dtype)).mT @ dy
            dbias[..., tile] = wide((weights * (dy @ v[:, :, tile].mT - carried)).to(dtype))
            dq += dbias[..., tile] @ k[:, :, tile] * ctx.scale
            dk[:, :, tile] = dbias[..., tile].mT @ q * ctx.scale
        return dq.to(dtype), dk.to(dtype), dv.to(dtype), dbias, None, None


def flash(mistake=""):
    return lambda *operands: Flash.apply(*operands, mistake)


def unfused(q, k, v, bias, scale):
    """Three kernels, each of which stores its result in the operands' dtype."""
    scores = (wide(q) @ wide(k).mT * scale + bias).to(q.dtype)
    is_blind = scores.isneginf().all(-1, keepdim=True)
    weights = wide(scores).masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
    return (wide(weights.to(q.dtype)) @ wide(v)).to(q.dtype)


def as_op(kernel):
    def attention(q, k, v, mask=None, *, scale, causal, offset):
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        bias = wide(q.new_zeros((*q.shape[:3], k.shape[2])))
        if mask is not None:
            bias = bias + wide(mask).log() if mask.dtype == torch.bool else bias + wide(mask)
        if causal != "none":
            offset += (k.shape[2] - q.shape[2]) * (causal == "bottom_right")
            bias = bias.masked_fill(torch.ones_like(bias).tril(offset) == 0, -torch.inf)
        return kernel(q, k, v, bias, q.shape[3] ** -0.5 if scale is None else scale)

    return attention


@pytest.fixture(scope="module")
def goldens():
    found = [case.golden() for case in stored_cases(selection=Selection(ops=("attention",)))]
    return [expanded(golden) for golden in found if not (golden.layouts or golden.is_refused)]


def not_passed(kernel, goldens, monkeypatch):
    backend = InProcess(PyTorchBackend())
    monkeypatch.setitem(OPS, "attention", as_op(kernel))
    return [x.id for x in goldens if judge(x, backend.ask(x)).status != "passed"]


@pytest.mark.parametrize("kernel", [flash(), unfused], ids=["flash", "unfused"])
def test_a_right_kernel_passes(kernel, goldens, monkeypatch):
    assert len(goldens) > 50
    assert not_passed(kernel, goldens, monkeypatch) == []


def test_rounded_weights_pass_where_a_long_mean_nearly_cancels(monkeypatch):
    sizes = "queries=1+width=4+depth=1+batch=1+heads=1+keys=17285"
    golden = entry_of(recipe_named(f"attention/bfloat16/bias/{sizes}"), 0).golden(False)
    assert not_passed(flash(), [golden], monkeypatch) == []
    assert not_passed(flash("no rescaling"), [golden], monkeypatch) == [golden.id]


@pytest.mark.parametrize(
    ("mistake", "case"),
    [
        ("no rescaling", "attention/bfloat16/cross"),
        ("no guard for -inf", "attention/bfloat16/left-padded"),
        ("running sums in float16", "attention/float32/cross"),
    ],
)
def test_a_wrong_one_fails(mistake, case, goldens, monkeypatch):
    chosen = [golden for golden in goldens if golden.id == case]
    assert not_passed(flash(), chosen, monkeypatch) == []
    assert not_passed(flash(mistake), chosen, monkeypatch) == [case]
