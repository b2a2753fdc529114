"""`flow.config.collective_boxing`: options that tune NCCL."""

from collections.abc import Callable

from refflow.lazy.framework.options import without_effect

WITHOUT_EFFECT = """enable_fusion nccl_enable_all_to_all nccl_enable_mixed_fusion
    nccl_fusion_all_gather nccl_fusion_all_reduce nccl_fusion_all_reduce_use_buffer
    nccl_fusion_broadcast nccl_fusion_max_ops nccl_fusion_reduce nccl_fusion_reduce_scatter
    nccl_fusion_threshold_mb nccl_num_streams num_callback_threads""".split()


def __getattr__(name: str) -> Callable[..., None]:
    return without_effect(WITHOUT_EFFECT, "config.collective_boxing", name)
