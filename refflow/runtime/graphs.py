"""The former home of these names, until their importers have switched to `runtime.graph`."""

from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.passes import decomposed
from refflow.runtime.graph.tracer import Trace, is_traced, per_run

__all__ = ["Trace", "decomposed", "is_traced", "per_run", "run_graph"]
