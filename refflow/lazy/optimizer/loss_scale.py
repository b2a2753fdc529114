"""`flow.optimizer.loss_scale`: a factor that keeps half-precision gradients from vanishing."""


class static_loss_scale:
    is_dynamic = False

    def __init__(self, loss_scale_factor: float) -> None:
        self.scale = loss_scale_factor


class dynamic_loss_scale:
    """A step whose gradients overflow is skipped and lowers the scale. Good steps raise it."""

    is_dynamic = True

    def __init__(
        self,
        initial_loss_scale: float = 2**30,
        increment_period: int = 2000,
        multiplier: float = 2.0,
    ) -> None:
        self.scale, self.multiplier = initial_loss_scale, multiplier
        self.increment_period = increment_period
