"""The activations, several of which are also methods of a tensor."""

from refflow.eager.functions.activations import *  # noqa: F403
