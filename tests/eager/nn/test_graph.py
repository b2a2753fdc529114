"""However a graph is configured, it trains as PyTorch does on the whole batch."""

import numpy as np
import pytest
import torch
from support.models import (
    RANKS,
    S0,
    B,
    assert_close,
    assert_same_state,
    give_weights,
    mlp,
    normal,
    spread,
)

import refflow.eager as flow
from refflow.eager import nn
from refflow.eager.nn.graph import GraphModule

BATCHES = [(normal(12, 4, seed=step), np.arange(step, step + 12) % 3) for step in range(4)]
LIMIT = 0.1


class Train(nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model
        group = {
            "params": model.parameters(),
            "clip_grad_max_norm": LIMIT,
            "clip_grad_norm_type": 2,
        }
        optimizer = flow.optim.Adam([group], lr=0.05, eps=0.01)
        self.add_optimizer(optimizer, lr_sch=flow.optim.lr_scheduler.StepLR(optimizer, 1, 0.8))

    def build(self, x, labels):
        y = self.model(x)
        loss = nn.functional.cross_entropy(
            y, labels.to_global(y.placement) if y.is_global else labels
        )
        loss.backward()
        return {"loss": loss, "y": y}


@pytest.fixture(scope="module")
def reference():
    model = give_weights(mlp(), mlp(torch.nn))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05, eps=0.01)
    scheduler, results = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8), []
    for x, labels in BATCHES:
        optimizer.zero_grad()
        y = model(torch.tensor(x))
        loss = torch.nn.functional.cross_entropy(y, torch.tensor(labels))
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), LIMIT) > LIMIT
        optimizer.step()
        scheduler.step()
        results.append((loss, y))
    return model, results


def assert_trains_alike(graph, reference, tensor=flow.tensor, tolerance=1e-4, steps=range(4)):
    for step in steps:
        found, (loss, y) = graph(*map(tensor, BATCHES[step])), reference[1][step]
        assert_close(found["loss"].mean(), loss, tolerance)
        assert_close(found["y"], y, tolerance)
    if step == 3:
        assert_same_state(graph.model, reference[0], tolerance)
    assert all(x.grad is None and x.is_leaf for x in graph.model.parameters())
    return found


def ops_of(graph):
    return [call.op for call in graph._program.trace.graph.calls]


def test_plain_training(reference):
    assert_trains_alike(Train(mlp()), reference)


@pytest.mark.parametrize("is_global", [False, True])
def test_gradient_accumulation(reference, is_global):
    graph = Train(mlp().to_global(RANKS, B) if is_global else mlp())
    graph.config.set_gradient_accumulation_steps(2)
    last = assert_trains_alike(graph, reference, spread if is_global else flow.tensor)
    assert last["loss"].shape == (2,)


def test_zero_splits_the_large_parameters_and_their_state(reference):
    graph = Train(mlp().to_global(RANKS, B))
    graph.config.enable_zero(True, shard_min_size=4)
    assert_trains_alike(graph, reference, spread)
    state = graph.state_dict()
    assert graph.model[0].weight.sbp == state["model.0.weight-v"].sbp == (S0,)
    assert state["model.0.weight-v"].to_local().shape == (3, 4)
    assert graph.model[2].bias.sbp == state["model.2.bias-m"].sbp == (B,)


def test_a_pipeline_with_checkpointing(reference):
    model, first, second = mlp(), flow.placement("cpu", [0, 1]), flow.placement("cpu", [2, 3])
    model[0].to_global(first, B), model[2].to_global(second, B)
    graph = Train(model)
    graph.config.set_gradient_accumulation_steps(3)
    graph.model[2].to(GraphModule).set_stage(1, second)
    graph.model[1].to(GraphModule).activation_checkpointing = True
    last = assert_trains_alike(graph, reference, lambda x: spread(x, S0, first))
    assert last["y"].placement == second and ops_of(graph).count("tanh") == 2


