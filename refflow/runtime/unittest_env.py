"""For `flow.unittest` in both APIs: the variables that select tests by their devices."""

import os
import unittest
from collections.abc import Callable
from functools import partial
from typing import Any


def device_num() -> int:
    return int(os.getenv("ONEFLOW_TEST_DEVICE_NUM") or 1)


def has_node_list() -> bool:
    return bool(os.getenv("ONEFLOW_TEST_NODE_LIST"))


def node_list() -> list[str]:
    return os.environ["ONEFLOW_TEST_NODE_LIST"].split(",")


def node_size() -> int:
    return int(os.getenv("ONEFLOW_TEST_NODE_NUM") or (len(node_list()) if has_node_list() else 1))


def has_world_size() -> bool:
    return bool(os.getenv("ONEFLOW_TEST_WORLD_SIZE"))


def world_size() -> int:
    return int(os.environ["ONEFLOW_TEST_WORLD_SIZE"])


def eager_execution_enabled() -> bool:
    return os.getenv("ONEFLOW_TEST_ENABLE_EAGER") == "1"


def typing_check_enabled() -> bool:
    return os.getenv("ONEFLOW_TEST_ENABLE_TYPING_CHECK") == "1"


def skip_unless(n: int, d: int) -> Callable[[Any], Any]:
    is_met = (node_size(), device_num()) == (n, d)
    return unittest.skipUnless(is_met, f"it needs {n} nodes of {d} devices")


skip_unless_1n1d = partial(skip_unless, 1, 1)
skip_unless_1n2d = partial(skip_unless, 1, 2)
skip_unless_1n4d = partial(skip_unless, 1, 4)
skip_unless_2n1d = partial(skip_unless, 2, 1)
skip_unless_2n2d = partial(skip_unless, 2, 2)
skip_unless_2n4d = partial(skip_unless, 2, 4)
