"""`oneflow.sysconfig`: how this OneFlow was built."""

from typing import NoReturn

from refflow.core.errors import RefflowError

__all__ = """get_compile_flags get_cuda_version get_include get_lib get_liboneflow_link_flags
    get_link_flags has_rpc_backend_grpc has_rpc_backend_local with_cuda with_mlir
    with_mlir_cuda_codegen with_rdma""".split()


def with_cuda() -> bool:
    """The device "cuda" is always there, as `flow.cuda.is_available` says."""
    return True


def get_cuda_version() -> int:
    """That of OneFlow 0.9.0's wheel, by which programs choose among its kernels."""
    return 11070


def with_rdma() -> bool:
    return False


def get_include() -> NoReturn:
    raise RefflowError("refflow has no C++ headers or libraries to build an extension against")


has_rpc_backend_grpc = has_rpc_backend_local = with_mlir = with_mlir_cuda_codegen = with_rdma
get_compile_flags = get_lib = get_liboneflow_link_flags = get_link_flags = get_include
