"""OneFlow 0.9's eager API."""

from refflow.eager.names import *

# isort: split
from refflow.eager import (
    _C,
    autograd,
    backends,
    comm,
    cuda,
    distributions,
    env,
    linalg,
    nn,
    optim,
    sbp,
)
from refflow.eager.element_types import typed_tensors as _typed_tensors

globals().update(_typed_tensors("cpu"))

__version__ = "0.9.0"


def __getattr__(name: str) -> object:
    """`flow.unittest` is loaded on first use, since Python's unittest is slow to import."""
    if name != "unittest":
        raise AttributeError(f"module 'oneflow' has no attribute {name!r}")
    return __import__(f"{__name__}.unittest", fromlist=[name])
