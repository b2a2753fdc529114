"""`flow.optimizer.grad_clipping`."""

from dataclasses import dataclass


@dataclass
class by_global_norm:
    """Scales an optimizer's gradients down together, until their joint norm is within the limit."""

    clip_norm: float
