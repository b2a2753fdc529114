"""`flow.set_num_threads`."""

from refflow.core.errors import require


def set_num_threads(num: int) -> None:
    """It limits BLAS, since nothing else in refflow runs on several threads."""
    from threadpoolctl import threadpool_limits

    require(num > 0, f"the number of threads must be positive, not {num}")
    threadpool_limits(num, user_api="blas")
