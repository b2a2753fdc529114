"""The executable definition of OneFlow's ops, gradients and SBP distribution."""

__version__ = "0.1.0"
