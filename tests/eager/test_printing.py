"""printed.txt holds what OneFlow 0.9.0 printed for each expression."""

from pathlib import Path

import numpy as np
import pytest

import refflow.eager as flow

RECORDED = Path(__file__).with_name("printed.txt").read_text().split(">>> ")[1:]


@pytest.mark.parametrize("entry", RECORDED, ids=lambda entry: entry.partition("\n")[0])
def test_as_oneflow_prints(entry, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    expression, _, text = entry.rstrip().partition("\n")
    assert repr(eval(expression, {"flow": flow, "np": np})) == text
