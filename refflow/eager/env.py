"""`flow.env`: which process this is. Without `-n` there is one, however many ranks it simulates."""

from refflow.dist.world import world
from refflow.eager.placements import placement

all_device_placement = placement.all


def get_rank() -> int:
    return world().rank


def get_local_rank() -> int:
    return world().local_rank


def get_world_size() -> int:
    return world().size


def get_node_size() -> int:
    return world().hosts
