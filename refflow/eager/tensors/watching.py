"""Moved to `refflow.eager.base.watching`."""

from refflow.eager.base.watching import *  # noqa: F403
