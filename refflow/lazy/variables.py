"""Variables: declared inside jobs, shared between them by name, read and set from outside."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array, DType, float32, int64
from refflow.core.errors import RefflowError
from refflow.core.sharding import B, Sbp
from refflow.core.value import TensorType, Value, literal
from refflow.dist.layout import Layout
from refflow.lazy import scope
from refflow.lazy.blob import Blob
from refflow.lazy.initializers import zeros_initializer
from refflow.lazy.job import current_job
from refflow.lazy.session import Initializer, Variable, session
from refflow.ops.shaping import full
from refflow.runtime.host import from_first_rank, to_numpy
from refflow.runtime.random import derive_key
from refflow.runtime.relayout import to_layout


def get_variable(
    name: str,
    shape: Sequence[int],
    dtype: DType = float32,
    initializer: Initializer | None = None,
    *,
    trainable: bool | None = None,
    model_name: str | None = None,
    random_seed: int | None = None,
    distribute: Sbp | None = None,
    nd_sbp: Sequence[str] | None = None,
    reuse: bool = True,
) -> Blob:
    job, name, placement = current_job(), scope.qualified(name), scope.current_placement()
    type = TensorType(tuple(map(int, shape)), dtype)
    layout = Layout.of(placement, nd_sbp or [distribute or B] * len(placement.mesh))
    layout.check_fits(type.shape)
    wanted = Variable(name, type, layout, initializer or zeros_initializer(), random_seed)
    variable = session().variables.setdefault(name, wanted)
    if variable.type != type:
        raise RefflowError(f"the variable {name} exists as {variable.type}, not {type}")
    if name not in job.variables:
        job.variables[name] = variable, job.trace.input(name, type, variable.layout)
        if trainable is not False and dtype.is_floating_point:
            job.trainable.append(name)
    elif not reuse:
        raise RefflowError(f"the variable {name} exists, and reuse is False")
    return Blob(job.variables[name][1])


def initialize_variables() -> None:
    for variable in session().variables.values():
        if variable.value is None:
            seed = (session().seed, variable.name) if variable.seed is None else (variable.seed,)
            zeros = to_layout(full(variable.type.shape, 0, variable.type.dtype), variable.layout)
            value = variable.initializer(zeros, literal(derive_key(*seed), int64))
            assign(variable, value)


def assign(variable: Variable, value: Value) -> None:
    variable.value = to_layout(value.with_node(None), variable.layout)


class VariableHandle:
    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self.shape, self.dtype = variable.type

    def numpy(self) -> Array:
        assert self._variable.value is not None
        return to_numpy(self._variable.value).copy()


def get_all_variables() -> dict[str, VariableHandle]:
    session().start()
    return {name: VariableHandle(variable) for name, variable in session().variables.items()}


def load_variables(value_dict: Mapping[str, Any], ignore_mismatch: bool = True) -> None:
    """Sets variables by name. If any value does not fit, none is set."""
    session().start()
    variables, updates = session().variables, []
    for name, source in value_dict.items():
        if name in variables:
            array = source if isinstance(source, np.ndarray) else source.numpy()
            if array.shape != variables[name].type.shape:
                raise RefflowError(f"{name} is {variables[name].type}; got the shape {array.shape}")
            updates.append((variables[name], array))
        elif not ignore_mismatch:
            raise RefflowError(f"there is no variable named {name}")
    for variable, array in updates:
        assign(variable, from_first_rank(array, variable.layout, variable.type.dtype))
