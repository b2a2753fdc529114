"""`flow.distributed`: which process this is."""

from refflow.dist.world import launched_ranks, world


def get_rank() -> int:
    return world().rank


def get_local_rank() -> int:
    return world().local_rank


def get_world_size() -> int:
    return launched_ranks() or world().size


def is_multi_client() -> bool:
    return False
