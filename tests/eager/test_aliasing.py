"""Views and in-place ops: against PyTorch on random programs, in a trace, and what they cost."""

import copy
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import torch
from support.commands import script, succeeds
from support.twins import assert_as_in_pytorch, evaluate, split_over_three

import refflow.eager as flow
from refflow.eager.tensors import wrap
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.tracer import Trace
from refflow.runtime.host import to_numpy

VIEWS = (
    "{}.transpose(0, -1)|{}[None]|{}[..., ::2]|{}[-1:]|{}.reshape(-1)|{}[..., None][0]|{}.clone()"
)
WRITES = (
    "{}.mul_(1.5)|{}.add_(s)|{}[0] = s|{}[..., -1] += 2|{}.copy_(s * 2)|{}[[0]] = s * s"
    "|{}.detach().sub_(1)|{}[:1].zero_()"
)


def random_program(seed):
    """Views of views, and writes through any of them, in any order."""
    choose = random.Random(seed).choice
    names, lines = ["x0"], ["x0 = c * 2"]
    for _ in range(12):
        if choose([True, False]):
            lines.append(f"x{len(names)} = " + choose(VIEWS.split("|")).format(choose(names)))
            names.append(f"x{len(names)}")
        else:
            lines.append(choose(WRITES.split("|")).format(choose(names)))
    return "; ".join([*lines, f"{', '.join(names)},"])


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_do_as_in_pytorch(seed):
    assert_as_in_pytorch(random_program(seed))
    assert_as_in_pytorch(random_program(seed).replace("c * 2", "c.detach(); s = s.detach()"))
    if seed < 15:
        assert_as_in_pytorch(random_program(seed), split_over_three)


@pytest.mark.parametrize("seed", range(15))
def test_a_trace_of_writes_gives_what_they_give_at_once(seed):
    *statements, results = random_program(seed).split("; ")
    arrays = {"c": np.arange(24.0).reshape(2, 3, 4), "s": np.array(0.5)}
    eager = {name: flow.tensor(array) for name, array in arrays.items()}
    feeds, trace = {name: x.value for name, x in eager.items()}, Trace()
    with trace.recording():
        traced = {name: wrap(trace.input(name, x.type)) for name, x in feeds.items()}
        exec("\n".join(statements), traced)
        for y in eval(results, traced):
            trace.output(y.value)
    exec("\n".join(statements), eager)
    replayed = run_graph(trace.graph, feeds | trace.feeds())
    for found, expected in zip(replayed, eval(results, eager), strict=True):
        np.testing.assert_array_equal(to_numpy(found), expected.numpy())


@pytest.mark.parametrize(
    "program",
    [
        "h = a * 1; y = h * b; h += 1; y",
        "h = a * 1; y = h[0].sin(); h.T[0].zero_(); y",
        "y = a.exp(); y.mul_(2); y",
        "y = a.exp(); y.detach()[0] = 1; y",
        "h = (a * 1).relu_(); h += 1; h",
        "w = b.detach(); y = a * w; w.zero_(); y",
    ],
)
def test_overwriting_what_a_gradient_needs_is_an_error(program):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        evaluate(flow, program)


@pytest.mark.parametrize(
    "program",
    [
        "h = a * 1; y = h[k] + h.index_select(0, k) + h.sum(); h.zero_(); y",
        "h = a * 1; y = h.clone().sin(); h += 1; y",
        "h = a * 1; h.mul_(b); h.sin_(); h.mul_(b); h",
        "y = a.exp(); h = a * 1; h.copy_(y); h += 1; y, h",
    ],
)
def test_overwriting_what_no_gradient_needs_is_not(program):
    assert_as_in_pytorch(program)


@pytest.mark.parametrize(
    "write",
    [
        "x[n] = 1",
        "x[n, :5] += 1",
        "x[n] = x[n - 1]",
        "x[n][3] = n",
        "x.T[:, n].fill_(2)",
        "x[flow.tensor([n, 0])] = 3",
        "row[n] = row[n - 1] + 1",
    ],
)
def test_a_write_in_a_loop_does_not_copy_the_tensor(write):
    x = flow.zeros(1000, 500)
    scope, code = {"flow": flow, "x": x, "row": x[7]}, compile(write, "write", "exec")
    exec(code, scope | {"n": 1})
    tracemalloc.start()
    for n in range(2, 20):
        exec(code, scope | {"n": n})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.numel() * x.element_size() / 10


