"""The Numba-CUDA engine. Nothing here imports Numba until `create` is called."""

import importlib.util

from refflow.core.errors import RefflowError
from refflow.engines.base import Engine


def create() -> Engine:
    if importlib.util.find_spec("numba_cuda") is None:
        raise RefflowError(
            "the cuda engine needs Numba-CUDA: install refflow with its `cuda` extra"
        )
    from refflow.engines.cuda.engine import CudaEngine

    return CudaEngine()
