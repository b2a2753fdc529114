"""Moved to `refflow.eager.base.promotion`."""

from refflow.eager.base.promotion import *  # noqa: F403
