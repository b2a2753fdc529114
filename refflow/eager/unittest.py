"""`flow.unittest`: a test runs only with the numbers of nodes and devices that it asks for."""

import unittest

from refflow.runtime import unittest_env
from refflow.runtime.unittest_env import *  # noqa: F403

TestCase, env = unittest.TestCase, unittest_env
