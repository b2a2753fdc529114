"""A loader's workers are processes. Their seeds and copies are those of OneFlow 0.9.0."""

import gc
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support.commands import script, succeeds

import refflow.eager as flow
from refflow.eager.utils import data
from refflow.eager.utils.data._utils import processes

SEEN = []


class Calling(data.Dataset):
    def __init__(self, function, length=4):
        self.function, self.length, self.calls = function, length, 0
        self.lock = threading.Lock()  # so it can be neither pickled nor copied

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.calls += 1
        return self.function(index)


def loader(function, length=4, **options):
    options = {"num_workers": 2, "collate_fn": lambda sample: sample} | options
    return data.DataLoader(Calling(function, length), None, **options)


def draws(index=None):
    return random.random(), np.random.rand(), flow.rand(1).item()


def seed_all(seed):
    for seeder in (random.seed, np.random.seed, flow.manual_seed):
        seeder(seed)


@pytest.fixture(autouse=True)
def no_worker_is_left_even_without_the_collector():
    before = set(multiprocessing.active_children())
    gc.disable()
    yield
    gc.enable()
    assert set(multiprocessing.active_children()) <= before


def test_workers_leave_the_programs_random_state_and_order_alone():
    def after(workers):
        seed_all(1)
        options = {"shuffle": True, "num_workers": workers, "worker_init_fn": seed_all}
        return list(loader(lambda index: (workers and draws(), index)[1], 9, **options)), draws()

    assert after(2) == after(0)


def test_each_worker_and_epoch_draws_anew_and_a_seed_repeats_them():
    def epochs():
        flow.manual_seed(3)
        batches = loader(draws)
        return [list(batches), list(batches)]

    first = epochs()
    assert len(np.unique(first)) == 2 * 4 * 3 and epochs() == first


def test_a_workers_seed_is_the_base_seed_plus_its_number():
    seeds = loader(lambda _: (data.get_worker_info().seed, flow.initial_seed(), random.random()), 2)
    (first, *rest), (second, _, _) = seeds
    assert second == first + 1 and rest == [first, random.Random(first).random()]
    assert data.get_worker_info() is None


@pytest.mark.parametrize(("persists", "later"), [(False, [1, 1, 2, 2]), (True, [3, 3, 4, 4])])
def test_each_worker_has_its_own_dataset_and_globals(persists, later):
    def count(index):
        SEEN.append(index)
        assert len(SEEN) == data.get_worker_info().dataset.calls
        return len(SEEN)

    batches = loader(count, persistent_workers=persists)
    assert [list(batches), list(batches)] == [[1, 1, 2, 2], later]
    assert batches.dataset.calls == 0 and not SEEN


def test_each_worker_has_its_own_place_in_an_open_file(tmp_path):
    (tmp_path / "bytes").write_bytes(b"abcdef")
    with open(tmp_path / "bytes", "rb", buffering=0) as file:
        file.read(1)
        assert list(loader(lambda _: file.read(1))) == [b"b", b"b", b"c", b"c"]
        assert file.read(1) == b"b"


def test_an_abandoned_epoch_leaves_nothing_to_the_next():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(3 + 4 * data.get_worker_info().id))

    batches = data.DataLoader(Stream(), 2, num_workers=2, persistent_workers=True)
    assert iter(batches).next().tolist() == [0, 1]
    assert [x.tolist() for x in batches] == [[0, 1], [0, 1], [2], [2, 3], [4, 5], [6]]
    assert next(iter(loader(lambda _: bytes(10**6), 100))) == bytes(10**6)


def test_long_requests_and_long_answers_do_not_block_each_other():
    options = {"batch_size": 150_000, "collate_fn": list, "num_workers": 1, "timeout": 60}
    assert [batch[0] for batch in data.DataLoader(range(450_000), **options)][1] == 150_000


class TwoPartError(Exception):
    def __init__(self, path, reason):
        super().__init__(f"{path}: {reason}")


