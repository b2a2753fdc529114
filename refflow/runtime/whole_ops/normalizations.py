"""Brings normalisations to the form that `engines/layers/` computes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op
from refflow.core.value import Shape, TensorType, Value
from refflow.engines.layers.norms import Rows
from refflow.ops.nn import batch_normalization, normalization
from refflow.runtime.inference import result_types
from refflow.runtime.whole_ops.way import Types, Way, as_result, widened

_LARGE = 2**15
"""Elements."""
_LEAST_ROW = 32


class _Form(NamedTuple):
    """How an op sees x as rows."""

    shape: tuple[int, int, int]
    """As `Rows` has it."""
    parameters: tuple[int, int, int]
    """The shape that gamma takes. Several rows are repeated for each example."""
    axis: int = 0
    """The one that is moved to the front."""


def _by_channel(x: Shape, attrs: Attrs) -> _Form | None:
    """The rows of a matrix would be its columns, which the formula reads in a better order."""
    channels = x[axis := attrs["axis"] % len(x)]
    form = _Form((channels, 1, math.prod(x) // channels), (channels, 1, 1), axis)
    return form if len(x) > 2 else None


def _by_features(x: Shape, attrs: Attrs) -> _Form:
    features = math.prod(x[attrs["begin_axis"] :])
    return _Form((math.prod(x) // features, 1, features), (1, 1, features))


def _by_group(x: Shape, attrs: Attrs) -> _Form:
    channels = x[1] // (groups := attrs.get("groups", x[1]))
    return _Form((x[0] * groups, channels, math.prod(x[2:])), (groups, channels, 1))


class _Norm(NamedTuple):
    op: Op[Any]
    form: Callable[[Shape, Attrs], _Form | None]
    affine_at: int = 1

    def suits(self, types: Types, attrs: Attrs) -> bool:
        x, *vectors, _ = types
        if x.size < _LARGE or (form := self.form(x.shape, attrs)) is None:
            return False
        wide = x.dtype.accumulator
        fits = all(v.size == math.prod(form.parameters) for v in vectors)
        is_float = x.dtype.is_floating_point and all(v.dtype.accumulator is wide for v in vectors)
        return fits and is_float and form.shape[2] >= _LEAST_ROW

    def run(self, inputs: Sequence[Value], types: Types, attrs: Attrs) -> Any:
        form, rows = self._rows(inputs, attrs)
        x = _as_rows(inputs[0], form)
        y = np.empty(form.shape, x.dtype)
        if given := inputs[1 : self.affine_at]:
            mean, variance = map(widened, given)
            rows.forward_given(x, mean, variance, y)
        else:
            mean, variance = rows.forward(x, y)
        _, *others = result_types(self.op, tuple(types[:-1]), tuple(attrs.items()))
        result = _from_rows(y, form, types[-1])
        if not others:
            return result
        unbiased = variance + variance / (form.shape[2] - 1)
        return result, as_result(mean, others[0]), as_result(unbiased, others[1])

    def gradients(self, dy: Value, inputs: Sequence[Value], attrs: Attrs) -> list[Value]:
        form, rows = self._rows(inputs, attrs)
        x = _as_rows(inputs[0], form)
        dx = np.empty(form.shape, x.dtype)
        totals = rows.backward(x, _as_rows(dy, form), dx)
        affine = zip(totals, inputs[1:], strict=False)
        own = [as_result(total.reshape(-1, *p.shape).sum(0), p.type) for total, p in affine]
        return [_from_rows(dx, form, inputs[0].type), *own]

    def _rows(self, inputs: Sequence[Value], attrs: Attrs) -> tuple[_Form, Rows]:
        form = self.form(inputs[0].shape, attrs)
        assert form is not None
        given = [widened(x).reshape(form.parameters) for x in inputs[self.affine_at :]]
        affine = given or [np.ones(form.parameters, inputs[0].dtype.accumulator.numpy)]
        if self.form is _by_group:
            affine = [np.tile(x, (inputs[0].shape[0], 1, 1)) for x in affine]
        beta, centres = affine[1] if affine[1:] else None, self.op is not normalization.rms_norm
        return form, Rows(form.shape, affine[0], beta, attrs["epsilon"], centres)


def _as_rows(x: Value, form: _Form) -> Array:
    return np.moveaxis(widened(x), form.axis, 0) if form.axis else widened(x).reshape(form.shape)


def _from_rows(rows: Array, form: _Form, type: TensorType) -> Value:
    shape = list(type.shape)
    shape.insert(0, shape.pop(form.axis))
    return as_result(np.moveaxis(rows.reshape(shape), 0, form.axis), type)


_NORMS = (
    _Norm(batch_normalization.batch_norm, _by_channel, affine_at=3),
    _Norm(batch_normalization.batch_norm_training, _by_channel),
    _Norm(batch_normalization.sync_batch_norm, _by_channel),
    _Norm(normalization.layer_norm, _by_features),
    _Norm(normalization.rms_norm, _by_features),
    _Norm(normalization.group_norm, _by_group),
    _Norm(normalization.instance_norm, _by_group),
)
WAYS = {
    norm.op: Way(norm.suits, norm.run, gradients=norm.gradients if norm.affine_at == 1 else None)
    for norm in _NORMS
}
