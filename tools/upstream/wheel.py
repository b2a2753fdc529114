"""Runs the same tests against the real OneFlow 0.9.0, with the Python in which it is installed.

Each file's process imports the wheel itself, since its threads would not survive a fork.
"""

import sys

from tools.upstream import eager_suite
from tools.upstream.runner import main

if __name__ == "__main__":
    sys.exit(main(eager_suite.suite(lambda checkout: None)))
