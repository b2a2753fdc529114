"""`flow.profiler`: marks for NVIDIA's profiler, which also do nothing in OneFlow without it."""


def range_push(range_name: str) -> None:
    """Opens a named range."""


def range_pop() -> None:
    """Closes the innermost range."""


profiler_start = profiler_stop = range_pop
