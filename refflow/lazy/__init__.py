"""OneFlow's lazy API: `global_function` jobs, as in 0.4 and `oneflow.compatible.single_client`."""

import importlib as _importlib
from typing import Any as _Any

from refflow.core.dtypes import DType as dtype
from refflow.core.dtypes import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from refflow.core.dtypes import bool_ as bool
from refflow.core.size import Size
from refflow.lazy import (
    advanced,
    checkpoint,
    config,
    data,
    distribute,
    experimental,
    layers,
    math,
    model,
    nn,
    optimizer,
    random,
    regularizers,
    scope,
    summary,
    train,
    typing,
)
from refflow.lazy.advanced import cast_to_current_logical_view
from refflow.lazy.checkpoint import get_all_variables, load_variables
from refflow.lazy.distribute import hierarchical_parallel_cast, parallel_cast
from refflow.lazy.eager_names import from_eager as _from_eager
from refflow.lazy.experimental import count_not_finite, multi_count_not_finite
from refflow.lazy.framework.blob import INVALID_SPLIT_AXIS
from refflow.lazy.framework.buffers import record, tensor_buffer
from refflow.lazy.framework.options import inter_job_reuse_mem_strategy
from refflow.lazy.framework.session import (
    clear_default_session,
    eager_execution_enabled,
    enable_eager_execution,
    manual_seed,
    sync_default_session,
)
from refflow.lazy.framework.variables import assign, get_variable
from refflow.lazy.functions import detection, image, linalg, losses, quantization
from refflow.lazy.functions.arrays import *
from refflow.lazy.functions.creation import *
from refflow.lazy.functions.detection import (
    object_bbox_flip,
    object_bbox_scale,
    object_segmentation_polygon_flip,
    object_segmentation_polygon_scale,
)
from refflow.lazy.functions.initializers import *
from refflow.lazy.functions.padding import *
from refflow.lazy.functions.tensor_buffers import *
from refflow.lazy.functions.types import *
from refflow.lazy.jobs.function_config import FunctionConfig
from refflow.lazy.jobs.global_function import current_global_function_desc, global_function
from refflow.lazy.jobs.modules import find_or_create_module
from refflow.lazy.jobs.repetition import acc, pack, repeat, unpack
from refflow.lazy.jobs.watching import watch, watch_diff
from refflow.lazy.layers import categorical_ordinal_encode
from refflow.lazy.math import (
    argsort,
    clip_by_value,
    elem_cnt,
    in_top_k,
    sort,
    unsorted_batch_segment_sum,
    unsorted_segment_sum,
    unsorted_segment_sum_like,
)
from refflow.lazy.model import Model
from refflow.lazy.nn import (
    arc_loss,
    combined_margin_loss,
    ctc_loss,
    distributed_partial_fc_sample,
    smooth_l1_loss,
)
from refflow.lazy.process import deprecated, distributed, env, profiler, sysconfig, system, util
from refflow.lazy.process.env import current_machine_id, current_resource
from refflow.lazy.scope import current_scope
from refflow.lazy.user_ops import (
    consistent_user_op_builder,
    consistent_user_op_module_builder,
    user_op_builder,
    user_op_module_builder,
)

char, int, long, half, float, double = int8, int32, int64, float16, float32, float64
ExecutionConfig = function_config = FunctionConfig
FixedTensorDef, MirroredTensorDef = typing.Numpy.Placeholder, typing.ListNumpy.Placeholder
clamp = clip = clip_by_scalar = clip_by_value
device_prior_placement = fixed_placement = scope.placement
name_scope = scope.namespace
load, save = checkpoint.get, checkpoint.save_variables
image_batch_align, image_decode, image_flip = image.batch_align, image.decode, image.flip
image_normalize, image_random_crop = image.normalize, image.random_crop
image_resize, image_target_resize = image.resize, image.target_resize


def __getattr__(name: str) -> _Any:
    if name == "unittest":  # the standard library's is slow to import
        return _importlib.import_module("refflow.lazy.unittest")
    return _from_eager("", name)
