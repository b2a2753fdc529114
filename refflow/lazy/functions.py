"""`flow.global_function`: a Python function that is traced once and run many times."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from refflow.core.dtypes import DType
from refflow.core.errors import RefflowError
from refflow.core.sharding import split
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.lazy import scope
from refflow.lazy.blob import Blob
from refflow.lazy.job import Job
from refflow.lazy.results import Future, LocalBlob, map_leaves
from refflow.lazy.session import session
from refflow.lazy.typing import Placeholder
from refflow.lazy.variables import initialize_variables
from refflow.runtime.host import from_first_rank


class FunctionConfig:
    def __init__(self) -> None:
        self.dtype: DType | None = None
        self.placement: scope.placement | None = None

    def default_data_type(self, value: DType) -> None:
        self.dtype = value

    def default_placement_scope(self, value: scope.placement) -> None:
        self.placement = value


class GlobalFunction:
    def __init__(self, function: Callable[..., Any], trains: bool, config: FunctionConfig) -> None:
        functools.update_wrapper(self, function)
        self._function, self._config = function, config
        self._signature = inspect.signature(function, eval_str=True)
        self._job = Job(function.__name__, trains)
        self._inputs: dict[str, Value] = {}
        self._positions: Any = None
        self._is_traced = False
        self._session = session()
        self._session.untraced.append(self._trace)

    def _trace(self) -> None:
        job = self._job
        with job.tracing(), self._config.placement or nullcontext():
            result = self._function(*map(self._placeholder, self._signature.parameters.values()))
            self._positions = map_leaves(self._output, result)
        if job.trains and job.training is None:
            raise RefflowError(f"the train job {job.name} never calls an optimizer's minimize")
        initialize_variables()
        self._is_traced = True

    def _placeholder(self, parameter: inspect.Parameter) -> Blob:
        if not isinstance(parameter.annotation, Placeholder):
            raise RefflowError(
                f"the argument {parameter.name} of {self._job.name} needs an annotation such as "
                "flow.typing.Numpy.Placeholder(shape)"
            )
        type, placement = parameter.annotation.type, scope.current_placement()
        rows = Layout(placement, (split(0),) * len(placement.mesh))
        layout = rows if type.shape else placement.broadcast()
        value = self._job.trace.input(f"argument:{parameter.name}", type, layout)
        self._inputs[parameter.name] = value
        return Blob(value)

    def _output(self, blob: object) -> int:
        if not isinstance(blob, Blob):
            raise RefflowError(f"{self._job.name} returns a {type(blob).__name__}, not a blob")
        return self._job.trace.output(blob.value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._session is not session():
            raise RefflowError(f"{self._job.name} belongs to a session that has been cleared")
        self._session.start()
        if not self._is_traced:
            raise RefflowError(f"{self._job.name} cannot run, since tracing it failed")
        arguments = self._signature.bind(*args, **kwargs).arguments
        feeds = {f"argument:{name}": self._feed(name, array) for name, array in arguments.items()}
        outputs = self._job.run(feeds)
        result = map_leaves(lambda position: LocalBlob(outputs[position]), self._positions)
        if self._signature.return_annotation is inspect.Signature.empty:
            return None if result is None else Future(result)
        return map_leaves(LocalBlob.numpy, result)

    def _feed(self, name: str, array: Any) -> Value:
        wanted = self._inputs[name]
        given = np.asarray(array)
        if given.shape != wanted.shape or given.dtype != wanted.dtype.numpy:
            raise RefflowError(
                f"{self._job.name}: {name} must be {wanted.type}, "
                f"not {given.dtype}[{','.join(map(str, given.shape))}]"
            )
        return from_first_rank(given, wanted.layout)


def global_function(
    type: str = "predict", function_config: FunctionConfig | None = None
) -> Callable[[Callable[..., Any]], GlobalFunction]:
    if type not in ("train", "predict"):
        raise RefflowError(f"a job's type is 'train' or 'predict', not {type!r}")
    config = function_config or FunctionConfig()
    return lambda function: GlobalFunction(function, type == "train", config)
