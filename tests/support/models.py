"""Modules of refflow and of PyTorch that hold the same weights."""

import numpy as np
import torch

import refflow.eager as flow

RANKS = flow.placement("cpu", [0, 1, 2])
B, S0 = flow.sbp.broadcast, flow.sbp.split(0)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def as_array(tensor):
    return tensor.detach().numpy()


def give_weights(ours, theirs):
    theirs.load_state_dict({name: torch.tensor(x.numpy()) for name, x in ours.state_dict().items()})
    return theirs


def assert_close(ours, theirs, tolerance=1e-4):
    assert tuple(ours.shape) == tuple(theirs.shape)
    np.testing.assert_allclose(
        as_array(ours), as_array(theirs), rtol=tolerance, atol=tolerance / 10
    )


def assert_same_state(ours, theirs, tolerance=1e-4):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for own, other in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        assert_close(own, other, tolerance)


def spread(array, sbp=S0, placement=RANKS):
    return flow.tensor(array, placement=placement, sbp=sbp)


def mlp(nn=flow.nn):
    flow.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 3))
