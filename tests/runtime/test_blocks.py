import numpy as np
import pytest
from support.trials import operands, ops_with, precise_trials

from refflow.core.op import as_tuple
from refflow.runtime import blocks
from refflow.runtime.host import from_numpy, to_numpy


@ops_with(lambda op: getattr(op, "is_pointwise", False))
@pytest.mark.parametrize("block", [2, 7])
def test_blocks_give_the_bits_of_the_whole(op, block, monkeypatch):
    for trial in precise_trials(op):
        inputs, attrs = operands(trial, {name: from_numpy(x) for name, x in trial.inputs.items()})
        whole = as_tuple(op(*inputs, **attrs))
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "BLOCK", block)
            in_blocks = as_tuple(op(*inputs, **attrs))
        for got, wanted in zip(in_blocks, whole, strict=True):
            np.testing.assert_array_equal(to_numpy(got), to_numpy(wanted), trial.id, strict=True)
