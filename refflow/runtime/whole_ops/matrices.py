"""Inverses and determinants of large matrices, by LAPACK."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op
from refflow.core.value import Value
from refflow.ops.linalg.contractions import inverse
from refflow.ops.linalg.determinants import cofactors, determinant
from refflow.runtime.whole_ops.way import Types, Way, as_result


def _by_lapack(formula: Callable[[Array, Array], Array]) -> Way:
    """`formula` takes the matrices and their inverses. It is only for those far from singular."""

    def run(inputs: Sequence[Value], types: Types, attrs: Attrs) -> Value | None:
        x = inputs[0].array.astype(np.float64)
        try:
            inverted = np.linalg.inv(x)
        except np.linalg.LinAlgError:
            return None
        condition = np.abs(x).sum(-1).max(-1) * np.abs(inverted).sum(-1).max(-1)
        if not (condition * float(types[0].dtype.limits.eps) < 0.1).all():
            return None
        found = formula(x, inverted)
        return as_result(found, types[1]) if np.isfinite(found).all() else None

    return Way(lambda types, _: types[0].shape[-1] >= 16 and types[0].dtype.bytes >= 4, run)


WAYS: dict[Op[Any], Way] = {
    inverse: _by_lapack(lambda x, inverted: inverted),
    determinant: _by_lapack(lambda x, inverted: np.linalg.det(x)),
    cofactors: _by_lapack(lambda x, inverted: np.linalg.det(x)[..., None, None] * inverted.mT),
}
