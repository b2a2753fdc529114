"""`flow._C` and the private helpers, against PyTorch or worked results."""

import dataclasses

import numpy as np
import pytest
import torch
from support.models import RANKS, S0, B, normal

import refflow.eager as flow
from refflow.eager._utils import ExceptionWrapper
from refflow.eager.private.args_tree import ArgsTree

C, F = flow._C, torch.nn.functional
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0]], np.int8)
FILL = {"fill_value": -3.0, "scale": 0.5}


def masked(x):
    return (x * 0.5).masked_fill(torch.tensor(MASK) == 0, -3.0).softmax(-1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            lambda x, y: C.fused_scale_mask_softmax(x * y, flow.tensor(MASK), **FILL),
            lambda x, y: masked(x * y),
        ),
        (
            lambda x, y: C.fused_bias_add_scale_mask_softmax_dropout(
                x, y[:1], flow.tensor(MASK != 0), training=False, **FILL
            )[0],
            lambda x, y: masked(x + y[:1]),
        ),
        (C.fused_fast_gelu_mul, lambda x, y: F.gelu(x, approximate="tanh") * y),
        (
            lambda x, y: C.rms_layer_norm(x, y[0, 0], 0.25),
            lambda x, y: F.rms_norm(x, (4,), y[0, 0], 0.25),
        ),
        (
            lambda x, y: C.split_like(x * y, [flow.ones(2, 1), flow.ones(2, 2)], 1)[1],
            lambda x, y: (x * y)[:, 1:],
        ),
    ],
)
def test_fused_ops_and_their_gradients_agree_with_pytorch(ours, theirs):
    found, (x, y, weights) = [], normal(3, 2, 3, 4)
    for library, function in ((flow, ours), (torch, theirs)):
        inputs = [library.tensor(array, requires_grad=True) for array in (x, y)]
        result = function(*inputs)
        (result * library.tensor(weights[:, : result.shape[1]])).sum().backward()
        found.append([result.tolist(), *(leaf.grad.tolist() for leaf in inputs)])
    for own, other in zip(*found, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-6)


def test_fused_dropout_gives_the_weights_after_it_and_before():
    flow.manual_seed(0)
    after, before = C.fused_scale_mask_softmax_dropout(flow.ones(50, 4), flow.ones(4) > 0, p=0.75)
    assert set(before.numpy().flat) == {0.25} and set(after.numpy().flat) == {0, 1}


def test_precision_marks_act_only_under_mixed_precision():
    x = flow.ones(2, device="cuda")
    assert C.amp_white_identity(x).dtype is flow.float32
    assert C.amp_black_identity(x.half()).dtype is flow.float16
    with flow.autocast("cuda"):
        assert C.amp_white_identity(x).dtype is flow.float16
        assert C.amp_white_identity(x.cpu()).dtype is flow.float32
        assert C.amp_black_identity(x.half()).dtype is flow.float32


def test_nested_arguments_are_named_and_mapped():
    tree = ArgsTree([1, {"key": (2,)}], gen_name=True, root_prefix="in")
    names = [name for name, _ in tree.iter_named_nodes()]
    assert names == ["in_0", "in.0_1", "in.1_2", "in.1.0_key", "in.1.0.0_4"]
    assert tree.map_leaf(lambda node: -node.value()) == [-1, {"key": (-2,)}]


def test_a_wrapped_exception_keeps_its_type_and_its_text():
    wrapper = ExceptionWrapper((OSError, OSError("no disk"), None), where="in worker 1")
    with pytest.raises(OSError, match=r"in worker 1:\nOSError: no disk"):
        wrapper.reraise()


@pytest.mark.parametrize("package", [flow, flow.nn, flow.amp, flow.optim, flow.optim.lr_scheduler])
def test_no_class_passes_for_plain_data_in_a_config(package):
    assert not [name for name, x in vars(package).items() if dataclasses.is_dataclass(x)]


@pytest.mark.parametrize("sbp", [B, S0])
def test_gather_gives_zeros_past_the_end_and_refuses_a_negative_index(sbp):
    table = flow.tensor([[1.0], [2], [3], [4]], placement=RANKS, sbp=sbp, requires_grad=True)
    rows = C.gather(table, flow.tensor([1, 4, 9], placement=RANKS, sbp=B), 0)
    assert rows.sbp == (B if sbp == B else flow.sbp.partial_sum,)
    rows.sum().backward()
    assert (rows.tolist(), table.grad.tolist()) == ([[2], [0], [0]], [[0], [1], [0], [0]])
    with pytest.raises(IndexError):
        C.gather(table, flow.tensor([-1], placement=RANKS, sbp=B), 0)


def test_a_recomputation_repeats_the_draws_of_any_generator():
    generator, x = flow.Generator().manual_seed(1), flow.ones(64, requires_grad=True)
    y = flow.utils.checkpoint.checkpoint(lambda x: x * flow.rand(64, generator=generator), x)
    state = generator.get_state().tolist()
    y.sum().backward()
    assert x.grad.tolist() == y.tolist() and generator.get_state().tolist() == state


def test_the_gradient_of_a_cross_entropy_from_its_softmax():
    logits = torch.tensor([[1.0, 2, 0], [3, -1, 2]], requires_grad=True)
    labels, dy = torch.tensor([[0.25, 0.75, 0], [0, 0, 1]]), torch.tensor([2.0, -3])
    F.cross_entropy(logits, labels, reduction="none").backward(dy)
    given = (flow.tensor(x.detach().numpy()) for x in (dy, labels, logits.softmax(1)))
    np.testing.assert_allclose(C.softmax_cross_entropy_grad(*given), logits.grad, rtol=1e-5)
