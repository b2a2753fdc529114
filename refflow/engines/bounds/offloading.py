"""Lets another engine, such as the GPU's, compute the reference's large matrix products.

Any other op does so little for each element that the copies there and back would cost more.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from refflow.core.dtypes import Array, float64
from refflow.core.errors import RefflowError
from refflow.core.value import TensorType, Value
from refflow.engines.loading import load_engine
from refflow.ops.linalg.matrix_products import matmul, matmul_type

REFERENCE_VARIABLE = "REFFLOW_REFERENCE_ENGINE"
"""A variable reaches all the threads and processes that answer cases."""

_TERMS_PER_ELEMENT = 64
"""With fewer multiplications for each element that is copied, the host is not worth relieving."""
_LEAST_TERMS = 2**24


def helping_engine() -> str | None:
    """Its name, unless the host is left to itself."""
    name = os.environ.get(REFERENCE_VARIABLE)
    return None if name in ("", "numpy") else name


def ask_for_help(name: str) -> None:
    """The engine is tried in a child, since a process that has used a GPU can no longer fork."""
    os.environ[REFERENCE_VARIABLE] = name
    if helping_engine():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            pool.submit(_try_loading, name).result()


def _try_loading(name: str) -> None:
    load_engine(name)


def offloaded_product(a: Array, b: Array) -> Array | None:
    """None leaves it to the host."""
    if (name := helping_engine()) is None or a.dtype != np.float64:
        return None
    types = [TensorType(x.shape, float64) for x in (a, b)]
    result = matmul_type(*types)
    terms = result.size * a.shape[-1]
    if terms < max(_LEAST_TERMS, _TERMS_PER_ELEMENT * (a.size + b.size + result.size)):
        return None
    weights = np.random.default_rng(0).uniform(1, 2, (b.shape[-1], 1))
    magnitude = abs(a) @ (abs(b) @ weights)
    if not (magnitude < 2.0**1000).all():  # NaN and infinity could not be checked
        return None
    engine = load_engine(name)
    operands = [Value(engine.put(x), type) for x, type in zip((a, b), types, strict=True)]
    product = engine.get(engine.run(matmul, operands, {}, result))

    # Freivalds' check. The engine may be the very backend that this answer is to judge.
    roundings = 4 * (a.shape[-1] + b.shape[-1])
    slack = roundings * float64.roundoff * magnitude + 2.0**-1000
    if not (abs(product @ weights - a @ (b @ weights)) <= slack).all():
        raise RefflowError(
            f"the {name} engine gave a wrong product of {types[0]} and {types[1]}, "
            "so it cannot compute references"
        )
    return product
