"""`flow.asyncs`. Each op has finished when it returns, which is one of the orders allowed."""

from contextlib import nullcontext


class Thread:
    """Names the worker that OneFlow would give ops to."""


def thread(worker: Thread) -> nullcontext[None]:
    return nullcontext()
