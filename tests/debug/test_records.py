import numpy as np

from refflow.debug.records import Process, Writer


def test_large_arrays_are_stored_once_and_told_apart_by_any_element_or_order(tmp_path):
    first = np.random.default_rng(0).standard_normal(2**16 + 3, np.float32)
    last, halves = first.copy(), first.copy()
    last[-1] = -last[-1]
    halves[: 2**16] = np.roll(first[: 2**16], 2**15)
    writer = Writer(tmp_path, 0)
    stored = [writer.store(x) for x in (first, last, halves, first.copy())]
    writer.close()
    assert len(set(stored)) == 3 and stored[3] == stored[0]
    assert np.array_equal(Process(tmp_path, 0).load(stored[1]), last)
