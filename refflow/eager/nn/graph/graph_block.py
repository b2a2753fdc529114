"""How one part of a model runs inside a graph, as `module.to(GraphModule)` sets it."""

from dataclasses import dataclass
from typing import Any

from refflow.eager.nn.modules.module import Module
from refflow.eager.tensors.trees import map_tensors
from refflow.eager.utils.checkpoint import checkpoint


@dataclass
class GraphBlock:
    stage_id: int | None = None
    stage_placement: Any = None

    def set_stage(self, stage_id: int | None = None, placement: Any = None) -> None:
        """A module's inputs are sent to the placement. The id only orders OneFlow's schedule."""
        self.stage_id, self.stage_placement = stage_id, placement


class GraphTensor(GraphBlock):
    """A parameter or a buffer. As in OneFlow, it stays where it lies, whatever its stage."""


@dataclass
class GraphModule(GraphBlock):
    type = "MODULE"
    path: str = ""
    """The dotted name under which a graph holds the module."""
    activation_checkpointing: bool = False
    _debug: bool = False

    @classmethod
    def of(cls, module: Module) -> "GraphModule":
        block: GraphModule = vars(module).get("_graph_block") or cls()
        module._graph_block = block
        return block

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def name_prefix(self) -> str:
        return self.path.removesuffix(self.name)

    def run(self, module: Module, args: Any, kwargs: Any) -> Any:
        if (placement := self.stage_placement) is not None:
            args, kwargs = map_tensors(lambda x: x.to_global(placement=placement), (args, kwargs))
        if self.activation_checkpointing:
            return checkpoint(module.forward, *args, **kwargs)
        return module.forward(*args, **kwargs)


def name_blocks(name: str, top: Module) -> None:
    for path, module in top.named_modules(prefix=name):
        GraphModule.of(module).path = path
