"""The calls in a golden's graph that are not ops: the steps of an eager program."""

_WRITE = "writes to x. If x is a view, its base and all other views of that base see the write"

WRITES = {
    "copy_in_place": ("x, y", _WRITE),
    "add_in_place": ("x, y", _WRITE),
    "multiply_in_place": ("x, y", _WRITE),
}
TAPE = {
    "track": ("x", "returns a leaf with the values of x. A leaf accumulates its gradient"),
    "retain_grad": ("x", "makes x accumulate its gradient, although it is no leaf"),
    "backward": ("y, dy", "runs a backward pass that adds to the accumulated gradients"),
    "accumulated": ("x", "returns a copy of the gradient that x has accumulated"),
    "gradient_of": ("y, dy, x", "returns a gradient that can be differentiated again"),
}
STEPS = WRITES | TAPE
"""The operands and the effect of each."""
