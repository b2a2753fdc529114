"""`flow.optimizer.loss_scale`: a factor that keeps half-precision gradients from vanishing."""

from refflow.training.step import LossScale


def static_loss_scale(loss_scale_factor: float) -> LossScale:
    return LossScale(loss_scale_factor)


def dynamic_loss_scale(
    initial_loss_scale: float = 2**30, increment_period: int = 2000, multiplier: float = 2.0
) -> LossScale:
    return LossScale(initial_loss_scale, increment_period, multiplier)
