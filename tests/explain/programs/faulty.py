"""A small training run, on a refflow in which one distribution fault can be planted.

faulty.py RANKS [FAULT]
"""

import sys

import numpy as np

import refflow.eager as flow
from refflow.core.registry import OPS
from refflow.core.sharding import B, P, Signature, split
from refflow.runtime import sharded


def mean_of_uneven_means(plant):
    def on_shard(shard, x, **attrs):
        return OPS["reduce_mean"](x, **attrs) / 3

    plant(OPS["reduce_mean"], "sharding_rule", lambda x, **_: [Signature((split(0),), (P,))])
    plant(OPS["reduce_mean"], "shard_formula", on_shard)


def bias_on_each_partial(plant):
    rule = OPS["add"].sharding_rule
    plant(OPS["add"], "sharding_rule", lambda *xs: [Signature((P, B), (P,)), *rule(*xs)])


def no_backward_reduction(plant):
    rule = OPS["outer_sum"].sharding_rule
    unreduced = Signature((split(0), split(0)), (B,))
    plant(OPS["outer_sum"], "sharding_rule", lambda a, b: [unreduced, *rule(a, b)])


def drifting_replica(plant):
    fill = sharded._fill

    def drifting(results, op, *rest):
        fill(results, op, *rest)
        weight = results[0]
        if op.name == "sgd_update" and weight.layout.sbp == (B,) and 2 in weight.data:
            weight.data[2] = weight.data[2] * np.float32(1.00001)

    plant(sharded, "_fill", drifting)


def no_shard_offset(plant):
    formula = OPS["gather"].shard_formula

    def on_shard(shard, *inputs, **attrs):
        table, *others = shard.inputs
        at_zero = table._replace(start=(0,) * len(table.start))
        return formula(shard._replace(inputs=(at_zero, *others)), *inputs, **attrs)

    plant(OPS["gather"], "shard_formula", on_shard)


def train(ranks, rate=0.1, steps=2):
    """With no ranks, on local tensors."""
    random = np.random.default_rng(0)
    whole, rows, columns = flow.sbp.broadcast, flow.sbp.split(0), flow.sbp.split(1)

    def spread(x, sbp):
        return x.to_global(flow.placement("cpu", list(range(ranks))), sbp) if ranks else x

    def parameter(sbp, *shape):
        values = flow.tensor(random.normal(size=shape), dtype=flow.float32)
        return spread(spread(values, whole), sbp).requires_grad_()

    table, first = parameter(rows, 9, 4), parameter(whole, 4, 5)
    second, bias = parameter(rows, 5, 2), parameter(whole, 2)
    ids = spread(flow.tensor([0, 4, 8, 2, 7, 5, 1]), whole)
    optimizer = flow.optim.SGD([table, first, second, bias], lr=rate)
    for _ in range(steps):
        embedded = flow.nn.functional.embedding(ids, table)
        hidden = spread(embedded, rows) @ first
        partial = spread(hidden.tanh(), columns) @ second
        scores = partial + bias
        loss = spread(scores, rows).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    for fault in sys.argv[2:]:
        globals()[fault](setattr)
    train(int(sys.argv[1]))
