"""Memory that a tensor shares with numpy arrays, and a local tensor with a global one.

What shares and what copies is as on OneFlow 0.9.0.
"""

import os
import random
import tracemalloc

import numpy as np
import pytest
from support.commands import script, succeeds

import refflow.eager as flow

ONE, TWO = flow.placement("cpu", [0]), flow.placement("cpu", [0, 1])
B, S = flow.sbp.broadcast, flow.sbp.split(0)


def reaches(source, alias):
    """Whether a write to the one is seen in the other, in each direction."""
    x = eval(source)
    y = eval(alias, globals(), {"x": x})
    y += 1
    forth, before = bool(np.any(x.tolist())), y.tolist()
    x += 1
    return forth, y.tolist() != before


LOCAL, WHOLE = "flow.zeros(2, 3)", "flow.zeros(2, 3, placement=TWO, sbp=B)"
SPLIT = "flow.zeros(2, 3, placement=ONE, sbp=S)"


@pytest.mark.parametrize(
    ("source", "alias"),
    [
        (LOCAL, "x.numpy()"),
        (LOCAL, "np.asarray(x)"),
        (LOCAL, "x.detach().cpu().T[1].numpy()"),
        (LOCAL, "x[0, 0].data.numpy()"),
        (LOCAL, "x.to_global(ONE, S)"),
        (LOCAL, "x[1:].to_global(TWO, B)"),
        (LOCAL, "x.to_global(ONE, S).to_local().numpy()"),
        (LOCAL, "flow.from_numpy(x.numpy()).to_global(TWO, B)"),
        ("flow.tensor(0.0)", "x.numpy()"),
        (WHOLE, "x.numpy()"),
        (WHOLE, "x.to_global(TWO, B)"),
        (SPLIT, "x.to_local().numpy()"),
        (SPLIT, "x.to_local().to_global(ONE, B)"),
    ],
)
def test_these_share_memory(source, alias):
    assert reaches(source, alias) == (True, True)


@pytest.mark.parametrize(
    ("source", "alias"),
    [
        (LOCAL, "np.array(x)"),
        (LOCAL, "x.to_global(ONE, S, copy=True)"),
        (LOCAL, "x.T.to_global(ONE, S)"),
        (LOCAL, "x.to_global(flow.placement('cuda', [0]), B)"),
        (LOCAL, "flow.slice(x, [[0, 1, 1]])"),
        (LOCAL + ".cuda()", "x.numpy()"),
        (LOCAL + ".bfloat16()", "x.numpy()"),
        (WHOLE, "x.to_global(sbp=B, copy=True)"),
        (SPLIT, "x.numpy()"),
    ],
)
def test_these_copy(source, alias):
    assert reaches(source, alias) == (False, False)


@pytest.mark.parametrize("seed", range(40))
def test_random_aliases_that_come_and_go_follow_numpy(seed):
    choose = random.Random(seed).choice
    pairs, copies = [(flow.zeros(4, 3), np.zeros((4, 3)))], []
    for step in range(40):
        x, model = choose(pairs)
        is_array = isinstance(x, np.ndarray)
        action = choose(["convert", "globalise", "view", "write", "write", "row", "drop", "copy"])
        if action == "convert":
            pairs.append((flow.from_numpy(x) if is_array else x.numpy(), model))
        elif action == "globalise" and not is_array:
            pairs.append((x.to_global(ONE, B) if x.is_local else x.to_local(), model))
        elif action == "view" and len(model) > 1 and (is_array or x.is_local):
            pairs.append((x[1:], model[1:]))
        elif action == "write":
            x += step
            model += step
        elif action == "row":
            x[0] = model[0] = -step
        elif action == "drop" and len(pairs) > 1:
            pairs.pop(choose(range(len(pairs))))
        elif action == "copy" and not is_array:
            copies.append((x.clone(), model.copy()))
        x, model = choose(pairs)
        assert x.tolist() == model.tolist()
    assert all(x.tolist() == model.tolist() for x, model in pairs + copies)


def test_global_tensors_still_share_once_their_source_is_gone():
    x = flow.zeros(2)
    first, second = x.to_global(ONE, B), x.to_global(ONE, S).to_local().to_global(TWO, B)
    del x
    first += 1
    second += 1
    assert first.tolist() == second.tolist() == [2, 2]


def test_a_write_through_an_array_leaves_what_was_saved_for_the_gradient():
    x = flow.ones(2, requires_grad=True)
    array, y = x.numpy(), x * x
    array[:] = 3
    z = x * x
    z.numpy()[:] = 0
    array[:] = 5
    (y + z).sum().backward()
    assert x.grad.tolist() == [2 + 6, 2 + 6]


def test_a_graph_trains_a_parameter_that_shares_its_memory():
    array = np.ones(2, np.float32)
    model = flow.nn.Module()
    model.w = flow.nn.Parameter(flow.from_numpy(array).to_global(TWO, B))

    class Step(flow.nn.Graph):
        def build(self):
            loss = (self.model.w * self.model.w).sum()
            loss.backward()
            return loss

    graph = Step()
    graph.model = model
    graph.add_optimizer(flow.optim.SGD(model.parameters(), lr=0.25))
    assert graph().item() == 2 and array.tolist() == [0.5, 0.5]
    array[:] = 4
    assert graph().item() == 32 and array.tolist() == [2, 2]


