"""Trains a small model on the CUDA engine and on the numpy engine, and compares the results."""

import argparse

import numpy as np

from refflow import eager as flow
from refflow import lazy
from refflow.core.context import using
from refflow.engines.loading import load_engine
from refflow.lazy import typing as tp

STEPS = 3
X, TARGET = (np.random.default_rng(0).standard_normal((5, n), np.float32) for n in (4, 2))


def new_model():
    flow.manual_seed(0)
    return flow.nn.Sequential(flow.nn.Linear(4, 3), flow.nn.ReLU(), flow.nn.Linear(3, 2))


def eagerly():
    model = new_model().to("cuda")
    optimizer = flow.optim.Adam(model.parameters(), 0.1)
    x, target = (flow.tensor(array, device="cuda") for array in (X, TARGET))
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = flow.nn.functional.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        yield loss.numpy()
    yield from (weight.numpy().copy() for weight in model.parameters())


def as_a_graph():
    """The weights are split over two ranks, so that the second product gives partial sums."""
    ranks, split, whole = flow.placement("cuda", [0, 1]), flow.sbp.split, flow.sbp.broadcast
    model = new_model().to_global(ranks, whole)
    for layer, axis in ((model[0], 0), (model[2], 1)):
        layer.weight = flow.nn.Parameter(layer.weight.detach().to_global(sbp=split(axis)))

    class Step(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.model = model
            self.add_optimizer(flow.optim.SGD(model.parameters(), 0.1, momentum=0.9))

        def build(self, x, target):
            loss = flow.nn.functional.mse_loss(self.model(x), target)
            loss.backward()
            return loss

    step = Step()
    x, target = (flow.tensor(array, placement=ranks, sbp=whole) for array in (X, TARGET))
    for _ in range(STEPS):
        yield step(x, target).numpy()
    yield from (weight.numpy().copy() for weight in model.parameters())


def as_a_lazy_job():
    """The batch is split over two ranks."""
    lazy.clear_default_session()
    lazy.config.gpu_device_num(2)

    @lazy.global_function(type="train")
    def step(
        x: tp.Numpy.Placeholder(X.shape), target: tp.Numpy.Placeholder(TARGET.shape)
    ) -> tp.Numpy:
        start = lazy.random_normal_initializer(seed=1)
        y = lazy.layers.dense(x, 2, lazy.nn.relu, kernel_initializer=start, name="dense")
        loss = lazy.math.reduce_mean(lazy.math.square(y - target))
        schedule = lazy.optimizer.PiecewiseConstantScheduler([], [0.1])
        lazy.optimizer.SGD(schedule, momentum=0).minimize(loss)
        return loss

    for _ in range(STEPS):
        yield step(X, TARGET)
    yield from (variable.numpy() for variable in lazy.get_all_variables().values())


WAYS = {"eager": eagerly, "graph": as_a_graph, "lazy": as_a_lazy_job}


def results(way, engine):
    with using(engine=load_engine(engine)):
        return list(WAYS[way]())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="+", choices=WAYS)
    for way in parser.parse_args().ways:
        got, wanted = results(way, "cuda"), results(way, "numpy")
        for a, b in zip(got, wanted, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, err_msg=way)
        assert got[STEPS - 1] < got[0], f"{way}: the loss did not fall"
        print(f"{way}: the losses and weights of {STEPS} steps agree with the numpy engine's")
