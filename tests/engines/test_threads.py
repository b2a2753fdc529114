import os
import threading
import weakref

import numpy as np
import pytest

from refflow.engines import threads


@pytest.fixture(autouse=True)
def three_threads():
    with threads.limited(3):
        yield


def test_results_come_in_order_from_several_threads():
    together = threading.Barrier(3, timeout=30)

    def work(item):
        together.wait()
        return item * 2, threading.get_ident()

    doubled, workers = zip(*threads.each(work, range(6)), strict=True)
    assert doubled == (0, 2, 4, 6, 8, 10) and len(set(workers)) == 3


def test_the_error_is_that_of_the_first_item_that_fails():
    def work(item):
        if item >= 5:
            raise IndexError(item)

    for _ in range(20):
        with pytest.raises(IndexError, match=r"^5$"):
            threads.each(work, range(40))


def test_work_may_itself_be_shared():
    rows = threads.each(lambda row: sum(threads.each(abs, range(row))), range(9))
    assert rows == [sum(range(row)) for row in range(9)]


def test_no_thread_keeps_the_data():
    array = np.ones(3)
    held = weakref.ref(array)
    threads.each(np.sum, [array] * 8)
    del array
    assert held() is None


def test_a_forked_process_works_alone_and_its_parent_goes_on():
    threads.each(abs, range(8))
    if not (child := os.fork()):
        os._exit(threads.count() + sum(threads.each(abs, range(4))))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1 + 6
    assert threads.count() == 3 and threads.each(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.parametrize(("length", "most"), [(0, 4), (3, 4), (3, 1), (9, 4), (100, 7)])
def test_spans_cover_the_range_once(length, most):
    runs = [range(length)[span] for span in threads.spans(length, most)]
    assert [at for run in runs for at in run] == list(range(length))
    assert max(map(len, runs)) <= most
