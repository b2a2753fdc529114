"""Runs a lazy program as the one client of several ranks."""

from collections.abc import Callable

from refflow.dist.world import world
from refflow.lazy.framework.buffers import record, tensor_buffer
from refflow.lazy.framework.job import Job
from refflow.lazy.framework.session import Variable
from refflow.runtime.client import run_as_client
from refflow.runtime.client.shipping import Shipping


def run(program: Callable[[], None]) -> None:
    run_as_client(program, world(), Shipping((Job, Variable), (record, tensor_buffer)))
