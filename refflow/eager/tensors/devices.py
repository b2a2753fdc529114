"""Moved to `refflow.eager.base.devices`."""

from refflow.eager.base.devices import *  # noqa: F403
