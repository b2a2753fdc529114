"""`flow.config`: how many logical devices there are. None of them needs to exist."""

from collections.abc import Callable

from refflow.core.errors import RefflowError
from refflow.lazy.config import collective_boxing
from refflow.lazy.framework.options import without_effect
from refflow.lazy.framework.session import session

WITHOUT_EFFECT = """collect_act_event comm_net_worker_num compute_thread_pool_size
    disable_group_boxing_by_dst_parallel enable_debug_mode enable_mem_chain_merge
    enable_model_io_v2 enable_numa_aware_cuda_malloc_host enable_tensor_float_32_compute
    max_mdsave_worker_num nccl_use_compute_stream rdma_mem_block_mbyte rdma_recv_msg_buf_mbyte
    reserved_device_mem_mbyte reserved_host_mem_mbyte thread_enable_local_message_queue
    use_rdma""".split()


def __getattr__(name: str) -> Callable[..., None]:
    return without_effect(WITHOUT_EFFECT, "config", name)


def _set(field: str, count: int, least: int) -> None:
    if not isinstance(count, int) or count < least:
        raise RefflowError(
            f"a count of devices or machines must be at least {least}, not {count!r}"
        )
    if session().is_running and (getattr(session(), field) or 1) != (count or 1):
        raise RefflowError("the devices cannot change once a job has run; clear the session first")
    setattr(session(), field, count)


def gpu_device_num(val: int) -> None:
    _set("gpu_count", val, least=0)


def cpu_device_num(val: int) -> None:
    _set("cpu_count", val, least=1)


def machine_num(val: int) -> None:
    _set("machine_count", val, least=1)


def enable_legacy_model_io(val: bool = True) -> None:
    """Both of OneFlow's ways to save write the same folders, so this only sets the flag."""
    session().uses_legacy_model_io = val


def legacy_model_io_enabled() -> bool:
    return session().uses_legacy_model_io
