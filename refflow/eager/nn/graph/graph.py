"""`flow.nn.Graph`: `build` is traced once, and each call runs the trace."""

import textwrap
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refflow.core import autodiff, dtypes
from refflow.core.context import context, using
from refflow.core.errors import RefflowError
from refflow.core.trees import map_leaves
from refflow.core.value import Value
from refflow.dist.world import world
from refflow.eager.amp.autocast_mode import casting_to, half_dtype
from refflow.eager.amp.grad_scaler import GradScaler, StaticGradScaler
from refflow.eager.nn.graph.graph_config import GraphConfig
from refflow.eager.nn.graph.program import Program, state_of
from refflow.eager.nn.graph.training import Training
from refflow.eager.nn.modules.module import Module
from refflow.eager.optim.lr_scheduler import LRScheduler
from refflow.eager.optim.optimizer import Optimizer
from refflow.eager.tensors import Tensor
from refflow.eager.tensors.trees import map_tensors, tensors_in
from refflow.training.accumulation import joined, micro_batch

_instances: Counter[str] = Counter()


class Graph:
    def __init__(self) -> None:
        kind = type(self).__name__
        self._name = f"{kind}_{_instances[kind]}"
        _instances[kind] += 1
        self.config = GraphConfig()
        self._training = Training()
        self._program: Program | None = None
        self._signature: Any = None
        self._is_verbose = False

    def build(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define build")

    @staticmethod
    def trace(func: Callable[..., Any]) -> "Graph":
        """The graph of a plain function."""
        graph: Graph = type(f"{func.__name__}_graph", (Graph,), {"build": staticmethod(func)})()
        return graph

    @property
    def name(self) -> str:
        return self._name

    @property
    def is_compiled(self) -> bool:
        return self._program is not None

    @property
    def training(self) -> bool:
        return self.config.training

    @property
    def _blocks(self) -> dict[str, Module]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Module)}

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor | Optimizer):
            remedy = "put it in a module" if isinstance(value, Tensor) else "use add_optimizer"
            raise AttributeError(f"nn.Graph is not allowed to hold {name} itself; {remedy}")
        if isinstance(value, Module) and "config" not in vars(self):
            raise AttributeError("call super().__init__() before giving a graph a module")
        object.__setattr__(self, name, value)

    def add_optimizer(
        self, optim: Optimizer, *, lr_sch: LRScheduler | None = None, is_sparse: bool = False
    ) -> None:
        if not isinstance(optim, Optimizer):
            raise TypeError(f"add_optimizer takes an Optimizer, not {type(optim).__name__}")
        if lr_sch is not None and lr_sch.optimizer is not optim:
            raise ValueError("lr_sch belongs to another optimizer")
        if is_sparse:
            raise NotImplementedError("sparse updates are not built; leave out is_sparse")
        self._training.optimizers.append((optim, lr_sch))
        self.config.training = True

    def set_grad_scaler(self, grad_scaler: GradScaler | StaticGradScaler) -> None:
        self._training.use_scaler(grad_scaler)

    def debug(
        self, v_level: int = -1, *, ranks: int | Sequence[int] | None = None, **details: Any
    ) -> None:
        """From level 0, the graph prints itself once it is traced. Rank -1 stands for all."""
        listed = [ranks or 0] if ranks is None or isinstance(ranks, int) else ranks
        self._is_verbose = v_level >= 0 and not {-1, world().rank}.isdisjoint(listed)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.trace is not None:
            raise RefflowError(f"the graph {self.name} is called inside another graph")
        program = self._program or self._compile(*args, **kwargs)
        if (signature := map_leaves(_describe, (args, kwargs))) != self._signature:
            raise RefflowError(
                f"{self.name} was traced for the arguments {self._signature}, but got {signature}; "
                "make another graph for those"
            )
        inputs = [x.value for x in tensors_in((args, dict(sorted(kwargs.items()))))]
        steps, runs = self._steps, []
        totals: dict[Tensor, Value] = {}
        with autodiff.recording(False), casting_to(None):
            for step in range(steps):
                results, gradients = program.run([micro_batch(x, step, steps) for x in inputs])
                runs.append(results)
                totals = {x: totals[x] + dx if totals else dx for x, dx in gradients.items()}
            if self.training:
                self._training.update(totals, steps)
            outputs = map(joined, zip(*runs, strict=True))
            return map_tensors(lambda x: x.wrap(next(outputs).with_node(None)), program.results)

    @property
    def _steps(self) -> int:
        return self.config.accumulation_steps if self.training else 1

    def _compile(self, *args: Any, **kwargs: Any) -> Program:
        self._signature = map_leaves(_describe, (args, kwargs))
        names = state_of(self._blocks)
        self._check_parameters(names)
        min_size = self.config.zero_min_size
        gathered = {} if min_size is None else self._training.split_parameters(min_size)
        arguments = map_tensors(
            lambda x: x.wrap(micro_batch(x.value, 0, self._steps)),
            (args, dict(sorted(kwargs.items()))),
        )
        half = self._half_dtype([*names, *tensors_in(arguments)])

        outer = half_dtype()

        def build(*args: Any, **kwargs: Any) -> Any:
            with (
                autodiff.recording(self.training),
                casting_to(half or outer),
                using(seed_hook=self._training.scaled_seed),
            ):
                results = self.build(*args, **kwargs)
            return map_tensors(lambda x: x.to(dtypes.float32) if x.dtype is half else x, results)

        program = Program()
        program.record(build, arguments, self._blocks, gathered)
        has_parameters = any(self._training.parameters())
        if has_parameters and all(state.gradient is None for state in program.states):
            raise RefflowError(f"{self.name} has an optimizer, but build calls no loss.backward()")
        self._program = program
        if self._is_verbose:
            print(self)
        return program

    def _half_dtype(self, tensors: Sequence[Tensor]) -> dtypes.DType | None:
        """As in OneFlow, a graph that is wholly on the CPU stays in full precision."""
        is_on_gpu = any(x._device.type == "cuda" for x in tensors)
        return self.config.half_dtype if is_on_gpu else None

    def _check_parameters(self, names: Mapping[Tensor, str]) -> None:
        for parameter, count in Counter(x for _, x in self._training.parameters()).items():
            if parameter not in names:
                raise ValueError(
                    f"an optimizer has a parameter of shape {tuple(parameter.shape)} that is in no "
                    "module of the graph; make the optimizer after calling to_global"
                )
            if count > 1:
                raise ValueError(f"{names[parameter]} is already bound to another optimizer")

    def state_dict(self, destination: Any = None) -> dict[str, Any]:
        """Each module's state under its name, and beside them the state of training."""
        state: dict[str, Any] = OrderedDict() if destination is None else destination
        state.update({name: module.state_dict() for name, module in self._blocks.items()})
        if self.training:
            state.update(self._training.state(self.name, state_of(self._blocks)))
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """A graph that does not train passes over the state of training."""
        blocks = self._blocks
        rest = {key: x for key, x in state_dict.items() if key not in blocks}
        unknown = [key for key, x in rest.items() if not isinstance(x, Tensor)]
        if self.training and not unknown:
            unknown = self._training.load(rest, state_of(blocks))
        if strict and unknown:
            raise RefflowError(f"{self.name} has nothing named {', '.join(unknown)}")
        for name in blocks.keys() & state_dict.keys():
            blocks[name].load_state_dict(state_dict[name], strict)

    def __repr__(self) -> str:
        lines = [f"({name}): {module!r}" for name, module in self._blocks.items()]
        for call in self._program.trace.graph.calls if self._program else ():
            operands = (x if isinstance(x, str) else repr(x.data) for x in call.inputs)
            lines.append(f"{', '.join(call.outputs)} = {call.op}({', '.join(operands)})")
        body = textwrap.indent("\n".join(lines), "  ")
        return f"(GRAPH:{self.name}:{type(self).__name__}): (\n{body}\n)"


def _describe(argument: object) -> str | None:
    if isinstance(argument, Tensor):
        return repr(argument.value)
    if argument is not None:
        raise NotImplementedError(f"a graph takes tensors or None, not {type(argument).__name__}")
    return None
