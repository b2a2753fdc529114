"""`flow.FunctionConfig`: the settings of one job."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from refflow.core.dtypes import DType, float32
from refflow.core.errors import RefflowError
from refflow.lazy.framework.session import Initializer
from refflow.lazy.functions import initializers
from refflow.lazy.jobs.old_training import built

WITHOUT_EFFECT = frozenset(
    """all_reduce_group_min_mbyte all_reduce_group_num all_reduce_group_size_warmup
    all_reduce_lazy_ratio allow_cpu_return_op concurrency_width cudnn_buf_limit_mbyte
    cudnn_conv_enable_pseudo_half cudnn_conv_force_bwd_data_algo cudnn_conv_force_bwd_filter_algo
    cudnn_conv_force_fwd_algo cudnn_conv_heuristic_search_algo
    cudnn_conv_use_deterministic_algo_only disable_all_reduce_sequence
    do_parallel_cast_before_widening_type_cast enable_all_reduce_group enable_cudnn
    enable_cudnn_fused_normalization_add_relu enable_float_compute_for_half_gemm
    enable_fuse_add_to_output enable_fuse_cast_scale enable_fuse_model_update_ops
    enable_gradients_stats_aggregation enable_inplace enable_inplace_in_reduce_struct
    enable_keep_header_only enable_nccl enable_reused_mem enable_true_half_config_when_conv
    exp_run_conf non_distributed_optimizer_group_size_mbyte prune_amp_white_identity_ops
    prune_cast_to_static_shape_ops prune_parallel_cast_ops use_boxing_v2
    use_nccl_inter_node_communication use_openvino use_tensorrt use_xla_jit""".split()
)
_SWITCHES = frozenset(["enable_auto_mixed_precision", "enable_ssp"])
_TRAIN_OPTIONS = frozenset(["primary_lr", "secondary_lr", "model_update_conf", "loss_scale_factor"])
_INITIALIZERS: dict[str, Callable[..., Initializer]] = {
    "constant_conf": initializers.constant_initializer,
    "random_uniform_conf": lambda min=0, max=1: initializers.random_uniform_initializer(min, max),
    "random_normal_conf": lambda mean=0, std=1: initializers.random_normal_initializer(mean, std),
}
_PLACEMENT_MODES = ("non_distributed", "distributed_split")


@dataclass
class FunctionDesc:
    trains: bool = False
    dtype: DType = float32
    initializer: Initializer | None = None
    placement: AbstractContextManager[Any] | None = None
    view: AbstractContextManager[Any] | None = None
    enable_auto_mixed_precision: bool = False
    enable_ssp: bool = False
    accumulation_steps: int = 1
    optimizer_placement: str | None = None
    optimizer_placement_threshold: int = 1024
    sparse_variables: frozenset[str] = frozenset()
    train: dict[str, Any] = field(default_factory=dict)

    def IsTrainable(self) -> bool:
        return self.trains


class _TrainConfig:
    """The optimizer's settings in the older spelling, for jobs that call `losses.add_loss`."""

    def __init__(self, desc: FunctionDesc) -> None:
        self._desc = desc

    def num_gradient_accumulation_steps(self, value: int) -> None:
        if not isinstance(value, int) or value < 1:
            raise RefflowError(f"gradients accumulate over one step or more, not {value!r}")
        self._desc.accumulation_steps = value

    def __getattr__(self, name: str) -> Callable[[Any], None]:
        if name not in _TRAIN_OPTIONS:
            raise AttributeError(f"refflow has no function option train.{name}")
        return lambda value: self._desc.train.update({name: value})


class FunctionConfig:
    def __init__(self) -> None:
        self.function_desc = FunctionDesc()
        self.train = _TrainConfig(self.function_desc)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in WITHOUT_EFFECT | _SWITCHES:
            raise AttributeError(f"refflow has not built the function option {name}")
        return lambda value=True: setattr(self.function_desc, name, value)

    def default_data_type(self, value: DType) -> None:
        self.function_desc.dtype = value

    def default_initializer_conf(self, value: Mapping[str, Mapping[str, float]]) -> None:
        """For variables without an initializer, as in `{"constant_conf": {"value": 1}}`."""
        self.function_desc.initializer = built(_INITIALIZERS, value)

    def default_placement_scope(self, value: AbstractContextManager[Any]) -> None:
        self.function_desc.placement = value

    def default_logical_view(self, value: AbstractContextManager[Any]) -> None:
        self.function_desc.view = value

    default_distribute_strategy = default_logical_view

    def optimizer_placement_optimization_mode(self, mode: str) -> None:
        """Spreads the optimizer's state for broadcast variables: by variable, or by rows."""
        if mode not in _PLACEMENT_MODES:
            raise RefflowError(f"the mode is one of {_PLACEMENT_MODES}, not {mode!r}")
        self.function_desc.optimizer_placement = mode

    def optimizer_placement_optimization_threshold(self, value: int) -> None:
        self.function_desc.optimizer_placement_threshold = value

    def enable_non_distributed_optimizer(self, value: bool = True) -> None:
        self.function_desc.optimizer_placement = "non_distributed" if value else None

    def indexed_slices_optimizer_conf(self, value: Mapping[str, Any]) -> None:
        """Of the named variables, only the rows that have a gradient are updated."""
        names = value.get("include_op_names", {}).get("op_name", ())
        self.function_desc.sparse_variables = frozenset(names if value.get("enable", True) else ())
