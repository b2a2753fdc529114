"""`flow.unittest.env`: the `ONEFLOW_TEST_*` variables that select tests."""

from refflow.runtime.unittest_env import *  # noqa: F403
