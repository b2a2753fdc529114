"""`flow.set_num_threads`."""

from refflow.core.errors import require
from refflow.engines import threads


def set_num_threads(num: int) -> None:
    from threadpoolctl import threadpool_limits

    require(num > 0, f"the number of threads must be positive, not {num}")
    threadpool_limits(num, user_api="blas")
    threads.set_count(num)
