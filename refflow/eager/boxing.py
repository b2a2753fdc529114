"""`flow.boxing`: switches that tune NCCL. They change no result, and refflow does not use NCCL."""

from types import SimpleNamespace


def tune(value: object) -> None:
    """Accepts any value."""


enable_fusion = tune
nccl = SimpleNamespace(
    **dict.fromkeys(
        """allow_fuse_all_gather allow_fuse_all_reduce allow_fuse_broadcast allow_fuse_mixed_ops
        allow_fuse_reduce allow_fuse_reduce_scatter disable_group_boxing_by_dst_parallel
        enable_all_to_all enable_use_buffer_to_fuse_all_reduce enable_use_compute_stream
        set_fusion_max_ops_num set_fusion_threshold_mbytes set_stream_num""".split(),
        tune,
    )
)
