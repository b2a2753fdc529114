import gc
import weakref

import pytest
from support.twins import assert_as_in_pytorch

import refflow.eager as flow

CUBE = """
class Cube(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        square = x * x
        ctx.save_for_backward(x, square)
        ctx.factor = factor
        return square * x * factor, square
    @staticmethod
    def backward(ctx, dy, dsquare):
        x, square = ctx.saved_tensors
        return 3 * ctx.factor * square * dy + 2 * x * dsquare, None
"""
HOOKS = "with flow.autograd.graph.saved_tensors_hooks"
PENALTY = "(dx,) = flow.autograd.grad(y, a, flow.ones_like(y), create_graph=True); dx.norm(2, 1)"


@pytest.mark.parametrize(
    "program",
    [
        f"y = (a @ b.T).tanh() @ m[0]; {PENALTY}",
        f"y = a * 1; y[1:].mul_(a[:3]); y = y[k].exp(); {PENALTY}",
        f"{CUBE}; Cube.apply(a, 2)[0]",
        f"{CUBE}; y = Cube.apply(a, 2)[0]; {PENALTY}",
        f"y = (a - v).relu() * b; {PENALTY}; flow.autograd.grad(dx.sum(), [v, a])",
        f"{HOOKS}(lambda x: x.detach().numpy(), flow.tensor):\n y = (a * b).tanh(); {PENALTY}",
        f"{CUBE}; {HOOKS}(lambda x: -x, lambda x: -x):\n y = Cube.apply(a, 2)[0]; {PENALTY}",
        f"{HOOKS}(lambda x: x * 3, lambda x: x):\n y = a * b; y * a",
        "h = a * 2; h.register_hook(lambda g: g * 3); a.register_hook(lambda g: g + 1); h * h",
        "h = a * 2; h.register_hook(lambda g: g * 3).remove(); h * h",
        "h = a * 2; h.retain_grad(); h.register_hook(lambda g: -g); h.sum().backward(); h.grad",
        "h = a * 2; h.retain_grad(); h *= 3; h.square().sum().backward(); h.grad",
        "a.sum().backward(); first = a.grad; (a * b).sum().backward(); first.clone()",
        "flow.autograd.backward([a * b, s * s], [b.detach(), None]); s",
        "h = a * b; flow.autograd.grad(h.sin().sum(), [h, b])",
        "flow.autograd.grad(s * 2, [s, a], allow_unused=True)[1] is None",
    ],
)
def test_as_in_pytorch(program):
    assert_as_in_pytorch(program)


def test_a_gradient_that_is_a_step_has_a_derivative_of_zero():
    x = flow.tensor([-1.0, 2.0], requires_grad=True)
    (dx,) = flow.autograd.grad(flow.where(x > 0, x, x / 2).sum(), x, create_graph=True)
    assert (dx.tolist(), flow.autograd.grad(dx.sum(), x)[0].tolist()) == ([0.5, 1], [0, 0])


def test_the_modes_nest_and_decorate():
    x = flow.ones(1, requires_grad=True)

    @flow.no_grad()
    def untracked():
        yield (x * 2).requires_grad
        with flow.enable_grad():
            is_tracked = (x * 2).requires_grad
        yield is_tracked

    assert [(item, flow.is_grad_enabled()) for item in untracked()] == [(False, True), (True, True)]
    flow.set_grad_enabled(False)
    assert not (x * 2).requires_grad
    with flow.set_grad_enabled(True), flow.inference_mode():
        assert not flow.is_grad_enabled()
    assert not flow.is_grad_enabled()
    flow.set_grad_enabled(True)


def test_a_leaf_can_be_initialised_but_not_computed_in_place():
    x = flow.ones(3, requires_grad=True)
    x.uniform_().fill_(2).copy_(x * 2)
    with flow.no_grad():
        x[0] -= 1
    assert x.tolist() == [3, 4, 4] and x.is_leaf and x.requires_grad
    with pytest.raises(RuntimeError, match="view of a leaf"):
        x[0].add_(1)


def test_a_repeated_index_gives_its_gradient_to_the_write_that_stays():
    x, new = flow.zeros(2), flow.tensor([1.0, 2.0], requires_grad=True)
    x[[1, 1]] = new
    x.sum().backward()
    assert (x.tolist(), new.grad.tolist()) == ([0, 2], [0, 1])


def test_a_graph_is_freed_without_the_collector_and_detach_does_not_keep_it():
    gc.disable()
    try:
        y = flow.ones(3, requires_grad=True).exp()
        y[0].retain_grad()
        node, kept = weakref.ref(y.node), y.detach()
        del y
        assert node() is None and kept.shape == (3,)
    finally:
        gc.enable()


def test_a_leaf_gets_its_gradient_in_its_own_layout_and_others_see_it_unconverted():
    ranks = flow.placement("cuda", range(4))
    w = flow.ones(3, 2, placement=ranks, sbp=flow.sbp.broadcast, requires_grad=True)
    x = flow.ones(8, 3, placement=ranks, sbp=flow.sbp.split(0))
    assert flow.autograd.grad((x @ w).sum(), w)[0].sbp == (flow.sbp.partial_sum,)
    (x @ w).sum().backward()
    assert w.grad.sbp == w.sbp and w.grad.tolist() == [[8, 8]] * 3


def test_the_legacy_constructor_makes_a_leaf_that_gets_its_gradient():
    x = flow.Tensor([1, 2], requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4]
