"""`flow.checkpoint`, and the variables as the program sees them from outside its jobs."""

import operator
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from refflow.core.context import context
from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.size import Size
from refflow.core.value import Value
from refflow.dist.layout import Placement, index_within, regions, whole
from refflow.dist.world import world
from refflow.io.checkpoints import tensor_folders
from refflow.io.checkpoints.tensor_folders import StoredTensor
from refflow.io.writing import PathLike
from refflow.lazy.framework.session import Variable, session
from refflow.runtime.client import on_every_rank
from refflow.runtime.host import from_first_rank, shards_of, to_numpy
from refflow.runtime.movement import box


def _where_variables_lie() -> Callable[..., Any]:
    """How to call a function on them. Under eager execution, a client holds them all itself."""
    is_eager = any(job.is_eager for job in session().jobs.values())
    return operator.call if is_eager else on_every_rank


class VariableHandle:
    def __init__(self, variable: Variable) -> None:
        self.variable, self.call = variable, _where_variables_lie()
        self.shape, self.dtype = Size(variable.type.shape), variable.type.dtype

    def numpy(self) -> Array:
        return np.array(self.call(_whole, self.variable))


def _whole(variable: Variable) -> Array:
    return to_numpy(variable.read())


def get_all_variables() -> dict[str, VariableHandle]:
    """Also the optimizers' state and step counts."""
    session().start()
    return {name: VariableHandle(variable) for name, variable in session().variables.items()}


def load_variables(value_dict: Mapping[str, Any], ignore_mismatch: bool = True) -> None:
    """Sets variables by name. If any value does not fit, none is set."""
    session().start()
    variables = session().variables
    if not ignore_mismatch and (unknown := value_dict.keys() - variables.keys()):
        raise RefflowError(f"there is no variable named {min(unknown)}")
    known = sorted(value_dict.keys() & variables.keys())
    if value_dict and not known:
        warnings.warn("load_variables sets nothing: no name is that of a variable", stacklevel=2)
    call = _where_variables_lie()

    def source(x: Any) -> Variable | StoredTensor | Array:
        if isinstance(x, VariableHandle) and x.call is call:
            return x.variable
        return x if isinstance(x, StoredTensor) else _as_array(x)

    call(_load, {variables[name]: source(value_dict[name]) for name in known})


def _load(sources: Mapping[Variable, Any]) -> None:
    values = {variable: _loaded(variable, source) for variable, source in sources.items()}
    for variable, value in values.items():
        variable.write(value)


def _loaded(variable: Variable, source: Any) -> Value:
    type, layout = variable.type, variable.layout
    if isinstance(source, Variable):
        source = source.read()
    elif isinstance(source, StoredTensor):
        source = source.mapped(type)
        _check_fits(variable, source)
        # Each process reads its own shards, and copies of one shard share their memory.
        places = {r: regions(type.shape, layout)[r] for r in world().local_ranks(layout.placement)}
        read = {
            region: context.engine.put(
                np.array(source[*index_within(region, whole(type.shape)), ...])
            )
            for region in set(places.values())
        }
        return Value({rank: read[region] for rank, region in places.items()}, type, layout)
    _check_fits(variable, source)
    return source if isinstance(source, Value) else from_first_rank(source, layout, type.dtype)


def _check_fits(variable: Variable, source: Array | Value) -> None:
    dtype = source.dtype.numpy if isinstance(source, Value) else source.dtype
    if (source.shape, dtype) != (variable.type.shape, variable.type.dtype.numpy):
        found = f"{dtype}[{','.join(map(str, source.shape))}]"
        raise RefflowError(f"the variable {variable.name} is {variable.type}, not {found}")


def _as_array(source: Any) -> Array:
    return np.asarray(source.numpy() if hasattr(source, "numpy") else source)


def get(path: PathLike) -> Any:
    """The tensors of a checkpoint by name, or the one in a variable's folder. None is read yet."""
    root = Path(path)
    if not root.is_dir():
        raise RefflowError(tensor_folders.absence(root))
    if tensor_folders.holds_tensor(root):
        return StoredTensor(root)
    names = tensor_folders.tensor_names(root)
    if not names and not tensor_folders.is_checkpoint(root):
        raise RefflowError(f"{root} holds no checkpoint")
    return {name: StoredTensor(root / name) for name in names}


def save(path: PathLike, var_dict: Mapping[str, Any] | None = None) -> None:
    """Rank 0 writes, one variable at a time. An earlier checkpoint stays until this is whole."""
    tensors = get_all_variables() if var_dict is None else var_dict
    for name in tensors:
        if not tensor_folders.is_within(name):
            raise RefflowError(f"{name!r} cannot name a folder within a checkpoint")
    arrays = ((name, _on_first_rank(tensor)) for name, tensor in sorted(tensors.items()))
    transport = world()
    if transport.rank == 0:
        with tensor_folders.new_checkpoint(path) as folder:
            for name, array in arrays:
                tensor_folders.write_tensor(folder / name, array)
            (folder / tensor_folders.DONE_MARKER).touch()
    else:
        for _ in arrays:  # sends this rank's shards
            pass
    transport.share(tuple(range(transport.size)), "saving a checkpoint", None)


def _on_first_rank(tensor: Any) -> Any:
    if not isinstance(tensor, VariableHandle):
        return _as_array(tensor)
    return tensor.call(_gathered, tensor.variable)


def _gathered(variable: Variable) -> Array | None:
    return shards_of(box(variable.read(), Placement.of("cpu", [0]).broadcast())).get(0)


def save_variables(obj: Mapping[str, Any], save_dir: PathLike) -> None:
    save(save_dir, obj)
