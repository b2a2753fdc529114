"""Times the CUDA engine beside PyTorch and CuPy. With `--tiny`, the times mean nothing."""

import statistics
import sys
import time
import traceback

import cupy
import cupyx.scipy.special
import numpy as np
import torch

from refflow.core import autodiff, dtypes
from refflow.core.context import using
from refflow.core.op import as_tuple
from refflow.core.registry import OPS
from refflow.core.value import literal
from refflow.engines.loading import load_engine
from refflow.ops.shape.positions import positions_along
from refflow.ops.shape.shaping import full, swap_axes
from refflow.runtime.host import to_numpy

IS_TINY = "--tiny" in sys.argv
ROWS, COLUMNS, MATRIX = (6, 40, 9) if IS_TINY else (2**17, 1024, 4096)
BLOCK = (2, 3, 24) if IS_TINY else (4, 1024, 768)
DTYPES = [dtypes.float32] if IS_TINY else [dtypes.float64, dtypes.float32]
F = torch.nn.functional


def shared(value):
    """The same memory in PyTorch. Asking for it also runs any work that is pending."""
    return torch.as_tensor(value.data, device="cuda")


def finish(values):
    for value in as_tuple(values):
        _ = getattr(value.data, "__cuda_array_interface__", None)


def seconds(work, repeats=10, rounds=5):
    """The median over rounds of the wall time for one of several calls in a row."""
    work()
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times)


def uniform(shape, dtype, key):
    x = OPS["random_uniform"](full(shape, 0, dtype), literal(key, dtypes.int64), low=-1, high=2)
    finish(x)
    return x


def adam_by_formula(library, w, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * (g * g)
    return w - 0.01 / 0.5 * (m / (library.sqrt(v) / 0.25**0.5 + 1e-8)), m, v


def cupy_softmax(x):
    weights = cupy.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def cupy_layer_norm(x, gamma):
    centred = x - x.mean(-1, keepdims=True)
    return centred / cupy.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gamma + gamma


def contests(dtype):
    """Name, operands, passes over a full tensor, then refflow's, PyTorch's and CuPy's way."""
    x, y, z = (uniform((ROWS, COLUMNS), dtype, key) for key in range(3))
    row, square = uniform((COLUMNS,), dtype, 3), y * y
    a, b = (uniform((MATRIX, MATRIX), dtype, key) for key in (4, 5))
    total, erf = OPS["reduce_sum"], cupyx.scipy.special.erf
    alike = {
        "add": ((x, y), 3, lambda x, y: x + y),
        "scale": ((x,), 2, lambda x: x * 3),
        "add a row": ((x, row), 2, lambda x, y: x + y),
    }
    for name, (operands, passes, function) in alike.items():
        yield name, operands, passes, function, function, function
    yield "exp", (x,), 2, OPS["exp"], torch.exp, cupy.exp
    yield "sum, all", (x,), 1, total, torch.sum, cupy.sum
    yield "sum, rows", (x,), 1, lambda x: total(x, axes=(1,)), *[lambda x: x.sum(1)] * 2
    yield "sum, columns", (x,), 1, lambda x: total(x, axes=(0,)), *[lambda x: x.sum(0)] * 2
    yield "max, all", (x,), 1, OPS["reduce_max"], torch.max, cupy.max
    yield "gelu", (x,), 2, OPS["gelu"], F.gelu, lambda x: 0.5 * x * (1 + erf(x * 0.5**0.5))
    yield (
        "adam",
        (x, y, z, square),
        7,
        lambda *state: OPS["adam_update"](*state, 0.01, 0.5, 0.25),
        lambda *state: adam_by_formula(torch, *state),
        lambda *state: adam_by_formula(cupy, *state),
    )
    yield "softmax", (x,), 2, OPS["softmax"], lambda x: x.softmax(-1), cupy_softmax
    yield (
        "layer_norm",
        (x, row),
        2,
        lambda x, gamma: OPS["layer_norm"](x, gamma, gamma),
        lambda x, gamma: F.layer_norm(x, (COLUMNS,), gamma, gamma),
        cupy_layer_norm,
    )
    yield "matmul", (a, b), 0, *[lambda a, b: a @ b] * 3


def first(result):
    return result[0] if isinstance(result, tuple) else result


def time_contest(name, operands, passes, ours, in_torch, in_cupy, copy_rate):
    tensors = [shared(x) for x in operands]
    arrays = [cupy.asarray(x.data) for x in operands]
    got, wanted = shared(first(ours(*operands))), first(in_torch(*tensors))
    error = float((got - wanted).abs().max() / wanted.abs().max())
    assert error < 1000 * operands[0].dtype.roundoff, f"{name} differs from PyTorch by {error}"
    assert torch.equal(got, shared(first(ours(*operands)))), f"{name} varies between runs"
    own = seconds(lambda: finish(ours(*operands)))
    peers = seconds(lambda: in_torch(*tensors)), seconds(lambda: in_cupy(*arrays), 2, 3)
    if passes:
        rate = f"{passes * operands[0].type.bytes / own / copy_rate:.0%} of copy"
    else:
        rate = f"{2 * MATRIX**3 / own / 1e12:.1f} TFLOP/s"
    print(f"| {name} | {own * 1e3:.3f} | {rate} | {peers[0] * 1e3:.3f} | {peers[1] * 1e3:.3f} |")


def time_ops():
    """Returns how many failed. One that fails does not cost the others their figures."""
    source = torch.randn(2 * ROWS * COLUMNS, device="cuda")
    target = torch.empty_like(source)
    copy_rate = 2 * source.nbytes / seconds(lambda: target.copy_(source))
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy_rate / 1e12:.2f} TB/s")
    failures = 0
    for dtype in DTYPES:
        print(f"\n| {dtype.name} | refflow, ms | rate | PyTorch, ms | CuPy, ms |")
        print("| --- " * 5 + "|")
        for contest in contests(dtype):
            try:
                time_contest(*contest, copy_rate)
            except Exception:
                failures += 1
                print(f"FAILED {contest[0]}\n{traceback.format_exc()}")
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
    return failures


