"""Sends each op to an engine, on one device or on many, and runs graphs."""

from refflow import ops as _ops  # noqa: F401 - declares the ops
from refflow.core.autodiff import Node
from refflow.core.context import Context
from refflow.core.op import Op
from refflow.engines.loading import default_engine
from refflow.runtime.dispatch import apply
from refflow.runtime.graph import fusing

Op.dispatch = apply
Node.run_large_rule = fusing.rule
Context.default_engine = default_engine
