"""`flow.nn.graph`."""

from refflow.eager.nn.graph.graph import Graph
from refflow.eager.nn.graph.graph_block import GraphModule, GraphTensor
