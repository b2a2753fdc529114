import copy

import numpy as np
import pytest
from support.models import RANKS, B, assert_same_state, mlp, normal

import refflow.eager as flow
from refflow.eager import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("count", flow.tensor([3]))
        self.register_buffer("scratch", flow.zeros(1), persistent=False)


def test_a_shared_parameter_is_listed_once_and_saved_under_each_name():
    tied = Tied()
    assert [name for name, _ in tied.named_parameters()] == ["first.weight", "first.bias"]
    assert list(tied.state_dict()) == ["count", "first.weight", "first.bias", "second.weight"]


@pytest.mark.parametrize("convert", [copy.deepcopy, Tied.double, lambda m: m.to_global(RANKS, B)])
def test_conversions_keep_parameters_shared_and_integers_whole(convert):
    tied = convert(Tied())
    assert tied.first.weight is tied.second.weight and tied.first.weight.requires_grad
    assert isinstance(tied.first.weight, nn.Parameter) and tied.count.dtype is flow.int64


def test_an_optimizer_follows_its_module_to_another_device_and_dtype():
    model = mlp()
    optimizer, before = flow.optim.SGD(model.parameters(), lr=1), model[2].bias.numpy()
    model(flow.ones(1, 4)).sum().backward()
    model.to("cuda", flow.float64)
    optimizer.step()
    assert model[2].bias.is_cuda and model[2].bias.grad.dtype is flow.float64
    np.testing.assert_allclose(model[2].bias.numpy(), before - 1, rtol=1e-6)


def test_a_state_that_does_not_fit_names_every_fault_and_changes_nothing():
    model, state = mlp(), {"0.weight": normal(9, 4), "2.bias": normal(4), "3.x": normal(1)}
    with pytest.raises(RuntimeError, match=r"(?s)2\.bias: size.*Missing.*0\.bias.*Unexp.*3\.x"):
        model.load_state_dict(state)
    assert_same_state(model, mlp())
    del state["2.bias"]
    assert model.load_state_dict(state, strict=False).unexpected_keys == ["3.x"]
    np.testing.assert_array_equal(model[0].weight.numpy(), state["0.weight"])


def test_hooks_change_inputs_and_results_until_removed():
    layer, x = nn.ReLU(), flow.tensor([-1.0])
    handle = layer.register_forward_pre_hook(lambda _, inputs: -inputs[0])
    layer.register_forward_hook(lambda _, inputs, y: y + 10)
    assert layer(x).item() == 11
    handle.remove()
    assert layer(x).item() == 10


def test_containers_behave_as_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Linear(1, 1)
    listed = nn.ModuleList([a, c])
    listed.insert(-1, b)
    del listed[0]
    assert list(listed) == [b, c] and list(listed.state_dict()) == ["1.weight", "1.bias"]
    assert list(nn.Sequential(a, b, c)[1:].state_dict()) == ["2.weight", "2.bias"]
    named = nn.ParameterDict({"w": c.weight})
    assert list(named.parameters()) == [named["w"]] and "w" in named
    with pytest.raises(TypeError, match="must be a Parameter"):
        nn.ParameterList([flow.ones(1)])


def test_a_module_prints_as_a_tree():
    assert repr(nn.Sequential(nn.Linear(2, 3, bias=False), nn.Sequential(nn.Tanh()))) == (
        "Sequential(\n  (0): Linear(in_features=2, out_features=3, bias=False)\n"
        "  (1): Sequential(\n    (0): Tanh()\n  )\n)"
    )


def test_checkpointing_repeats_the_dropout_and_changes_no_gradient_or_statistic():
    def gradients(run):
        model = nn.Sequential(mlp(), nn.BatchNorm1d(3), nn.Dropout(0.5))
        x, calls = flow.tensor(normal(6, 4), requires_grad=True), []
        model.register_forward_pre_hook(lambda *_: calls.append(1))
        x.register_hook(lambda gradient: 2 * gradient)
        run(model, x.sin()).pow(3).sum().backward()
        found = [x.grad, *(p.grad for p in model.parameters()), *model.buffers(), flow.rand(1)]
        return len(calls), [tensor.tolist() for tensor in found]

    plain, again = gradients(lambda f, x: f(x)), gradients(flow.utils.checkpoint.checkpoint)
    assert (plain[0], again[0]) == (1, 2) and plain[1] == again[1]


def test_autocast_multiplies_in_half_precision_and_keeps_losses_and_gradients_full():
    model, x = mlp().cuda(), flow.tensor(normal(5, 4)).cuda()
    with flow.autocast("cuda", flow.bfloat16):
        y = model(x)
        loss = nn.functional.cross_entropy(y, flow.tensor([0, 1, 2, 1, 0]).cuda())
    loss.backward()
    assert (y.dtype, loss.dtype, model[0].weight.grad.dtype) == (flow.bfloat16, *[flow.float32] * 2)
    assert 0 < (y - model(x)).abs().max().item() < 0.02


def test_global_view_converts_nested_tensors_and_sets_a_default_placement():
    view = flow.utils.global_view
    state = view.to_global({"a": [flow.ones(2)], "b": (flow.zeros(1), None)}, RANKS, B)
    assert state["a"][0].placement == RANKS and view.to_local(state)["b"][0].is_local
    with view.global_mode(True, RANKS, flow.sbp.split(0)):
        assert flow.ones(6).sbp == view.current_global_mode().sbp == (flow.sbp.split(0),)
    assert flow.ones(6).is_local and not view.current_global_mode().is_enabled
