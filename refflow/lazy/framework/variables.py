"""Variables inside jobs: declared by name, shared between jobs, and assigned to."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from refflow.core.context import context
from refflow.core.dtypes import DType, float32
from refflow.core.errors import OpError, RefflowError, require, user_site
from refflow.core.sharding import B, Sbp
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.lazy.framework.blob import Blob, ConsistentBlob
from refflow.lazy.framework.job import Use, current_job
from refflow.lazy.framework.session import (
    Initializer,
    Variable,
    current_placement,
    qualified,
    session,
)
from refflow.lazy.framework.tracing import as_consistent, checked, emit
from refflow.ops._shapes import valid_shape
from refflow.runtime.random import derive_key


def get_variable(
    name: str,
    shape: Sequence[int] | None = None,
    dtype: DType | None = float32,
    initializer: Initializer | None = None,
    regularizer: Mapping[str, float] | None = None,
    trainable: bool | None = None,
    model_name: str | None = None,
    random_seed: int | None = None,
    nd_sbp: Sequence[str] | str | None = None,
    distribute: Sbp | None = None,
    reuse: bool = True,
    parallel_distribution: Sequence[str] | str | None = None,
) -> Blob:
    job, name, placement = current_job(), qualified(name), current_placement()
    nd_sbp = either_spelling(nd_sbp, parallel_distribution)
    if shape is None or (nd_sbp and distribute):
        raise RefflowError(f"the variable {name} needs a shape, and nd_sbp or distribute, not both")
    dtype = dtype or job.desc.dtype
    type = TensorType(valid_shape(tuple(map(int, shape))), dtype)
    sbp = nd_sbp.split(",") if isinstance(nd_sbp, str) else nd_sbp
    layout = Layout.of(placement, [s or B for s in sbp or [distribute or B] * len(placement.mesh)])
    layout.check_fits(type.shape)
    if name not in session().variables:
        seed = (session().shared_seed(), name) if random_seed is None else (random_seed,)
        first = initializer or job.desc.initializer or (lambda zeros, key: zeros)
        fresh = Variable(name, type, layout, first, user_site(), derive_key(*seed))
        session().variables[name] = fresh
    variable = session().variables[name]
    if variable.type != type:
        raise RefflowError(f"the variable {name} exists as {variable.type}, not {type}")
    if name not in job.variables:
        is_trainable = (trainable is None or bool(trainable)) and dtype.is_floating_point
        if job.is_eager:
            value = job.tracked(variable.read(), is_trainable)
        else:
            value = job.trace.input(f"variable/{name}", type, variable.layout)
        job.variables[name] = Use(variable, value, is_trainable, regularizer or {}, model_name)
    elif not reuse:
        raise RefflowError(f"the variable {name} exists, and reuse is False (at {user_site()})")
    blob = ConsistentBlob(job, [[job.variables[name].value]])
    blob.op_name, blob.variable = name, variable
    options = context.scope_options
    if job.desc.enable_ssp and job.variables[name].is_trainable and "ssp_num_stages" in options:
        later_stages = options["ssp_num_stages"] - options.get("ssp_stage_id", 0)
        return ssp_variable_proxy(blob, later_stages)[1]
    return blob


def either_spelling(nd_sbp: Any, parallel_distribution: Any) -> Any:
    """Up to 0.4, `nd_sbp` was called `parallel_distribution`."""
    if nd_sbp and parallel_distribution:
        raise RefflowError("nd_sbp and parallel_distribution are one argument; give only one")
    return nd_sbp or parallel_distribution


def assign(ref: Blob, value: Blob, dtype: DType | None = None, name: str | None = None) -> None:
    """The variable takes the value. Blobs of it keep the one with which the run began."""
    if (variable := checked(ref).variable) is None:
        raise OpError("assign needs a blob that get_variable gave")
    if checked(value).sample.type == variable.type:  # of mirrored devices, the first one's counts
        value = value.at_times([devices[:1] for devices in value.values])
    value = as_consistent(value)

    def check(new: Value) -> None:
        require(new.type == variable.type, f"the variable {variable.name} is {variable.type}")

    def write(new: Value) -> list[Value]:
        check(new)
        variable.write(new)
        return []

    options: dict[str, Any] = {"is_consistent": True, "moves_inputs": False}
    emit("assign", lambda _: check(value.sample), [value], **options)
    emit("assign", write, [value], types=[], is_exact=True, is_pure=False, **options)


def ssp_variable_proxy(
    var: Blob, buffer_size: int = 1, name: str | None = None
) -> tuple[Blob, Blob]:
    """The variable, and the value that it had `buffer_size - 1` runs ago, for a pipeline stage."""
    require(buffer_size >= 1, f"ssp_variable_proxy needs a positive buffer_size, not {buffer_size}")
    history: deque[Value] = current_job().state(lambda: deque(maxlen=buffer_size))

    def oldest(now: Value) -> list[Value]:
        history.append(now.with_node(None))
        return [history[0]]

    options: dict[str, Any] = {"is_consistent": True, "moves_inputs": False}
    (stale,) = emit("ssp", oldest, [var], types=[var.sample.type], is_pure=False, **options)
    return var, emit("ssp", lambda now, old: old.with_node(now.node), [var, stale], **options)
