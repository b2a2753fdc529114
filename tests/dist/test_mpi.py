"""Programs on real MPI ranks: their messages, their memory, and how they fail."""

import os
import re
import select
import signal
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
from support.commands import refflow, script, succeeds

PRELUDE = """
import os, signal, sys, time
import numpy as np
import oneflow as flow
rank = flow.env.get_rank()
everyone = flow.placement("cpu", list(range(flow.env.get_world_size())))
B, P, S = flow.sbp.broadcast, flow.sbp.partial_sum, flow.sbp.split
def equal(tensor, wanted):
    np.testing.assert_array_equal(tensor.numpy(), wanted)
"""


def program(folder, text):
    return script(folder, PRELUDE + textwrap.dedent(text))


def site(path, fragment):
    lines = path.read_text().splitlines()
    return f"{path}:{next(n for n, line in enumerate(lines, 1) if fragment in line)}"


def test_collectives_and_messages(tmp_path):
    text = """
    def own(*shape):
        return flow.tensor(np.full(shape, rank + 1))
    def blanks(*shape):
        return [flow.tensor(np.zeros(shape, np.int64)) for _ in range(3)]
    def each():
        return [flow.tensor(np.array([10 * rank + r])) for r in range(3)]

    x = own(); flow.comm.all_reduce(x); equal(x, 6)
    x = own(2); flow.comm.reduce(x, 1); equal(x, [6 if rank == 1 else rank + 1] * 2)
    x = own(2); flow.comm.broadcast(x, 2); equal(x, [3, 3])
    xs = blanks(2); flow.comm.all_gather(xs, own(2)); equal(xs[2], [3, 3])
    x = own(3, 1); flow.comm.all_gather_into_tensor(x, own(1, 1)); equal(x, [[1], [2], [3]])
    xs = blanks(2); flow.comm.gather(own(2), xs, dst=1); equal(xs[2], [3 * (rank == 1)] * 2)
    x = own(1); flow.comm.scatter(x, each() if rank == 1 else None, src=1); equal(x, [10 + rank])
    x = own(1); flow.comm.reduce_scatter(x, each()); equal(x, [30 + 3 * rank])
    x = own(2); flow.comm.reduce_scatter_tensor(x, own(6)); equal(x, [6, 6])
    xs = blanks(1); flow.comm.all_to_all(xs, each()); equal(xs[2], [20 + rank])

    after, before = (rank + 1) % 3, (rank - 1) % 3
    flow.comm.send(own(2, 2), after)
    flow.comm.send(own(0), after, send_meta=False)
    flow.comm.barrier()
    equal(flow.comm.recv(before), np.full((2, 2), before + 1))
    equal(flow.comm.recv(before, (0,), flow.int64, "cpu"), [])
    assert (flow.env.get_local_rank(), flow.env.get_node_size()) == (rank, 1)
    """
    succeeds("run", "-n", 3, program(tmp_path, text))


def test_gradients_between_local_and_global_tensors(tmp_path):
    text = """
    def leaf(values):
        return flow.tensor(np.array(values, np.float32), requires_grad=True)
    weights = np.array([1, 2, 3], np.float32)
    whole = flow.tensor(weights).to_global(everyone, B)

    for sbp, values, logical, gradient in [
        (B, [rank, 5, 5], [0, 5, 5], weights * (rank == 0)),
        (P, [rank, 5, 5], [1, 10, 10], weights),
        (S(0), [[1, 2], [3]][rank], [1, 2, 3], [[1, 2], [3]][rank]),
    ]:
        x = leaf(values)
        y = x.to_global(everyone, sbp)
        equal(y, logical)
        (y * whole).sum().backward()
        equal(x.grad, gradient)

    x = whole.detach().requires_grad_()
    (x.to_local() * (rank + 1)).sum().backward()
    equal(x.grad, [3, 3, 3])

    outside = whole.to_global(flow.placement("cpu", [1]), B)
    assert tuple(outside.to_local().shape) == [(0,), (3,)][rank]
    equal(outside * 2, [2, 4, 6])
    """
    succeeds("run", "-n", 2, program(tmp_path, text))


def test_a_buffer_larger_than_one_message(tmp_path):
    text = """
    import refflow.dist.mpi
    refflow.dist.mpi.MAX_MESSAGE_BYTES = 1001
    data = np.arange(5000.0)
    x = flow.tensor(data * (rank + 1))
    flow.comm.send(x, 1 - rank)
    flow.comm.all_reduce(x)
    equal(x, 3 * data)
    equal(flow.comm.recv(1 - rank), data * (2 - rank))
    """
    succeeds("run", "-n", 2, program(tmp_path, text))


def test_a_clusters_own_launcher(tmp_path):
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    path = program(tmp_path, "equal(flow.ones(2).to_global(everyone, P), [3, 3])")
    command = [mpiexec, "-n", "3", sys.executable, "-m", "refflow", "run", path]
    assert subprocess.run(command, timeout=300).returncode == 0


