"""`flow.regularizers`: penalties whose gradients join a variable's own, after any clipping."""


def l1_l2(l1: float = 0.01, l2: float = 0.01) -> dict[str, float]:
    """Adds l1 * sign(w) + l2 * w to the gradient."""
    return {"l1": l1, "l2": l2}


def l1(l: float = 0.01) -> dict[str, float]:  # noqa: E741 - OneFlow's name
    return {"l1": l}


def l2(l: float = 0.01) -> dict[str, float]:  # noqa: E741
    return {"l2": l}
