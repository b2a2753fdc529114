import copy

import numpy as np
import pytest
import torch
from support.models import RANKS, S0, B, assert_close, normal, spread

import refflow.eager as flow

FOLLOWING_PYTORCH = [
    "SGD(groups, lr=0.1, weight_decay=0.1)",
    "SGD(groups, lr=0.1, momentum=0.5, maximize=True)",
    "SGD(groups, lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.1)",
    "Adam(groups, lr=0.1, betas=(0.5, 0.7), weight_decay=0.1, amsgrad=True)",
    "AdamW(groups, lr=0.1, eps=0.01, weight_decay=0.1)",
    "Adagrad(groups, lr=0.1, lr_decay=0.3, weight_decay=0.1, initial_accumulator_value=0.5)",
    "Adadelta(groups, rho=0.7, eps=0.1, weight_decay=0.1, maximize=True)",
    "RMSprop(groups, lr=0.1, alpha=0.7, eps=0, weight_decay=0.1, centered=True)",
]
ALL = [*FOLLOWING_PYTORCH, "LAMB(groups, lr=0.1, weight_decay=0.1)"]


def trained(library, call, tensor, reloading=False):
    def made():
        groups = [{"params": weights[:1], "lr": 0.3}, {"params": weights[1:]}]
        return eval(call, vars(library.optim) | {"groups": groups})

    weights = [library.nn.Parameter(tensor(normal(*shape))) for shape in ((7, 4), (5,))]
    optimizer = made()
    for step in range(4):
        optimizer.zero_grad()
        sum((w.sin() * tensor(normal(*w.shape, seed=step))).sum() for w in weights).backward()
        norm = library.nn.utils.clip_grad_norm_(weights, 3.0)
        optimizer.step()
        if reloading:
            state, optimizer = optimizer.state_dict(), made()
            optimizer.load_state_dict(state)
    return [*weights, norm], optimizer


@pytest.mark.parametrize("call", FOLLOWING_PYTORCH)
def test_an_optimizer_follows_pytorch_even_if_it_is_reloaded_at_each_step(call):
    ours, theirs = trained(flow, call, flow.tensor, True), trained(torch, call, torch.tensor)
    for own, other in zip(ours[0], theirs[0], strict=True):
        assert_close(own, other)


@pytest.mark.parametrize("sbp", [S0, B, flow.sbp.partial_sum], ids=str)
@pytest.mark.parametrize("call", ALL)
def test_global_parameters_train_alike_and_their_state_lies_as_they_do(call, sbp):
    found, optimizer = trained(flow, call, lambda x: spread(x, sbp))
    for own, single in zip(found, trained(flow, call, flow.tensor)[0], strict=True):
        assert_close(own, single)
    for tensor in (found[0], *optimizer._state[found[0]].values()):
        assert (tensor.placement, tensor.sbp) == (RANKS, (sbp,))


@pytest.mark.parametrize("order", [0, 1, 2.5, float("inf"), float("-inf")])
def test_the_clipping_norm_is_pytorchs_across_placements(order):
    arrays = normal(4, 3), normal(5), normal(2, 2)
    placements = RANKS, flow.placement("cpu", [3, 4]), RANKS
    ours = [spread(x, S0, where) for x, where in zip(arrays, placements, strict=True)]
    theirs = [torch.tensor(x) for x in arrays]
    for x in (*ours, *theirs):
        x.requires_grad_().square().sum().backward()
    norm = flow.nn.utils.clip_grad_norm_(ours, 0.01, order)
    assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs, 0.01, order))
    assert_close(ours[1].grad, theirs[1].grad)


def test_lamb_takes_a_first_step_of_the_rate_times_the_weights_norm():
    weight = flow.nn.Parameter(flow.tensor([3.0, 4.0]))
    weight.grad = flow.tensor([0.2, -7.0])
    flow.optim.LAMB([weight], lr=0.1).step()
    assert weight.tolist() == pytest.approx([3 - 0.5 / 2**0.5, 4 + 0.5 / 2**0.5])


def test_an_optimizer_can_be_written_with_the_dispatch_calls(monkeypatch):
    class OwnAdam(flow.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})
            self._op = flow.stateful_op("adam_update").Input("model").Input("model_diff").Build()

        def step(self):
            self._state["step"] += 1
            for group in self.param_groups:
                for x in group.parameters:
                    state = self._state[x].setdefault("all", [flow.zeros_like(x) for _ in "mvx"])
                    flow._C.dispatch_adam_update(
                        self._op,
                        (x, x.grad, *state),
                        learning_rate=group["lr"],
                        bias_correction1=1 - 0.9 ** self._state["step"],
                        bias_correction2=1 - 0.999 ** self._state["step"],
                        l2=0.5,
                    )

    monkeypatch.setattr(flow.optim, "OwnAdam", OwnAdam, raising=False)
    ours = trained(flow, "OwnAdam(groups)", flow.tensor)[0]
    assert_close(ours[1], trained(torch, "Adam(groups, 0.1, weight_decay=0.5)", torch.tensor)[0][1])
    with pytest.raises(RuntimeError, match="not 'relu'"):
        flow.stateful_op("relu")


def rates(library, call, reloading=False):
    def made():
        optimizer = library.optim.SGD([library.zeros(1, requires_grad=True)], lr=0.5)
        return eval(call, vars(library.optim.lr_scheduler) | {"o": optimizer})

    scheduler, found = made(), []
    for metric in [5, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3, 1]:
        found.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step(*[metric] * ("Plateau" in call))
        if reloading:
            saved = copy.deepcopy([scheduler.state_dict(), scheduler.optimizer.state_dict()])
            scheduler = made()
            scheduler.load_state_dict(saved[0])
            scheduler.optimizer.load_state_dict(saved[1])
    return found


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("StepLR(o, 3, 0.5)", None),
        ("MultiStepLR(o, [2, 7], 0.5)", None),
        ("ExponentialLR(o, 0.8)", None),
        ("ConstantLR(o, 0.2, 4)", None),
        ("LinearLR(o, 0.2, 0.9, 6)", None),
        ("CosineAnnealingLR(o, 5, 0.1)", None),
        ("CosineAnnealingWarmRestarts(o, 2, 2, 0.1)", None),
        ("LambdaLR(o, lambda step: 1 / (1 + step))", None),
        ("ChainedScheduler([ConstantLR(o, 0.2, 4), ExponentialLR(o, 0.8)])", None),
        ("ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.1)", None),
        ("PolynomialLR(o, 9, 0.0, 2.0)", "PolynomialLR(o, 9, 2.0)"),
        ("CosineDecayLR(o, 13, 0.2)", "CosineAnnealingLR(o, 13, 0.1)"),
        (
            "WarmupLR(StepLR(o, 2), 0.1, 4, warmup_prefix=True)",
            "SequentialLR(o, [LinearLR(o, 0.1, 1, 4), StepLR(o, 2)], [4])",
        ),
    ],
)
def test_a_scheduler_follows_pytorch_even_if_it_is_reloaded_at_each_step(ours, theirs):
    np.testing.assert_allclose(rates(flow, ours, True), rates(torch, theirs or ours), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("SGD([x], lr=-1)", "lr cannot be negative"),
        ("Adam([x], betas=(0.9, 1))", "betas"),
        ("SGD([x * 2])", "non-leaf"),
        ("SGD([{'params': [x]}, {'params': x}])", "more than one"),
        ("SGD([x]).load_state_dict(SGD([]).state_dict())", "saved groups"),
    ],
)
def test_a_bad_option_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        eval(call, vars(flow.optim) | {"x": flow.ones(1, requires_grad=True)})
