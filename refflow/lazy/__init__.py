"""OneFlow's lazy API: `global_function` jobs, as in 0.4 and `oneflow.compatible.single_client`."""

from refflow.core.dtypes import DType as dtype
from refflow.core.dtypes import bfloat16, float16, float32, float64, int8, int32, int64, uint8
from refflow.core.dtypes import float32 as float
from refflow.core.dtypes import float64 as double
from refflow.lazy import config, distribute, distributed, math, nn, optimizer, scope, typing
from refflow.lazy.arrays import cast, gather, identity, matmul, reshape, transpose
from refflow.lazy.blob import INVALID_SPLIT_AXIS
from refflow.lazy.distribute import hierarchical_parallel_cast, parallel_cast
from refflow.lazy.functions import FunctionConfig, global_function
from refflow.lazy.initializers import (
    constant_initializer,
    ones_initializer,
    random_normal_initializer,
    random_uniform_initializer,
    zeros_initializer,
)
from refflow.lazy.session import clear_default_session
from refflow.lazy.variables import get_all_variables, get_variable, load_variables
from refflow.lazy.watching import watch, watch_diff
