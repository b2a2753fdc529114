"""Moved to `refflow.eager.base.placements`."""

from refflow.eager.base.placements import *  # noqa: F403
