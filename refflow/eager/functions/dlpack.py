"""Moved to `refflow.eager.base.sharing`."""

from refflow.eager.base.sharing import *  # noqa: F403
