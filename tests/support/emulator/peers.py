"""Stands in for CuPy with numpy, and for PyTorch's GPU with its CPU.

The emulator's memory is the host's, so both read a tensor in place, as they would on a GPU.
"""

import sys
from types import SimpleNamespace

import numpy as np
import scipy.special
import torch


def _in_place(data):
    interface = data.__cuda_array_interface__
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=data))


def install():
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    sys.modules["cupy"] = SimpleNamespace(
        **{name: getattr(np, name) for name in ("exp", "sqrt", "sum", "max")},
        asarray=_in_place,
        get_default_memory_pool=lambda: pool,
    )
    sys.modules["cupyx"] = SimpleNamespace(scipy=scipy)
    sys.modules["cupyx.scipy.special"] = scipy.special
    randn = torch.randn
    torch.randn = lambda *shape, device: randn(*shape)
    torch.as_tensor = lambda data, device: torch.from_numpy(_in_place(data))
    torch.cuda.synchronize = lambda: None
    torch.cuda.get_device_name = lambda: "The emulator, whose times mean nothing"
