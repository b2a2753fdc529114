"""`flow.global_function`: a Python function that is traced once and run many times."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError, user_site
from refflow.core.origin import on_behalf
from refflow.core.trees import leaves, map_leaves
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import Job, Slot, current_job
from refflow.lazy.framework.results import LocalBlob
from refflow.lazy.framework.session import environment, session
from refflow.lazy.framework.tracing import checked
from refflow.lazy.framework.training import Training
from refflow.lazy.jobs import arguments
from refflow.lazy.jobs.annotations import Delivery, delivery
from refflow.lazy.jobs.function_config import FunctionConfig, FunctionDesc
from refflow.lazy.jobs.old_training import configured_optimizer
from refflow.runtime.client import is_client, on_every_rank


class GlobalFunction:
    def __init__(self, function: Callable[..., Any], desc: FunctionDesc) -> None:
        functools.update_wrapper(self, function)
        self._function, self._desc, self._name = function, desc, function.__name__
        self._signature = inspect.signature(function, eval_str=True)
        parameters = self._signature.parameters.items()
        self._placeholders = {name: arguments.declared(p, self._name) for name, p in parameters}
        if environment.checks_typing and self._signature.return_annotation is self._signature.empty:
            raise RefflowError(f"{self._name} has no return annotation")
        self._session, self._is_eager = session(), environment.is_eager
        self._memory: list[Any] = []
        self._traced: tuple[Job, dict[str, Any], Any, Delivery] | None = None
        if not self._is_eager:
            self._session.untraced.append(self._trace)

    def _trace(self, given: Mapping[str, Any] | None = None) -> None:
        desc = self._desc
        job = Job(self._name, desc, self._is_eager)
        with job.tracing(self._memory), desc.placement or nullcontext(), desc.view or nullcontext():
            inputs = map_leaves(functools.partial(arguments.input_blob, job), self._placeholders)
            if given is not None:
                fed = iter(job.fed(self._arrays(inputs, given)).values())
                for blob in leaves(inputs):
                    blob.values = [[next(fed) for _ in blob.values[0]]]
            result = self._function(*inputs.values())
            job.results = [slot for blob in leaves(result) for slot in self._kept(blob)]
            if job.losses and job.training is None:
                job.training = Training(job, configured_optimizer(job))
        if desc.trains and job.training is None:
            raise RefflowError(f"the train job {job.name} never calls an optimizer's minimize")
        deliver = delivery(self._signature.return_annotation, result, self._name)
        self._traced = job, inputs, result, deliver
        self._session.jobs[self._name] = job

    def _kept(self, blob: object) -> list[Slot]:
        if not isinstance(blob, Blob):
            raise RefflowError(f"{self._name} returns a {type(blob).__name__}, not a blob")
        if len(checked(blob).values) > 1:
            raise RefflowError(f"{self._name} returns a repeated or unpacked blob: acc or pack it")
        return blob.kept_slots()

    def _arrays(self, inputs: dict[str, Any], given: Mapping[str, Any]) -> list[Array]:
        found = (arguments.arrays(x, given.get(n), f"{self._name}: {n}") for n, x in inputs.items())
        return list(itertools.chain(*found))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._session is not session():
            raise RefflowError(f"{self._name} belongs to a session that has been cleared")
        self._session.start()
        given = self._signature.bind(*args, **kwargs).arguments
        if is_client() and any(x.is_eager != self._is_eager for x in session().jobs.values()):
            raise RefflowError("on several ranks, a session's jobs are all eager or all lazy")
        if self._is_eager:
            self._trace(given)
        if self._traced is None:
            raise RefflowError(f"{self._name} cannot run, since tracing it failed")
        job, inputs, result, deliver = self._traced
        with on_behalf(site=user_site()):
            arrays = [] if self._is_eager else self._arrays(inputs, given)
            found = iter(job.run(arrays) if self._is_eager else on_every_rank(Job.run, job, arrays))

        def local(blob: Blob) -> LocalBlob:
            return LocalBlob([next(found) for _ in blob.values[0]], blob.is_dynamic)

        return deliver(map_leaves(local, result))


def global_function(
    type: str | FunctionConfig = "predict", function_config: FunctionConfig | None = None
) -> Callable[[Callable[..., Any]], GlobalFunction]:
    """In the older spelling, the config comes first, and its `train` settings make a train job."""
    config = type if isinstance(type, FunctionConfig) else function_config or FunctionConfig()
    desc = copy.deepcopy(config.function_desc)
    if isinstance(type, FunctionConfig):
        if function_config is not None:
            raise RefflowError("global_function is given two configs")
        desc.trains = bool(desc.train)
    elif type in ("train", "predict"):
        desc.trains = type == "train"
    else:
        raise RefflowError(f"a job's type is 'train' or 'predict', not {type!r}")
    if environment.is_eager and (desc.accumulation_steps > 1 or desc.enable_auto_mixed_precision):
        raise RefflowError("eager execution has no gradient accumulation or mixed precision")
    return lambda function: GlobalFunction(function, desc)


def current_global_function_desc() -> FunctionDesc:
    return current_job().desc
