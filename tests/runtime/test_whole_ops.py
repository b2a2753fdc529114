"""The numpy engine's own algorithms for composites, against PyTorch or the formulas."""

import tracemalloc

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import refflow.eager as flow
from refflow.core import autodiff, dtypes
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.op import as_tuple
from refflow.core.registry import OPS
from refflow.dist.layout import Layout, Placement
from refflow.engines import threads
from refflow.engines.counting import CountingEngine
from refflow.engines.layers import convolution, depthwise, norms, pooling, products
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.relayout import to_layout
from refflow.runtime.whole_ops import WAYS, normalizations, windowed


@pytest.fixture
def taken(monkeypatch):
    """The ops whose own ways have given a result."""
    names = set()
    for op, way in WAYS.items():

        def run(*arguments, op=op, way=way):
            result = way.run(*arguments)
            names.update([op.name] * (result is not None))
            return result

        monkeypatch.setitem(WAYS, op, way._replace(run=run))
    return names


def by_formula(function, *arguments, **attrs):
    with using(engine=CountingEngine()):
        return function(*arguments, **attrs)


@pytest.fixture(autouse=True)
def on_small_tensors(monkeypatch):
    monkeypatch.setattr(windowed, "_LARGE", 0)
    monkeypatch.setattr(normalizations, "_LARGE", 2**13)


@pytest.fixture
def small_blocks(monkeypatch):
    for module, name, size in [
        (convolution, "_COPIED", 1),
        (convolution, "_LEAST_PLACES", 50),
        (depthwise, "_PRODUCT", 9000),
        (depthwise, "_BLOCK", 20000),
        (norms, "_BLOCK", 3000),
        (norms, "_RUN", 16),
        (pooling, "_RESULTS", 1000),
    ]:
        monkeypatch.setattr(module, name, size)


def assert_as_in_torch(function, *arrays):
    found = []
    for library in (flow, torch):
        inputs = [library.tensor(each, requires_grad=True) for each in arrays]
        y = function(library.nn.functional, *inputs)
        found.append([y.detach(), *library.autograd.grad(y.sin().sum(), inputs)])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-9)


