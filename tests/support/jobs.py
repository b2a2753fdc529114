"""Short ways to build lazy jobs."""

import inspect

import numpy as np

import refflow.lazy as flow
from refflow.core.dtypes import of_array

Placeholder = flow.typing.Numpy.Placeholder
ListPlaceholder = flow.typing.ListNumpy.Placeholder


def constant_rate(rate):
    return flow.optimizer.PiecewiseConstantScheduler([], [rate])


def sgd(rate, momentum=0, **options):
    return flow.optimizer.SGD(constant_rate(rate), momentum=momentum, **options)


def ones(name, *shape, **options):
    return flow.get_variable(name, shape, initializer=flow.ones_initializer(), **options)


def variable(name):
    return flow.get_all_variables()[name].numpy()


def config_with(**options):
    config = flow.FunctionConfig()
    for name, value in options.items():
        getattr(config, name)(value)
    return config


def job_of(body, *arrays, type="predict", config=None):
    """A job whose placeholders are like the arrays, and which returns arrays."""

    def job(*blobs):
        return body(*blobs)

    annotations = [Placeholder(np.shape(x), of_array(np.asarray(x))) for x in arrays]
    job.__signature__ = inspect.Signature(
        [
            inspect.Parameter(f"x{n}", inspect.Parameter.POSITIONAL_ONLY, annotation=annotation)
            for n, annotation in enumerate(annotations)
        ],
        return_annotation=flow.typing.Bundle[flow.typing.Numpy],
    )
    return flow.global_function(type, config)(job)


def run(body, *arrays, **options):
    return job_of(body, *arrays, **options)(*arrays)
