"""`flow.nn.init`."""

# ruff: noqa: F401, F403
from refflow.eager.functions.initializers import *
from refflow.eager.functions.initializers import _calculate_fan_in_and_fan_out