@pytest.mark.parametrize("scaler", [flow.amp.StaticGradScaler(512), flow.amp.GradScaler(512)])
def test_mixed_precision(reference, scaler):
    graph = Train(mlp().cuda())
    graph.config.enable_amp(True)
    graph.set_grad_scaler(scaler)
    last = assert_trains_alike(graph, reference, lambda x: flow.tensor(x).cuda(), tolerance=2e-2)
    assert last["y"].dtype is flow.float32
    np.testing.assert_array_equal(last["y"].numpy(), last["y"].numpy().astype(np.float16))


def test_a_step_that_overflows_is_skipped_and_lowers_the_scale():
    graph = Train(mlp().cuda())
    graph.config.enable_amp(True)
    graph.set_grad_scaler(flow.amp.GradScaler(2.0**30))
    graph(*(flow.tensor(x).cuda() for x in BATCHES[0]))
    assert_same_state(graph.model, mlp())
    scale = graph.state_dict()[f"System-Train-DynamicLossScale-{graph.name}-LossScale"]
    assert scale.item() == 2.0**29


def test_training_resumes_from_a_saved_state(reference, tmp_path):
    first, second = Train(mlp()), Train(mlp())
    assert_trains_alike(first, reference, steps=[0, 1])
    flow.save(first.state_dict(), tmp_path)
    second.load_state_dict(flow.load(tmp_path))
    assert_trains_alike(second, reference, steps=[2, 3])


def test_build_runs_once_but_state_and_random_values_are_those_of_each_call():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", flow.zeros(1))
            self.step, self.calls = nn.Parameter(flow.ones(1)), 0

        def forward(self):
            self.calls += 1
            self.total = self.total + self.step
            return self.total, flow.rand(1)

    graph = nn.Graph()
    graph.counter = graph.build = counter = Counter()
    first = graph()
    nn.init.constant_(counter.step, 10)
    second = graph()
    assert (first[0].item(), second[0].item(), counter.total.item()) == (1, 11, 11)
    assert counter.calls == 1 and first[1].item() != second[1].item()


def test_a_checkpointed_dropout_has_one_mask_forward_and_backward():
    class Step(nn.Graph):
        def build(self):
            y = self.model(flow.ones(50))
            y.sum().backward()
            return y

    graph = Step()
    graph.model = nn.Sequential(nn.Linear(50, 50), nn.Dropout(0.5))
    graph.model.to(GraphModule).activation_checkpointing = True
    graph.add_optimizer(flow.optim.SGD(graph.model.parameters(), lr=1))
    for _ in range(2):
        before, y = graph.model[0].bias.numpy().copy(), graph().numpy()
        np.testing.assert_allclose(before - graph.model[0].bias.numpy(), 2 * (y != 0), atol=1e-6)


def test_misuse_is_named_and_leaves_the_module_as_it_was():
    x, labels = map(flow.tensor, BATCHES[0])
    graph = Train(mlp())
    graph.build = lambda x: graph.model(x).numpy()
    with pytest.raises(RuntimeError, match="no values while it is traced"):
        graph(x)
    graph.build = graph.model
    with pytest.raises(RuntimeError, match="backward"):
        graph(x)
    assert_same_state(graph.model, mlp())
    graph = Train(mlp())
    graph(x, labels)
    with pytest.raises(RuntimeError, match=r"traced for .*\[12,4\].* got .*\[6,4\]"):
        graph(x[:6], labels[:6])
    graph = Train(mlp())
    graph.model.to_global(RANKS, B)
    with pytest.raises(ValueError, match="after calling to_global"):
        graph(x, labels)


def test_tensors_outside_the_graphs_modules_are_read_on_each_call():
    layer, total, array = nn.Linear(1, 1, bias=False), flow.zeros(2), np.ones(1, np.float32)
    untouched, shared, two = total.clone(), flow.from_numpy(array), flow.tensor(2)

    def build(x):
        own = flow.tensor([1.0])
        own += layer(x) * shared
        total[1:] += own
        return own + untouched * int(two)

    graph = nn.Graph.trace(build)
    for weight in (2, 3):
        nn.init.constant_(layer.weight, weight)
        array[0] *= 10
        last = graph(flow.ones(1))
    assert last.tolist() == [301, 301] and total.tolist() == [0, 0]