def test_a_rank_holds_a_quarter_of_a_split_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # each thread has buffers of its own
    text = """
    import tracemalloc
    import oneflow as flow
    flow.config.gpu_device_num(4)

    @flow.global_function()
    def job():
        initializer, rows = flow.random_normal_initializer(), flow.distribute.split(0)
        table = flow.get_variable("table", (8192, 2048), initializer=initializer, distribute=rows)
        return flow.math.reduce_sum(table)

    tracemalloc.start()
    job()
    held, peak = (size / (8192 * 2048 * 4) for size in tracemalloc.get_traced_memory())
    assert 0.25 <= held < 0.27 and peak < 0.35, (held, peak)
    """
    succeeds("run", "--api", "lazy", "-n", 4, script(tmp_path, text))


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("raise ValueError('bad batch')", r"rank 1 failed:\n.*program.py.*ValueError: bad batch"),
        ("import ctypes; ctypes.string_at(0)", r"Segmentation fault.*program.py"),
        ("os.kill(os.getpid(), signal.SIGKILL)", r"Killed|signal 9"),
        ("sys.exit(3)", r"rank 1 exits with 3"),
    ],
)
def test_a_fault_on_one_rank_ends_them_all(tmp_path, fault, report):
    text = f"""
    flow.comm.barrier()
    if rank == 1:
        {fault}
    time.sleep(3600)
    """
    result = refflow("run", "-n", 3, program(tmp_path, text), timeout=300)
    assert result.returncode != 0
    assert re.search(report, result.stdout + result.stderr, re.DOTALL)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("flow.comm.all_reduce(flow.ones(4))", "flow.comm.broadcast(flow.ones(4), 0)"),
        ("flow.comm.all_reduce(flow.ones(4))", "flow.comm.all_reduce(flow.ones(5))"),
        ("flow.comm.all_reduce(flow.ones(0))", "flow.comm.all_reduce(flow.ones(5))"),
        ("flow.comm.recv(1)", "flow.comm.recv(0)"),
        ("flow.comm.recv(1)", "flow.comm.barrier()"),
    ],
)
def test_ranks_that_disagree_are_told_both_call_sites(tmp_path, first, second):
    path = program(tmp_path, f"if rank == 0:\n    {first}\nelse:\n    {second}")
    result = refflow("run", "-n", 2, path, timeout=300)
    assert result.returncode != 0
    error = result.stderr[result.stderr.index("CommunicationError") :]
    assert re.search(f"rank 0 is in .* at {re.escape(site(path, first))}\n", error)
    assert re.search(f"rank 1 is in .* at {re.escape(site(path, second))}\n", error)


def test_a_rank_that_ends_early_is_named(tmp_path):
    result = refflow("run", "-n", 2, program(tmp_path, "rank or flow.comm.barrier()"), timeout=300)
    assert result.returncode != 0
    assert "rank 1 is in the end of the program" in result.stderr


def test_a_slow_rank_is_no_deadlock(tmp_path):
    text = """
    if rank == 0:
        time.sleep(2.5)
    else:
        flow.comm.recv(rank - 1)
    if rank < 2:
        flow.comm.send(flow.ones(1), rank + 1)
    """
    succeeds("run", "-n", 3, program(tmp_path, text))


def test_ctrl_c_leaves_no_process_behind(tmp_path):
    text = """
    flow.comm.barrier()
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(3600) if rank else flow.comm.barrier()
    """
    command = [sys.executable, "-m", "refflow", "run", "-n", "3", program(tmp_path, text)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as launcher:
        ranks = [os.pidfd_open(int(launcher.stdout.readline())) for _ in range(3)]
        os.killpg(launcher.pid, signal.SIGINT)
        launcher.communicate(timeout=300)
    assert launcher.returncode != 0
    for process in ranks:  # its descriptor becomes readable when a process has ended
        assert select.select([process], [], [], 60)[0]
        os.close(process)


@pytest.mark.parametrize(
    ("options", "line", "cause"),
    [
        ([], "flow.comm.all_reduce(flow.ones(2))", "use `refflow run -n RANKS`"),
        ([], "flow.ones(2).to_global(flow.placement('cpu', [0, 1]), S(0))", "`refflow run -n"),
        (["-n", 2], "flow.ones(2).to_global(flow.placement('cpu', [2]), B)", "2 ranks are running"),
        (["-n", 2], "flow.ones(rank + 1).to_global(everyone, S(0))", "not the balanced split"),
    ],
)
def test_what_is_impossible_is_named(tmp_path, options, line, cause):
    result = refflow("run", *options, program(tmp_path, line), timeout=300)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_forked_process_may_not_communicate(tmp_path):
    text = """
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        flow.comm.barrier()
    else:
        try:
            flow.comm.barrier()
        except RuntimeError as error:
            os._exit(7 if "forked" in str(error) else 1)
    """
    succeeds("run", "-n", 2, program(tmp_path, text), timeout=300)
