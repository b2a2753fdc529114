"""Sends each op to an engine, on one device or on many, and runs graphs."""

from refflow import ops as _ops  # noqa: F401 - declares the ops
from refflow.core.op import Op
from refflow.runtime.dispatch import apply

Op.dispatch = apply
