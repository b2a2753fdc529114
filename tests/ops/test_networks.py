"""Network ops against PyTorch over random geometry, and what no golden can fix."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from refflow.core import autodiff
from refflow.core.errors import OpError
from refflow.ops.index import scattering
from refflow.ops.index.selection import categorical_ordinal_encode, nms
from refflow.ops.nn import adaptive_pooling, convolution, grid_sampling, pooling, resizing
from refflow.ops.nn.batch_normalization import batch_norm_training, sync_batch_norm
from refflow.runtime.host import from_numpy, to_numpy


class Draws:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.rank = 1 + seed % 3

    def ints(self, low, high):
        return tuple(self.random.integers(low, high + 1, self.rank).tolist())

    def coin(self):
        return bool(self.random.integers(2))

    def floats(self, *shape):
        return self.random.normal(size=shape)

    def image(self, channels=2):
        return self.floats(2, channels, *self.ints(5, 8))

    def theirs(self, name):
        return getattr(functional, f"{name}{self.rank}d")


def both_ends(padding):
    return tuple((size, size) for size in padding)


def conv(draw):
    strides, padding, dilations = draw.ints(1, 3), draw.ints(0, 3), draw.ints(1, 2)
    attrs = {"strides": strides, "pads": both_ends(padding), "dilations": dilations, "groups": 2}
    return (
        lambda x, w: convolution.convolve(x, w, **attrs),
        lambda x, w: draw.theirs("conv")(x, w, None, strides, padding, dilations, 2),
        [draw.image(4), draw.floats(6, 2, *draw.ints(1, 3))],
    )


def conv_transpose(draw):
    strides, padding, dilations = draw.ints(1, 3), draw.ints(0, 2), draw.ints(1, 3)
    extra = tuple(draw.random.integers(np.maximum(strides, dilations)).tolist())
    attrs = {"strides": strides, "pads": both_ends(padding), "dilations": dilations, "groups": 2}
    return (
        lambda x, w: convolution.conv_transpose(x, w, output_padding=extra, **attrs),
        lambda x, w: draw.theirs("conv_transpose")(
            x, w, None, strides, padding, extra, 2, dilations
        ),
        [draw.image(2), draw.floats(2, 2, *draw.ints(1, 3))],
    )


def pool_geometry(draw):
    kernel, strides, padding, ceil = draw.ints(2, 3), draw.ints(1, 4), draw.ints(0, 1), draw.coin()
    attrs = {"kernel": kernel, "strides": strides, "pads": both_ends(padding), "ceil_mode": ceil}
    return attrs, (kernel, strides, padding)


def max_pool(draw):
    (attrs, geometry), dilations = pool_geometry(draw), draw.ints(1, 2)
    return (
        lambda x: pooling.max_pool(x, dilations=dilations, **attrs),
        lambda x: draw.theirs("max_pool")(x, *geometry, dilations, attrs["ceil_mode"]),
        [draw.image().round()],
    )


def avg_pool(draw):
    (attrs, geometry), counted = pool_geometry(draw), draw.coin()
    return (
        lambda x: pooling.avg_pool(x, count_include_pad=counted, **attrs),
        lambda x: draw.theirs("avg_pool")(x, *geometry, attrs["ceil_mode"], counted),
        [draw.image()],
    )


def adaptive_pool(draw):
    name, extents = "adaptive_max_pool" if draw.coin() else "adaptive_avg_pool", draw.ints(1, 10)
    return (
        lambda x: getattr(adaptive_pooling, name)(x, extents=extents),
        lambda x: draw.theirs(name)(x, extents),
        [draw.image().round()],
    )


def resize(draw):
    x, is_cubic, aligned = draw.image(), draw.rank == 2 and draw.coin(), draw.coin()
    scales = tuple(draw.random.choice([0.2, 0.5, 1.5, 2.3], draw.rank).tolist())
    extents = tuple(int(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True))
    mode = "cubic" if is_cubic else "linear"
    name = ("", "bi", "tri")[draw.rank - 1] + mode
    return (
        lambda x: resizing.resize(
            x, extents=extents, mode=mode, align_corners=aligned, scales=scales
        ),
        lambda x: functional.interpolate(x, None, scales, name, aligned),
        [x],
    )


def grid_sample(draw):
    draw.rank = max(draw.rank, 2)
    mode = str(draw.random.choice(resizing.MODES[: 5 - draw.rank]))
    padding, aligned = str(draw.random.choice(["zeros", "border", "reflection"])), draw.coin()
    name = mode if mode == "nearest" else f"bi{mode}"
    return (
        lambda x, grid: grid_sampling.grid_sample(
            x, grid, mode=mode, padding=padding, align_corners=aligned
        ),
        lambda x, grid: functional.grid_sample(x, grid, name, padding, aligned),
        [draw.floats(2, 2, *draw.ints(1, 4)), 2 * draw.floats(2, *draw.ints(2, 3), draw.rank)],
    )


@pytest.mark.parametrize(
    "make", [conv, conv_transpose, max_pool, avg_pool, adaptive_pool, resize, grid_sample]
)
def test_values_and_gradients_follow_pytorch_over_random_geometry(make):
    for seed in range(48):
        ours, theirs, arrays = make(draw := Draws(seed))
        inputs = [autodiff.track(from_numpy(array)) for array in arrays]
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        y, wanted = ours(*inputs), theirs(*tensors)
        dy = draw.floats(*y.shape)
        wanted.backward(torch.tensor(dy))
        gradients = autodiff.gradients([(y, from_numpy(dy))], inputs)
        for got, other in zip([y, *gradients], [wanted, *(x.grad for x in tensors)], strict=True):
            got = 0 if got is None else to_numpy(got)
            np.testing.assert_allclose(got, other.detach(), atol=1e-9, err_msg=f"seed {seed}")


@pytest.mark.parametrize("op", [batch_norm_training, sync_batch_norm])
def test_batch_norm_matches_finite_differences_twice(op):
    """Its statistics are constants, so the test of every op cannot take all its results."""
    x, gamma, dy, weights, direction = (
        Draws(seed).floats(*shape) for seed, shape in enumerate([(5, 3), (3,), *[(5, 3)] * 3])
    )

    def projections(x):
        leaf = autodiff.track(from_numpy(x))
        y = op(leaf, from_numpy(gamma))[0]
        (dx,) = autodiff.gradients([(y, from_numpy(dy))], [leaf], create_graph=True, keep=True)
        (ddx,) = autodiff.gradients([(dx, from_numpy(weights))], [leaf])
        y, dx, ddx = map(to_numpy, (y, dx, ddx))
        return np.array([np.vdot(y, dy), np.vdot(dx, weights)]), [dx, ddx]

    ahead, behind = (projections(x + step * direction)[0] for step in (1e-6, -1e-6))
    slopes = [np.vdot(gradient, direction) for gradient in projections(x)[1]]
    np.testing.assert_allclose(slopes, (ahead - behind) / 2e-6, rtol=1e-6)


def test_a_window_of_nothing_but_padding_takes_no_gradient():
    x = autodiff.track(from_numpy([[[1.0, 2.0]]]))
    y = pooling.max_pool(x, kernel=(2,), strides=(1,), pads=((1, 2),), dilations=(3,))
    assert to_numpy(y).tolist() == [[[-np.inf, 1]]]
    (dx,) = autodiff.gradients([(y, from_numpy([[[10.0, 20.0]]]))], [x])
    assert to_numpy(dx).tolist() == [[[20, 0]]]


def test_a_deformation_by_whole_elements_is_a_shifted_convolution():
    x, weight = Draws(0).floats(2, 4, 5, 5), Draws(1).floats(3, 4, 2, 2)
    offset = np.zeros((2, 2, 4, 2, 4, 4))
    offset[:, 0, :, 0], offset[:, 1, :, 1] = 1, -1
    shifted = np.concatenate(
        [
            np.pad(x[:, :2, 1:], [(0, 0), (0, 0), (0, 1), (0, 0)]),
            np.pad(x[:, 2:, :, :-1], [(0, 0)] * 3 + [(1, 0)]),
        ],
        1,
    )
    y = grid_sampling.deform_conv2d(*map(from_numpy, (x, weight, offset.reshape(2, 16, 4, 4))))
    np.testing.assert_allclose(
        to_numpy(y), functional.conv2d(*map(torch.tensor, (shifted, weight)))
    )


@pytest.mark.parametrize("scatter", [scattering.index_update, scattering.scatter_along])
def test_the_last_write_wins_and_alone_gets_the_gradient(scatter):
    x, updates = (autodiff.track(from_numpy(a)) for a in ([1.0, 2, 3], [4.0, 5, 6]))
    y = scatter(x, from_numpy([2, 0, 2]), updates, axis=0)
    gradients = autodiff.gradients([(y, from_numpy([10.0, 20, 30]))], [x, updates])
    assert [to_numpy(z).tolist() for z in (y, *gradients)] == [[5, 2, 6], [0, 20, 0], [0, 10, 30]]


def test_keys_keep_their_numbers_until_the_table_is_full():
    state = from_numpy(np.zeros(6, np.int64)), from_numpy([0])
    for keys, wanted in [([50, 0, 7, 50], [1, 0, 2, 1]), ([-3, 7], [3, 2]), ([7, 50], [2, 1])]:
        codes, *state = categorical_ordinal_encode(from_numpy(keys), *state)
        assert to_numpy(codes).tolist() == wanted
    with pytest.raises(OpError, match="the table is full: it has room for 3 keys"):
        categorical_ordinal_encode(from_numpy([8]), *state)


def test_suppression_runs_down_a_long_chain():
    boxes = np.arange(9.0)[:, None] * [1, 0, 1, 0] + [0, 0, 4, 4]
    kept = nms(from_numpy(boxes), from_numpy(-np.arange(9.0)), threshold=0.5)
    assert to_numpy(kept).tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("aligned", [False, True])
def test_a_point_halfway_between_two_elements_is_reflected_before_it_is_rounded(aligned):
    x, grid = np.arange(8.0).reshape(1, 1, 2, 4), np.arange(-48, 48).reshape(1, 1, 48, 2) / 8
    settings = {"mode": "nearest", "padding": "reflection", "align_corners": aligned}
    for points in (grid, grid[..., ::-1].copy()):
        y = grid_sampling.grid_sample(from_numpy(x), from_numpy(points), **settings)
        wanted = functional.grid_sample(torch.tensor(x), torch.tensor(points), *settings.values())
        np.testing.assert_array_equal(to_numpy(y), wanted)
