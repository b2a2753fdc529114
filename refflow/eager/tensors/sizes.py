"""Moved to `refflow.eager.base.sizes`."""

from refflow.eager.base.sizes import *  # noqa: F403