@pytest.mark.parametrize(
    ("fail", "kind", "words"),
    [
        (lambda: {}["key"], KeyError, "worker process 1"),
        (lambda: open("/absent"), FileNotFoundError, "absent"),  # noqa: SIM115
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (threading.Lock, TypeError, "pickle"),
        (lambda: (_ for _ in ()).throw(TwoPartError("a", "b")), RuntimeError, "TwoPartError: a: b"),
    ],
)
def test_an_error_comes_in_its_turn_and_the_epoch_can_go_on(fail, kind, words):
    batches = iter(loader(lambda index: fail() if index == 1 else index))
    assert next(batches) == 0
    with pytest.raises(kind, match=words):
        next(batches)
    assert list(batches) == [2, 3]


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda _: os._exit(3), {}, "worker 0 exited unexpectedly, with status 3"),
        (lambda _: time.sleep(600), {"timeout": 0.05}, "timed out after 0.05 seconds"),
        (int, {"worker_init_fn": lambda _: next(iter(flow.ones(2).view(3)))}, "worker process 0"),
    ],
)
def test_a_worker_that_dies_hangs_or_cannot_start(function, options, words, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.05 if "timeout" in options else 60)
    with pytest.raises(RuntimeError, match=words):
        list(loader(function, **options))


def test_options_are_honoured_or_refused():
    assert next(iter(data.DataLoader([{"x": 1}], pin_memory=True)))["x"].is_pinned()
    for options in ({"timeout": 1}, {"num_workers": 1, "multiprocessing_context": "spawn"}):
        with pytest.raises(ValueError):
            data.DataLoader([1], **options)
    with pytest.raises(ValueError, match="batch_size"):
        data.DataLoader([1]).batch_size = 2


def test_workers_end_when_the_program_is_killed(tmp_path):
    program = """
        import os, oneflow as flow
        loader = flow.utils.data.DataLoader(range(9), num_workers=2, persistent_workers=True)
        print(next(iter(loader)).item(), flush=True)
        os.kill(os.getpid(), 9)
    """
    command = [sys.executable, "-m", "refflow", "run", script(tmp_path, program)]
    # The output ends only when every process that holds it has ended.
    assert subprocess.run(command, capture_output=True, timeout=60).stdout == b"0\n"


def test_workers_under_mpi_are_not_ranks(tmp_path):
    program = """
        import oneflow as flow
        from oneflow.utils import data

        rank, both = flow.env.get_rank(), flow.placement("cpu", [0, 1])
        rows = data.TensorDataset(flow.arange(8.0))
        share = data.DistributedSampler(rows, shuffle=False)
        loader = data.DataLoader(rows, 2, sampler=share, num_workers=2, persistent_workers=True)
        for _ in range(2):
            batches = [x.to_global(both, flow.sbp.split(0)).tolist() for (x,) in loader]
            assert batches == [[0, 2, 1, 3], [4, 6, 5, 7]]
        try:
            list(data.DataLoader([1], num_workers=1, collate_fn=lambda _: flow.comm.barrier()))
        except RuntimeError as error:
            assert "worker" in str(error)
            print("refused")
        left_open = iter(data.DataLoader(rows, num_workers=1))
    """
    assert succeeds("run", "-n", 2, script(tmp_path, program), timeout=120).count("refused") == 2


def test_workers_need_no_gpu_on_the_cuda_engine(tmp_path):
    program = """
        import oneflow as flow
        from oneflow.utils import data
        from refflow.core.context import context

        rows = flow.tensor([1.0, 2.0, 3.0])
        collate = lambda samples: (samples[0][0] * 2, type(context.engine).__name__)
        batches = data.DataLoader(data.TensorDataset(rows[1:]), num_workers=1, collate_fn=collate)
        print(*(f"{(x + 1).item()} {engine}" for x, engine in batches))
        try:
            list(data.DataLoader(data.TensorDataset(rows.cuda()), num_workers=1))
        except RuntimeError as error:
            print(error)
    """
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    output = succeeds("run", "--engine", "cuda", script(tmp_path, program), env=simulated)
    assert "5.0 NumpyEngine 7.0 NumpyEngine" in output and "only local tensors on the CPU" in output
