"""`flow.sysconfig`. Logical GPUs and several nodes are always there, and no compiler is."""


def with_cuda() -> bool:
    return True


def with_xla() -> bool:
    return False


has_rpc_backend_grpc = has_rpc_backend_local = with_cuda
