"""`flow.env`: which process this is. Without `-n` there is one, however many ranks it simulates."""

from refflow.dist.world import launched_ranks, world
from refflow.eager.base.placements import placement

all_device_placement = placement.all

if launched_ranks():
    world()  # sets RANK and its kin, which a program may read before it calls anything


def get_rank() -> int:
    return world().rank


def get_local_rank() -> int:
    return world().local_rank


def get_world_size() -> int:
    return world().size


def get_node_size() -> int:
    return world().hosts


def init_rdma() -> None:
    """MPI picks the network itself, so there is nothing to set up or to tear down."""


destory_rdma = init_rdma  # OneFlow's spelling


def rdma_is_initialized() -> bool:
    """As in a OneFlow that was built without RDMA."""
    return False
