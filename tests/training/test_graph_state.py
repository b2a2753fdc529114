"""A compiled graph owns its training state. Values marked "OneFlow" are those of 0.9.0."""

import os

import numpy as np
import pytest
from support.models import RANKS, B

import refflow.eager as flow
from refflow.eager import amp, nn, optim
from refflow.eager.optim import lr_scheduler as schedulers

STEP = "System-Train-TrainStep"


class Pair(nn.Module):
    """The gradients of w and v are 3x and 4x. `unused` gets none."""

    def __init__(self):
        super().__init__()
        self.w, self.v, self.unused = (nn.Parameter(flow.ones(1)) for _ in range(3))

    def forward(self, x):
        return (3 * x * self.w + 4 * x * self.v).sum()


class Train(nn.Graph):
    def __init__(self, model, optimizer, scheduler=None, scaler=None, then=None, **options):
        super().__init__()
        self.model, self.then = model, then
        self.add_optimizer(optimizer, lr_sch=scheduler, **options)
        if scaler:
            self.set_grad_scaler(scaler)

    def build(self, x):
        loss = self.model(x)
        loss.backward()
        if self.then:
            self.then()
        return loss

    def step(self, *inputs):
        for x in inputs or [1.0]:
            self(flow.tensor([x]))
        return pytest.approx([self.model.w.item(), self.model.v.item()], abs=1e-5)


def halving(kind=optim.SGD, **options):
    model = Pair()
    optimizer = kind(model.parameters(), lr=0.1, **options)
    return model, optimizer, schedulers.ExponentialLR(optimizer, 0.5)


def test_it_neither_follows_nor_steps_the_python_objects():
    model, optimizer, scheduler = halving(momentum=0.5)
    graph = Train(model, optimizer, scheduler)
    assert graph.step() == [0.7, 0.6]
    assert (scheduler.last_step, optimizer.param_groups[0]["lr"]) == (0, 0.1)
    assert optimizer.state_dict()["state"] == {"step": 0, 0: {}, 1: {}, 2: {}}
    scheduler.step()
    scheduler.gamma = 7
    optimizer.param_groups[0].update(lr=9, initial_lr=9, momentum=0, weight_decay=1)
    assert graph.step() == [0.7 - 0.05 * 4.5, 0.6 - 0.05 * 6]


def test_it_starts_at_step_zero_whatever_was_trained_before():
    model, optimizer, scheduler = halving(momentum=0.5)
    model(flow.ones(1)).backward()
    optimizer.step(), scheduler.step()
    with pytest.warns(UserWarning, match="starts at step 0"):
        assert Train(model, optimizer, scheduler).step() == [0.4, 0.2]
        assert Train(model, optimizer).step() == [0.1, -0.2]
    assert model.w.grad.item() == 3


SCHEDULES = [
    lambda o: schedulers.CosineAnnealingWarmRestarts(o, 2, 2, 0.01, 0.5),
    lambda o: schedulers.PolynomialLR(o, 3, 0.01, 2, cycle=True),
    lambda o: schedulers.WarmupLR(schedulers.CosineDecayLR(o, 5), 0.1, 2, warmup_prefix=True),
    lambda o: schedulers.ChainedScheduler([schedulers.StepLR(o, 2), schedulers.LinearLR(o)]),
    lambda o: schedulers.LambdaLR(o, [lambda step: 1 / (1 + step), lambda step: step]),
]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_group_has_the_rates_of_its_scheduler_times_its_scale(schedule):
    model = Pair()
    groups = [{"params": [model.w]}, {"params": [model.v], "lr": 0.3, "lr_scale": 0.5}]
    optimizer = optim.SGD(groups, lr=0.1)
    scheduler, weights = schedule(optimizer), np.ones(2)
    graph = Train(model, optimizer, scheduler)
    for _ in range(6):
        weights -= np.multiply(scheduler.get_last_lr(), [3, 2])
        assert graph.step() == weights.tolist()
        scheduler.step()