@pytest.mark.parametrize(("groups", "depth", "filters"), [(3, 1, 3), (1, 3, 4), (2, 2, 6)])
@pytest.mark.parametrize("seed", range(60))
def test_convolution_and_its_gradients(seed, groups, depth, filters, taken, small_blocks):
    random = np.random.default_rng(seed)
    rank = seed % 3 + 1
    kernel, dilations = random.integers(1, 6 - rank // 3 * 2, rank), random.integers(1, 4, rank)
    space = (kernel - 1) * dilations + random.integers(1, [400, 40, 9][rank - 1], rank)
    options = {"stride": random.integers(1, 5, rank), "padding": random.integers(0, 4, rank)}
    options = {name: tuple(x.tolist()) for name, x in (options | {"dilation": dilations}).items()}
    assert_as_in_torch(
        lambda F, *inputs: getattr(F, f"conv{rank}d")(*inputs, groups=groups, **options),
        random.normal(size=(3, groups * depth, *space)),
        random.normal(size=(filters, depth, *kernel)),
    )
    assert taken == {f"conv{rank}d", "conv_transpose", "conv_filter_gradient"}


def test_the_gradient_through_a_kernel_as_long_as_the_signal_takes_little_memory():
    length = 20_000
    random = np.random.default_rng(0)
    tracemalloc.start()
    assert_as_in_torch(
        lambda F, *inputs: F.conv2d(*inputs),
        random.normal(size=(1, 1, 2, length + 2)),
        random.normal(size=(1, 1, 2, length)),
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2000 * length


@pytest.mark.parametrize("special", [0, np.nan, -np.inf])
@pytest.mark.parametrize("seed", range(24))
def test_max_pooling_finds_the_first_of_equal_elements(seed, special, taken, small_blocks):
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    kernel, strides, dilations = (tuple(random.integers(1, 4, rank).tolist()) for _ in range(3))
    attrs = {"kernel": kernel, "strides": strides, "dilations": dilations}
    attrs |= {"pads": tuple((size // 2, size // 3) for size in kernel)}
    attrs |= {"ceil_mode": seed % 2 == 0, "channels_last": seed % 5 == 0}
    array = random.integers(-4, 2, (20, 12, *random.integers(9, 14, rank))).astype(np.float32)
    array[0] = special
    x = from_numpy(array, dtypes.float16 if seed % 4 == 0 else dtypes.float32)
    x = OPS["transpose"](x, perm=(1, 0, *range(2, x.ndim))) if seed > 11 else x
    for op in OPS["max_pool"], OPS["max_pool_indices"]:
        both = op(x, **attrs), by_formula(op, x, **attrs)
        np.testing.assert_array_equal(*map(to_numpy, both), strict=True)
    assert "max_pool" in taken
    assert special or "max_pool_indices" in taken


NORMS = {
    "batch_norm_training": (
        6,
        lambda F, x, *affine: F.batch_norm(x, None, None, *affine, training=True),
    ),
    "layer_norm": (45, lambda F, x, *affine: F.layer_norm(x, (45,), *affine)),
    "group_norm": (6, lambda F, x, *affine: F.group_norm(x, 2, *affine)),
}


@pytest.mark.parametrize("parameters", range(3))
@pytest.mark.parametrize("name", NORMS)
def test_normalisations_and_their_gradients(name, parameters, taken, small_blocks):
    random, (size, function) = np.random.default_rng(0), NORMS[name]
    x = random.normal(5, size=(4, 6, 9, 45))
    assert_as_in_torch(function, x, *random.normal(size=(parameters, size)))
    assert taken == {name}


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float64], ids=str)
@pytest.mark.parametrize(
    ("name", "vectors", "attrs"),
    [
        ("batch_norm", [6] * 4, {}),
        ("batch_norm_training", [45] * 2, {"axis": -1}),
        ("sync_batch_norm", [4], {"axis": 0}),
        ("rms_norm", [(9, 45)], {"begin_axis": 2}),
        ("instance_norm", [6] * 2, {"epsilon": 0.5}),
    ],
)
def test_normalisations_give_their_formulas_results(name, vectors, attrs, dtype, taken):
    random = np.random.default_rng(0)
    x, dy = (from_numpy(random.normal(size=(4, 6, 9, 45)), dtype) for _ in range(2))
    others = [from_numpy(random.uniform(1, 2, shape), dtype.accumulator) for shape in vectors]

    def results():
        inputs = [autodiff.track(each) for each in (x, *others)]
        y, *statistics = as_tuple(OPS[name](*inputs, **attrs))
        untracked = as_tuple(OPS[name](x, *others, **attrs))
        return [y, *statistics, *untracked, *autodiff.gradients([(y, dy)], inputs)]

    for ours, theirs in zip(results(), by_formula(results), strict=True):
        assert ours.type == theirs.type
        arrays = [to_numpy(each).astype(float) for each in (ours, theirs)]
        np.testing.assert_allclose(*arrays, rtol=1e-2 if dtype.is_half else 1e-9, atol=1e-4)
    assert taken == {name}


def test_hooks_see_what_a_normalisation_saves():
    x, sizes = flow.randn(200, 64, requires_grad=True), []
    with flow.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        flow.nn.functional.layer_norm(x, (64,))
    assert x.numel() in sizes


def test_a_normalisation_is_differentiated_twice():
    random, found = np.random.default_rng(0), []
    arrays = random.normal(size=(200, 64)), random.normal(size=64)
    for library in (flow, torch):
        x, gamma = (library.tensor(each, requires_grad=True) for each in arrays)
        y = library.nn.functional.layer_norm(x, (64,), gamma)
        (dx,) = library.autograd.grad(y.sin().sum(), x, create_graph=True)
        found.append(library.autograd.grad(dx.square().sum(), gamma)[0].numpy())
    np.testing.assert_allclose(*found, rtol=1e-9)


@pytest.mark.parametrize("rows", [3, 1000])
@pytest.mark.parametrize("sbp", ["S(0)", "S(1)", "B", "P"])
def test_gradients_of_a_normalisation_on_shards(sbp, rows):
    """Of three rows, the fourth rank has none."""
    random, placement = np.random.default_rng(0), Placement.of("cpu", range(4))
    width = 30_000 // rows
    arrays = *random.normal(size=(2, rows, 3 * width)), *random.normal(size=(2, 3 * width))

    def gradients(own, others):
        layouts = own, others, others, others
        x, dy, *affine = (
            to_layout(from_numpy(a), to) for a, to in zip(arrays, layouts, strict=True)
        )
        inputs = [autodiff.track(each) for each in (x, *affine)]
        return map(to_numpy, autodiff.gradients([(OPS["layer_norm"](*inputs), dy)], inputs))

    found = gradients(Layout.of(placement, [sbp]), placement.broadcast())
    for ours, theirs in zip(found, by_formula(gradients, None, None), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_batch_statistics_are_each_ranks_own_and_an_empty_shard_adds_nothing():
    random, placement = np.random.default_rng(0), Placement.of("cpu", range(4))
    x, dy = (
        to_layout(from_numpy(random.normal(size=(3, 2, 5000))), Layout.of(placement, ["S(0)"]))
        for _ in range(2)
    )
    affine = [to_layout(from_numpy(random.normal(size=2)), placement.broadcast()) for _ in range(2)]

    def gradients():
        inputs = [autodiff.track(each) for each in (x, *affine)]
        y, *_ = OPS["batch_norm_training"](*inputs)
        return [*map(to_numpy, autodiff.gradients([(y, dy)], inputs))]

    for ours, theirs in zip(gradients(), by_formula(gradients), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9, equal_nan=False)


def network():
    flow.manual_seed(0)
    layers = [flow.nn.Conv2d(16, 48, 3, padding=1), flow.nn.BatchNorm2d(48)]
    layers += [flow.nn.Conv2d(48, 48, 3, 2, groups=48), flow.nn.Flatten(2)]
    layers += [flow.nn.LayerNorm(361), flow.nn.Linear(361, 777), flow.nn.Linear(777, 300)]
    return flow.nn.Sequential(*layers), flow.randn(3, 16, 40, 40)


@pytest.mark.parametrize(
    ("a", "b"),
    [((20, 300), (300, 2000)), ((7, 130, 90), (1, 90, 400)), ((3, 300, 500), (500, 333))],
)
def test_a_product_in_tiles(a, b):
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in (a, b))
    for right in b, b.mT.copy().mT:
        np.testing.assert_array_equal(products.matmul(a, right), a @ b, strict=True)


def test_no_result_depends_on_the_number_of_threads(small_blocks):
    found = set()
    for count in (1, 2, 3):
        model, x = network()
        with threads.limited(count), threadpool_limits(count, "blas"):
            model(x).square().sum().backward()
            assert {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"} == {
                count
            }
        found.add(b"".join(weight.grad.numpy().tobytes() for weight in model.parameters()))
    assert len(found) == 1


def test_a_training_graph_takes_the_same_steps_as_eager_mode():
    class Step(flow.nn.Graph):
        def __init__(self, model):
            super().__init__()
            self.model = model
            self.add_optimizer(flow.optim.SGD(model.parameters(), 0.01))

        def build(self, x):
            (loss := self.model(x).square().mean()).backward()
            return loss

    (model, x), graph = network(), Step(network()[0])
    optimizer = flow.optim.SGD(model.parameters(), 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        assert graph(x).item() == loss.item()


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.float32], ids=str)
@pytest.mark.parametrize("special", [1, np.inf])
def test_channels_last_half_precision_and_infinities(dtype, special, taken, small_blocks):
    random = np.random.default_rng(0)
    x, weight = (random.integers(1, 3, shape) * 1.0 for shape in [(1, 20, 20, 8), (8, 3, 3, 1)])
    x[0, 4, 0, 1] = weight[2, 0, 0, 0] = special
    x, weight = from_numpy(x, dtype), from_numpy(weight, dtype)
    attrs = {"strides": (1, 1), "pads": ((0, 0), (0, 0)), "dilations": (1, 1)}
    attrs |= {"groups": 8, "channels_last": True}
    dy = from_numpy(np.ones((1, 18, 18, 8)), dtype)
    for name, operands, more in [
        ("conv2d", (x, weight), {}),
        ("conv_transpose", (dy, weight), {"output_padding": (0, 0)}),
        ("conv_filter_gradient", (x, dy), {"kernel": (3, 3)}),
    ]:
        both = (
            OPS[name](*operands, **attrs, **more),
            by_formula(OPS[name], *operands, **attrs, **more),
        )
        np.testing.assert_array_equal(*map(to_numpy, both), strict=True)
    assert len(taken) == (3 if special == 1 else 2)


def test_a_compiled_graph_keeps_the_bits(taken, small_blocks):
    class Forward(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def build(self, x):
            return self.layer(x)

    layer, x = flow.nn.Conv2d(8, 8, 3, groups=8), flow.randn(2, 8, 20, 20)
    graph = Forward()
    assert {graph(x).numpy().tobytes() for _ in range(3)} == {layer(x).numpy().tobytes()}
    assert taken == {"conv2d"}


@pytest.mark.parametrize("dtype", dtypes.NUMBERS, ids=str)
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_keeps_ties_zeros_and_nans_in_order(dtype, largest, taken):
    random = np.random.default_rng(0)
    pool = [*range(1, 100), *([0.0, -0.0, np.nan, np.inf, -np.inf] * dtype.is_floating_point)]
    x = from_numpy(random.choice(pool, (3, 200, 150)), dtype)
    for axis in (1, -1):
        attrs = {"k": 6, "axis": axis, "largest": largest}
        for pair in zip(
            OPS["top_k"](x, **attrs), by_formula(OPS["top_k"], x, **attrs), strict=True
        ):
            assert to_numpy(pair[0]).tobytes() == to_numpy(pair[1]).tobytes()
    assert taken == {"top_k"}


def test_gradients_of_top_k_and_of_large_matrices(taken):
    array, found = np.random.default_rng(0).normal(size=(2, 40, 40)) / 4, []
    for library in (flow, torch):
        x = library.tensor(array, requires_grad=True)
        ys = x.topk(2)[0], library.linalg.det(x), library.linalg.inv(x)
        found.append([library.autograd.grad((y * y).sum(), x)[0].numpy() for y in ys])
    np.testing.assert_allclose(*found, rtol=1e-7)
    assert taken == {"top_k", "determinant", "cofactors", "inverse"}


def test_a_large_singular_matrix_is_left_to_the_formula(taken):
    array = np.random.default_rng(0).normal(size=(20, 20))
    array[3] = array[9]
    assert to_numpy(OPS["determinant"](from_numpy(array))) == 0
    array[3] = 0
    with pytest.raises(OpError, match="singular"):
        OPS["inverse"](from_numpy(array))
    assert not taken


@pytest.mark.parametrize(
    ("name", "dtype", "attrs"),
    [
        ("gelu", dtypes.float16, {}),
        ("leaky_relu", dtypes.bfloat16, {"slope": 0.3}),
        ("to_float8", dtypes.float32, {}),
        ("to_float8", dtypes.float32, {"format": "e5m2", "saturates": False}),
        ("from_float8", dtypes.uint8, {}),
    ],
)
def test_a_table_gives_the_formulas_bits(name, dtype, attrs):
    bits = np.arange(2**16)[:, None] << 16 | [0, 1, 0x8000, 0xFFFF]
    bits = bits if dtype.bytes == 4 else bits >> 16
    x = from_numpy(bits.astype(f"u{dtype.bytes}").view(dtype.numpy))
    both = OPS[name](x, **attrs), by_formula(OPS[name], x, **attrs)
    assert to_numpy(both[0]).tobytes() == to_numpy(both[1]).tobytes()