def test_a_write_in_place_leaves_every_copy_as_it_was():
    x = flow.zeros(4)
    x[0] = 1
    copies = [x.clone(), x.flip(0).flip(0), x.to("cuda"), copy.deepcopy(x), flow.zeros(4).copy_(x)]
    array = np.array(x)
    x[1] = 2
    assert [y.tolist() for y in [*copies, array]] == [[1, 0, 0, 0]] * 6


def test_a_tensor_from_numpy_shares_its_memory_and_its_copies_do_not():
    array = np.zeros((2, 3))
    x = flow.from_numpy(array)
    column, clone, filled = x[:, 1], x.clone(), flow.ones(2, 3).double().copy_(x)
    array[0] = 5
    column += 1
    x *= 2
    assert array.tolist() == x.tolist() == [[10, 12, 10], [0, 2, 0]]
    assert not clone.any() and not filled.any()
    flow.from_numpy(array.T)[0] = -1
    assert array[:, 0].tolist() == [-1, -1]


def test_strides_are_those_of_the_view():
    x = flow.zeros(2, 3, 4)
    view = x[1, :, 1::2].T
    assert (view.stride(), view.storage_offset(), view.is_contiguous()) == ((2, 4), 13, False)
    assert x[:, :1].expand(2, 5, 4).stride() == (12, 0, 1)
    assert view.contiguous().stride() == (3, 1)


def test_data_can_be_replaced_under_a_leaf():
    x, other = flow.ones(2, requires_grad=True), flow.zeros(3, dtype=flow.float64)
    x.data = other
    other += 2
    (x * x).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [4, 4, 4]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_the_class_the_device_and_the_attributes(clone):
    x = flow.nn.Parameter(flow.ones(2, device="cuda:1"))
    x.note = "kept"
    y = clone(x)
    assert (type(y), y.device, y.note, y.requires_grad) == (type(x), x.device, "kept", True)
    (y * 2).sum().backward()
    assert x.grad is None and y.grad.tolist() == [2, 2]


def test_dlpack_shares_memory_with_pytorch_both_ways():
    x = flow.zeros(2, 3)
    before, theirs = x.clone(), torch.from_dlpack(flow.to_dlpack(x[:, 1]))
    theirs += 1
    x[0] += 1
    flow.from_dlpack(torch.to_dlpack(theirs))[1] = 7
    assert (x.tolist(), theirs.tolist()) == ([[1, 2, 1], [0, 7, 0]], [2, 7]) and not before.any()
    assert torch.from_dlpack(flow.to_dlpack(flow.zeros(2, 0))).stride() == (1, 1)


def test_to_torch_shares_the_memory_of_every_alias():
    x = flow.zeros(2, 3)
    flow.utils.tensor.to_torch(x[1]).add_(1)
    assert x.tolist() == [[0, 0, 0], [1, 1, 1]]


def test_an_assigned_tensor_comes_from_its_own_placement_and_its_gradient_goes_back():
    x = flow.zeros(4, placement=flow.placement("cpu", [0, 1]), sbp=flow.sbp.split(0))
    elsewhere = {"placement": flow.placement("cpu", [2]), "sbp": flow.sbp.broadcast}
    new = flow.tensor([1.0, 2.0], requires_grad=True, **elsewhere)
    x[[3, 0]] = new
    x.square().sum().backward()
    assert (x.tolist(), new.grad.tolist()) == ([2, 0, 0, 1], [2, 4])


def test_each_rank_writes_a_global_tensor_through_its_piece(tmp_path):
    program = """
        import os
        import oneflow as flow

        x = flow.zeros(3, 2, placement=flow.placement("cpu", [0, 1]), sbp=flow.sbp.split(0))
        piece = x.to_local()
        piece[0] = int(os.environ["RANK"]) + 1
        x *= 2
        assert x.tolist() == [[2, 2], [0, 0], [4, 4]]
        assert piece[0, 0] == 2 * flow.env.get_rank() + 2
    """
    path = script(tmp_path, program)
    succeeds("run", "-n", 2, path)
    simulated = flow.zeros(2, placement=flow.placement("cpu", [0, 1]), sbp=flow.sbp.broadcast)
    with pytest.raises(RuntimeError, match="-n"):
        simulated.to_local().add_(1)


def test_a_global_tensor_takes_any_view():
    x = flow.arange(6.0).reshape(2, 3).to_global(flow.placement("cpu", [0]), flow.sbp.broadcast)
    assert x.transpose(0, 1).view(6).tolist() == [0, 3, 1, 4, 2, 5]