def test_one_simulated_rank_s_piece_cannot_be_written():
    piece = flow.zeros(2, placement=TWO, sbp=S).to_local().numpy()
    with pytest.raises(ValueError, match="read-only"):
        piece[0] = 1


@pytest.mark.parametrize(
    ("before", "loop"),
    [
        ("x.numpy()", "x.clone()"),
        ("x.to_global(ONE, B)", "x[n] = 1"),
        ("g = x.to_global(ONE, B)", "x[n] = 1"),
        ("", "kept.append(x[n].numpy())"),
        ("x.requires_grad_()", "kept.append(x[n].detach().numpy())"),
        ("array = x.numpy()", "x[[n, 0]]"),
    ],
)
def test_sharing_does_not_make_later_calls_copy_the_tensor(before, loop):
    scope = globals() | {"x": flow.rand(1000, 500), "kept": []}
    exec(f"{before}\nn = 1\n{loop}", scope)
    tracemalloc.start()
    exec(f"for n in range(2, 20): {loop}", scope)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 500 * 4 / 10


def test_on_several_processes_data_that_differs_is_never_taken_to_be_the_same(tmp_path):
    program = """
        import numpy as np
        import oneflow as flow
        from pytest import raises

        rank, both = flow.env.get_rank(), flow.placement("cpu", [0, 1])
        B, S = flow.sbp.broadcast, flow.sbp.split(1)

        def table():
            return flow.tensor([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]], placement=both, sbp=S)

        # An index is the first rank's.
        mine = flow.tensor([rank + 1])
        assert table()[mine].tolist() == table()[[rank + 1]].tolist() == [[2, 3]]
        assert table()[mine[0]].tolist() == [2, 3]
        assert table()[flow.arange(3) == rank + 1].tolist() == [[2, 3]]
        for index in (mine, flow.arange(3) == rank + 1):
            x = table()
            x[index] = -1
            assert x.tolist() == [[0, 1], [-1, -1], [4, 5]]
        assert flow.full((1, 2), mine, placement=both, sbp=S).tolist() == [[1, 1]]

        # Data must agree, among the ranks that are to hold it.
        second = flow.placement("cpu", [1])
        assert flow.tensor([rank], placement=second, sbp=B).tolist() == [1]
        assert flow.ones([2] * (rank + 1)).to_global(second, S).shape == (2, 2)
        with raises(RuntimeError, match="same input"):
            table().copy_(np.full((3, 2), rank))
        with raises(RuntimeError, match="same input"):
            table()[0] = [rank, rank]
        with raises(RuntimeError, match="disagree"):
            table().to_global(sbp=[B, S][rank], check_meta=True)

        # Each rank writes its own piece.
        piece = flow.zeros(1, 1)
        x = piece.to_global(both, S)
        piece += rank
        x.to_local().numpy()[:] += 1
        x *= 2
        assert x.tolist() == [[2, 4]] and piece.item() == 2 * rank + 2
        same, own = flow.ones(1), flow.ones(1) * rank
        x, y = same.to_global(both, B), own.to_global(both, B)
        same += 1
        y += 5
        assert x.to_local().item() == 2 and own.item() == [5, 1][rank]
    """
    succeeds("run", "-n", 2, script(tmp_path, program))


def test_an_engine_that_keeps_its_data_elsewhere_loses_no_write(tmp_path):
    program = """
        import oneflow as flow

        x = flow.zeros(2) + 1
        array, whole = x.numpy(), x.to_global(flow.placement("cpu", [0]), flow.sbp.broadcast)
        array[0] = 5
        whole[1] += 1
        assert array.tolist() == (x * 1).tolist() == (whole * 1).tolist() == [5, 2]
        del array
        x += 1
        assert (whole * 1).tolist() == [6, 3]
    """
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    succeeds("run", "--engine", "cuda", script(tmp_path, program), env=simulated)


class Localising(flow.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, dy: flow.ones(2))


@pytest.mark.parametrize(
    "program",
    [
        "x.fill_(local[0])",
        "x.copy_(local)",
        "x * local[0]",
        "x.detach()[:] = local",
        "x.grad = local",
        "x.register_hook(lambda dx: local); x.sum().backward()",
        "Localising.apply(x).sum().backward()",
        "local.requires_grad_().sum().backward(); local.data = x; local.sum().backward()",
    ],
)
def test_a_local_tensor_does_not_pass_for_a_global_one(program):
    x = flow.ones(2, placement=TWO, sbp=S, requires_grad=True)
    with pytest.raises(RuntimeError, match="global"):
        exec(program, globals() | {"x": x, "local": flow.ones(2)})


@pytest.mark.parametrize("message", [lambda x: flow.comm.send(x, 0), lambda x: flow.comm.recv(0)])
def test_a_graph_refuses_a_message_that_it_would_pass_only_once(message):
    with pytest.raises(RuntimeError, match="a graph cannot hold"):
        flow.nn.Graph.trace(message)(flow.ones(1))
