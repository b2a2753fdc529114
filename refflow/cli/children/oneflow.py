"""What `import oneflow` finds in a process that `multiprocessing` has started afresh."""

import importlib
import os
import sys

from refflow.cli.alias import API_VARIABLE, serve_oneflow
from refflow.core.errors import RefflowError
from refflow.dist.world import launched_ranks

if __name__ == "oneflow":
    if launched_ranks() > 1:
        raise RefflowError("a rank's child process can use oneflow only if it is started by fork")
    del sys.modules["oneflow"]
    serve_oneflow(os.environ[API_VARIABLE])
    importlib.import_module("oneflow")
