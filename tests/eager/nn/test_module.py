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
    optimizer, before = flow.optim.SGD(model.parameters(), lr=1), model[2].bias.numpy().copy()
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


@pytest.mark.parametrize(
    "text",  # as OneFlow 0.9.0 prints them
    [
        "Conv2d(1, 2, kernel_size=(3, 3), stride=(1, 1), bias=False)",
        "Conv1d(2, 2, kernel_size=(3,), stride=(2,), padding=(1,), dilation=(2,), groups=2)",
        "BatchNorm2d(3, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True)",
        "MaxPool2d(kernel_size=(2, 2), stride=(2, 2), padding=(0, 0), dilation=(1, 1))",
        "GRU(2, 3, num_layers=2, bias=False, batch_first=True, dropout=0.5, bidirectional=True)",
        "Embedding(3, 2, padding_idx=0)",
        "LSTMCell(2, 3)",
        "ReLU()",
        "ReLU(inplace=True)",
    ],
)
def test_a_layer_prints_as_in_oneflow(text):
    assert repr(eval(text, vars(nn))) == text


def test_a_plain_dict_of_parameters_is_sorted_as_in_oneflow():
    pairs = [(name, nn.Parameter(flow.ones(1))) for name in "ba"]
    assert [list(nn.ParameterDict(x)) for x in (pairs, dict(pairs))] == [["b", "a"], ["a", "b"]]


def test_a_conversion_goes_through_each_modules_own_apply():
    class Anchored(nn.Module):
        anchors = flow.ones(2)

        def _apply(self, convert):
            self.anchors = convert(self.anchors)
            return super()._apply(convert)

    assert nn.Sequential(Anchored()).double()[0].anchors.dtype is flow.float64


def test_a_load_that_a_hook_interrupts_changes_nothing():
    model = mlp()
    model[2]._register_load_state_dict_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.load_state_dict({name: x * 2 for name, x in mlp().state_dict().items()})
    assert_same_state(model, mlp())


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


def test_a_default_placement_leaves_a_written_tensor_local():
    x = flow.zeros(2, 2)
    with flow.utils.global_view.global_mode(True, RANKS, B):
        x.copy_(np.ones((2, 2)))
        x[0] = [2, 3]
    assert x.is_local and x.tolist() == [[2, 3], [1, 1]]
