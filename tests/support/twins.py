"""Runs one program in refflow and in PyTorch, and compares results and gradients."""

import numpy as np
import torch

import refflow.eager as flow

SHAPES = {"a": (4, 6), "b": (4, 6), "c": (2, 3, 4), "v": (6,), "m": (4, 4), "s": (), "e": (0, 3)}


def evaluate(library, program, place=lambda x, name: x):
    """`program` is statements and a last expression, over the inputs of SHAPES and some indices."""
    random = np.random.default_rng(0)
    arrays = {name: np.asarray(random.uniform(0.2, 0.9, shape)) for name, shape in SHAPES.items()}
    arrays |= {"i": random.integers(0, 4, (4, 6)), "k": np.array([2, 0, 3])}
    arrays["mask"] = random.random((4, 6)) < 0.5
    inputs = {name: place(library.tensor(array), name) for name, array in arrays.items()}
    leaves = {name: inputs[name].requires_grad_() for name in SHAPES}
    *statements, expression = program.split("; ")
    scope = {"flow": library, "np": np, "nan": np.nan, "inf": np.inf, **inputs}
    exec("\n".join(statements), scope)
    results = eval(f"({expression})", scope)
    found = {}
    for position, y in enumerate(results if isinstance(results, tuple | list) else [results]):
        found[f"result {position}"] = y.detach().numpy() if library.is_tensor(y) else np.array(y)
        if getattr(y, "requires_grad", False):
            weights = random.uniform(-1, 1, tuple(y.shape))
            y.backward(y.new_tensor(np.asarray(weights)), retain_graph=True)
    for name, x in leaves.items():
        found[f"d{name}"] = np.zeros(SHAPES[name]) if x.grad is None else x.grad.numpy()
    return found


def assert_as_in_pytorch(program, place=lambda x, name: x):
    ours, theirs = evaluate(flow, program, place), evaluate(torch, program)
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        tolerance = 1e-9 if expected.dtype == np.float64 else 1e-5
        np.testing.assert_allclose(
            ours[name], expected, tolerance, tolerance, err_msg=f"{name} of {program}", strict=True
        )


def split_over_three(x, name):
    """Uneven pieces, and other SBPs for the two operands of one op."""
    sbp = flow.sbp.split(x.ndim - 1 if name == "b" else 0) if x.ndim else flow.sbp.broadcast
    return flow.tensor(x.numpy(), placement=flow.placement("cpu", [0, 1, 2]), sbp=sbp)
