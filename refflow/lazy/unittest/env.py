"""`flow.unittest.env`: the `ONEFLOW_TEST_*` variables that select tests."""

import os


def device_num() -> int:
    return int(os.getenv("ONEFLOW_TEST_DEVICE_NUM") or 1)


def has_node_list() -> bool:
    return bool(os.getenv("ONEFLOW_TEST_NODE_LIST"))


def node_list() -> list[str]:
    return os.environ["ONEFLOW_TEST_NODE_LIST"].split(",")


def node_size() -> int:
    return len(node_list()) if has_node_list() else 1


def has_world_size() -> bool:
    return bool(os.getenv("ONEFLOW_TEST_WORLD_SIZE"))


def world_size() -> int:
    return int(os.environ["ONEFLOW_TEST_WORLD_SIZE"])


def eager_execution_enabled() -> bool:
    return os.getenv("ONEFLOW_TEST_ENABLE_EAGER") == "1"


def typing_check_enabled() -> bool:
    return os.getenv("ONEFLOW_TEST_ENABLE_TYPING_CHECK") == "1"