@pytest.mark.parametrize(
    ("kind", "options", "states", "oneflow"),
    [
        (optim.Adadelta, {}, "acc_deltas square_avgs", [0.99968, 0.99968]),
        (optim.Adagrad, {}, "sum", [0.91467, 0.91467]),
        (optim.Adam, {"amsgrad": True}, "m max_v v", [0.9, 0.9]),
        (optim.LAMB, {}, "m v", [0.89328, 0.89328]),
        (optim.RMSprop, {"centered": True}, "mean_gradient mean_square", [0.14238, 0.14166]),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.5}, "momentum", [0.77544, 0.70301]),
    ],
)
def test_an_optimizer_resumes_under_oneflows_keys(kind, options, states, oneflow):
    def fresh():
        model = Pair()
        group = {"params": model.parameters(), "lr_scale": 0.5}
        return Train(model, kind([group], lr=0.1, weight_decay=0.1, **options))

    first, second, compiled = fresh(), fresh(), fresh()
    assert list(first.state_dict()) == ["model"]
    first.step(), compiled.step(5.0, 6.0)
    saved = first.state_dict()
    assert set(saved) == {"model", STEP, *(f"model.{x}-{s}" for x in "wv" for s in states.split())}
    second.load_state_dict(saved), compiled.load_state_dict(saved)
    assert second.state_dict().keys() == saved.keys()
    assert all(graph.step() == oneflow for graph in (first, second, compiled))
    assert saved[STEP].item() == 2


def test_a_skipped_step_advances_nothing_but_the_loss_scale():
    def fresh():
        return Train(*halving(optim.Adam), amp.GradScaler(8, growth_interval=2))

    def scale_of(graph):
        return graph.state_dict()[f"System-Train-DynamicLossScale-{graph.name}-LossScale"].item()

    graph, resumed = fresh(), fresh()
    assert graph.step(np.inf) == [1, 1]
    assert (scale_of(graph), graph.state_dict()[STEP].item()) == (4, 0)
    assert graph.step() == [0.9, 0.9]
    resumed.load_state_dict(graph.state_dict())
    assert resumed.step() == [0.85, 0.85] and scale_of(resumed) == 8


def test_a_frozen_parameter_stays_though_it_has_an_old_gradient():
    model, optimizer, _ = halving(weight_decay=1)
    model(flow.ones(1)).backward()
    model.v.requires_grad = False
    assert Train(model, optimizer).step() == [0.6, 1]


def test_each_group_is_clipped_alone_once_it_is_unscaled():
    model, limit = Pair(), {"clip_grad_max_norm": 3.5, "clip_grad_norm_type": 2}
    optimizer = optim.SGD([{"params": [x], **limit} for x in (model.w, model.v)], lr=0.1)
    assert Train(model, optimizer, scaler=amp.StaticGradScaler(64)).step() == [0.7, 0.65]


def test_clipping_inside_build_gives_the_eager_result_or_is_refused():
    model, optimizer, _ = halving()

    def clip():
        nn.utils.clip_grad_norm_(model.parameters(), 1)

    assert Train(model, optimizer, then=clip).step() == [0.94, 0.92]
    with pytest.raises(RuntimeError, match="clip_grad_max_norm"):
        Train(model, optimizer, scaler=amp.StaticGradScaler(8), then=clip).step()


@pytest.mark.parametrize("method", ["step", "zero_grad"])
def test_build_cannot_work_the_optimizer(method):
    model, optimizer, _ = halving()
    with pytest.raises(RuntimeError, match=method):
        Train(model, optimizer, then=getattr(optimizer, method)).step()
    assert Train(model, optimizer).step() == [0.7, 0.6]


