"""`flow.unittest`. Every device and node is simulated, so any test can run in one process."""

import runpy
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from refflow.lazy.framework.session import clear_default_session, environment
from refflow.lazy.unittest import env
from refflow.runtime.unittest_env import *


class _FreshSession:
    def setUp(self) -> None:
        clear_default_session()
        environment.machine_count = env.node_size()
        environment.is_eager = env.eager_execution_enabled()
        environment.checks_typing = env.typing_check_enabled()


class TestCase(_FreshSession, unittest.TestCase):
    pass


def num_nodes_required(num_nodes: int) -> Callable[[Any], Any]:
    def mark(test: Any) -> Any:
        test.nodes_required = num_nodes
        return test

    return mark


def register_test_cases(
    scope: dict[str, Any],
    directory: str,
    filter_by_num_nodes: Callable[[int], bool],
    base_class: type = unittest.TestCase,
    test_case_mixin: type = _FreshSession,
) -> None:
    """Makes a test class in `scope` of the bare test functions of each file in a folder."""
    for file in sorted(Path(directory).glob("test*.py")):
        tests = {
            name: test
            for name, test in runpy.run_path(str(file), run_name=file.stem).items()
            if name.startswith("test")
            and callable(test)
            and filter_by_num_nodes(getattr(test, "nodes_required", 1))
        }
        scope[file.stem] = type(file.stem, (test_case_mixin, base_class), tests)
