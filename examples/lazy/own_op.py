"""An op of one's own, declared as refflow's are and called through `user_op_builder`."""

import numpy as np

import refflow.lazy as flow
from refflow.core.op import Kind, primitive
from refflow.core.sharding import splits
from refflow.ops.logic import where


@primitive(Kind.ELEMENTWISE)
def ccrelu(x):
    """max(x, 0)."""
    return np.maximum(x, 0)


@ccrelu.result_type
def ccrelu_type(x):
    return x


@ccrelu.vjp("x")
def ccrelu_gradient(dy, y):
    return where(y > 0, dy, 0)


@ccrelu.sharding
def ccrelu_sharding(x):
    return splits([range(x.ndim)], range(x.ndim))


flow.config.gpu_device_num(2)


@flow.global_function(type="train")
def job(x: flow.typing.Numpy.Placeholder((4,))) -> flow.typing.Numpy:
    x += flow.get_variable("offset", (4,))
    op = flow.user_op_builder("mine").Op("ccrelu").Input("x", [x]).Output("y").Build()
    y = op.InferAndTryRun().SoleOutputBlob()
    flow.watch_diff(x, "gradient")
    flow.optimizer.SGD(flow.optimizer.PiecewiseConstantScheduler([], [0.1])).minimize(y)
    return y


print(job(np.array([-2, -1, 1, 2], np.float32)))