def test_settings_that_come_too_late_are_refused():
    graph = Train(*halving())
    assert graph._compile(flow.ones(1)).shape == () and graph.model.w.item() == 1
    for late in (
        lambda: graph.add_optimizer(halving()[1]),
        lambda: graph.set_grad_scaler(amp.GradScaler()),
        lambda: graph.config.set_gradient_accumulation_steps(2),
    ):
        with pytest.raises(RuntimeError, match="first call"):
            late()
    assert graph.step() == [0.7, 0.6]


def test_state_that_does_not_fit_is_named_and_changes_nothing():
    graph, zeros = Train(*halving(momentum=0.5)), {"w": flow.zeros(1)}
    for key, fault in [
        ("model.w-momentum", r"shape \(2,\)"),
        ("other.w-momentum", "nothing named"),
    ]:
        with pytest.raises(RuntimeError, match=fault):
            graph.load_state_dict({"model": zeros, key: flow.ones(2)})
    assert graph.step() == [0.7, 0.6]


@pytest.mark.parametrize("is_split", [False, True])
def test_a_sparse_update_leaves_the_rows_that_were_not_looked_up(is_split):
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.dense = nn.Parameter(flow.ones(4, 1)), nn.Parameter(flow.ones(4, 1))

        def forward(self, ids):
            return self.table[ids].sum() + (self.dense[:1] * (ids == 0)).sum()

    model = Tables().to_global(RANKS, B) if is_split else Tables()
    graph = Train(model, optim.SGD(model.parameters(), lr=0.1, momentum=0.5), is_sparse=True)
    graph.config.enable_zero(is_split, shard_min_size=1)
    for row in (0, 1):
        graph(flow.tensor([row]).to_global(RANKS, B) if is_split else flow.tensor([row]))
    np.testing.assert_allclose(model.table.numpy().ravel(), [0.9, 0.9, 1, 1])
    np.testing.assert_allclose(model.dense.numpy().ravel(), [0.85, 1, 1, 1], rtol=1e-6)


def test_the_rates_are_printed_and_logged_on_request(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path), monkeypatch.setenv("ONEFLOW_DEBUG_MODE", "1")
    model, optimizer, scheduler = halving()
    scheduler.verbose = True
    Train(model, optimizer, scheduler).step(1.0, 1.0)
    (log,) = tmp_path.glob(f"log/*/{os.getpid()}-train_step2lr.csv")
    assert log.read_text().splitlines()[1:] == ["0, 0.100000", "1, 0.050000"]
    assert capsys.readouterr().out.endswith("Last step 1 adjusting learning rate to 0.05\n")


def test_what_a_graph_cannot_honour_is_refused_before_it_runs():
    class Own(optim.Optimizer):
        def step(self):
            pass

    class ByHand(schedulers.LRScheduler):
        def step(self):
            pass

    model, optimizer, _ = halving()
    half_clipped = optim.SGD([{"params": [model.w], "clip_grad_max_norm": 1}])
    with pytest.raises(NotImplementedError, match=r"optimizers of flow\.optim"):
        Train(model, Own(model.parameters(), {"lr": 1})).step()
    with pytest.raises(NotImplementedError, match="get_lr"):
        Train(model, optimizer, ByHand(optimizer)).step()
    with pytest.raises(TypeError, match="no LRScheduler"):
        Train(model, optimizer, schedulers.ReduceLROnPlateau(optimizer))
    with pytest.raises(ValueError, match="clip_grad_norm_type"):
        Train(model, half_clipped).step()
    assert model.w.item() == 1


def test_a_warm_up_that_cannot_meet_every_groups_schedule_is_refused():
    model = Pair()
    optimizer = optim.SGD([{"params": [model.w]}, {"params": [model.v], "lr": 1}], lr=0.1)
    schedulers.WarmupLR(schedulers.CosineDecayLR(optimizer, 10))
    with pytest.raises(ValueError, match="warm up differently"):
        schedulers.WarmupLR(schedulers.CosineAnnealingLR(optimizer, 10, eta_min=0.05))
