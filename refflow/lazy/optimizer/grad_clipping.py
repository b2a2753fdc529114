"""`flow.optimizer.grad_clipping`."""

from refflow.training.gradients import Clipping


def by_global_norm(clip_norm: float) -> Clipping:
    return Clipping(clip_norm, epsilon=0.0)
