"""Moved to `refflow.eager.base.destinations`."""

from refflow.eager.base.destinations import *  # noqa: F403

site_of = destination_of  # noqa: F405