def gpt2_step(x, weights, heads=12):
    """Forward, backward and SGD for one block of GPT-2's smallest model."""
    batch, length, width = x.shape
    leaves = [autodiff.track(weight) for weight in weights]
    query, key, value, out, up, down, gamma, beta = leaves

    def by_head(h):
        return swap_axes(OPS["reshape"](h, shape=(batch, length, heads, -1)), 1, 2)

    h = OPS["layer_norm"](x, gamma, beta)
    scores = by_head(h @ query) @ swap_axes(by_head(h @ key), 2, 3) * (width / heads) ** -0.5
    is_past = positions_along(0, length, 2) >= positions_along(1, length, 2)
    mixed = OPS["softmax"](OPS["where"](is_past, scores, -1e4)) @ by_head(h @ value)
    x = x + OPS["reshape"](swap_axes(mixed, 1, 2), shape=x.shape) @ out
    x = x + OPS["gelu"](OPS["layer_norm"](x, gamma, beta) @ up) @ down
    loss = OPS["reduce_mean"](x * x)
    gradients = autodiff.gradients([(loss, full((), 1, loss.dtype))], leaves)
    updated = [OPS["sgd_update"](w, dw, 0.1) for w, dw in zip(weights, gradients, strict=True)]
    finish(tuple(updated))
    return updated


def time_gpt2_block(dtype, batch, length, width):
    shapes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width), (width,), (width,)]
    times, weights = {}, {}
    for engine, counts in {"cuda": (3, 3), "numpy": (1, 1)}.items():
        with using(engine=load_engine(engine)):
            x = uniform((batch, length, width), dtype, 0)
            start = [
                (uniform(shape, dtype, key) - 0.5) * 0.05 for key, shape in enumerate(shapes, 1)
            ]
            finish(tuple(start))
            times[engine] = seconds(lambda x=x, start=start: gpt2_step(x, start), *counts)
            weights[engine] = to_numpy(gpt2_step(x, start)[0])
    np.testing.assert_allclose(weights["cuda"], weights["numpy"], atol=100 * dtype.roundoff)
    print(
        f"GPT-2 block step in {dtype.name}, {batch} x {length} tokens: "
        f"{times['cuda'] * 1e3:.1f} ms, {times['numpy'] / times['cuda']:.0f}x the numpy engine"
    )


if __name__ == "__main__":
    with using(engine=load_engine("cuda")):
        failures = time_ops()
        print()
        for dtype in DTYPES:
            time_gpt2_block(dtype, *BLOCK)
    sys.exit(bool(failures))
