"""`flow.unittest`: a test runs only with the numbers of nodes and devices that it asks for."""

import os
import unittest
from collections.abc import Callable
from functools import partial
from typing import Any

TestCase = unittest.TestCase


def node_size() -> int:
    return int(os.environ.get("ONEFLOW_TEST_NODE_NUM") or 1)


def device_num() -> int:
    return int(os.environ.get("ONEFLOW_TEST_DEVICE_NUM") or 1)


def skip_unless(nodes: int, devices: int) -> Callable[[Any], Any]:
    is_met = (node_size(), device_num()) == (nodes, devices)
    return unittest.skipUnless(is_met, f"it needs {nodes} nodes of {devices} devices")


class env:
    node_size = staticmethod(node_size)
    device_num = staticmethod(device_num)

    @staticmethod
    def eager_execution_enabled() -> bool:
        return os.environ.get("ONEFLOW_TEST_ENABLE_EAGER") == "1"


skip_unless_1n1d = partial(skip_unless, 1, 1)
skip_unless_1n2d = partial(skip_unless, 1, 2)
skip_unless_1n4d = partial(skip_unless, 1, 4)
skip_unless_2n1d = partial(skip_unless, 2, 1)
skip_unless_2n2d = partial(skip_unless, 2, 2)
skip_unless_2n4d = partial(skip_unless, 2, 4)
