"""A tensor inside a job."""

import copy
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, Self

from refflow.core.dtypes import Array, DType
from refflow.core.errors import RefflowError
from refflow.core.sharding import Sbp
from refflow.core.size import Size
from refflow.core.value import Value
from refflow.lazy.framework.job import Job, Slot
from refflow.lazy.framework.results import LocalBlob, fetched
from refflow.lazy.framework.session import Variable

INVALID_SPLIT_AXIS = -22
Times = Sequence[Sequence[Value]]


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return getattr(Blob.math, name)(*(reversed(operands) if reflected else operands))

    return method


class Blob:
    """While a job is traced, a blob has a shape, a dtype and an SBP, but no data.

    It stands for `values[time][device]`: several times after `repeat` or `unpack`, and several
    devices in the mirrored view.
    """

    math: ClassVar[ModuleType]
    casts: ClassVar[ModuleType]
    """The functions behind its methods build on this class, so `refflow.lazy.jobs` fills these."""

    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(self, job: Job, values: Times, is_dynamic: bool = False) -> None:
        self.job, self.values, self.is_dynamic = job, values, is_dynamic
        self.distribute: Sbp | None = None
        self.variable: Variable | None = None
        self.op_name = f"Op_{next(job.serial)}"

    @property
    def sample(self) -> Value:
        return self.values[0][0]

    @property
    def shape(self) -> Size:
        """For a dynamic blob, the upper bound."""
        return Size(self.sample.shape)

    @property
    def dtype(self) -> DType:
        return self.sample.dtype

    @property
    def split_axis(self) -> int:
        axis: int | None = self.sample.layout and self.sample.layout.sbp[0].axis
        return INVALID_SPLIT_AXIS if axis is None else axis

    @property
    def parallel_size(self) -> int:
        layout = self.sample.layout
        return len(self.values[0]) * (len(layout.placement.ranks) if layout else 1)

    @property
    def parallel_conf(self) -> SimpleNamespace:
        layout = self.sample.layout
        tag = "gpu" if layout and layout.placement.device != "cpu" else "cpu"
        return SimpleNamespace(device_tag=lambda: tag)

    @property
    def logical_blob_name(self) -> str:
        """The name by which `CustomScheduler` and `train_step_lbn` find this blob."""
        self.job.named[f"{self.op_name}/out"] = self
        return f"{self.op_name}/out"

    unique_name = logical_blob_name

    def with_distribute(self, distribute: Sbp | None) -> Self:
        """Asks the op that takes this blob to take it that way."""
        other = copy.copy(self)
        other.distribute = distribute
        return other

    def with_gradient_distribute(self, distribute: Sbp) -> Any:
        return Blob.casts.parallel_cast(self, gradient_distribute=distribute)

    def at_times(self, values: Times) -> Self:
        return type(self)(self.job, values, self.is_dynamic)

    def kept_slots(self) -> list[Slot]:
        """Makes each run keep its values, and says where."""
        return [self.job.keep(value) for devices in self.values for value in devices]

    def numpy(self, rank: int | None = None) -> Array:
        return self._now().numpy(rank)

    def numpy_list(self) -> list[Array]:
        return self._now().numpy_list()

    def _now(self) -> LocalBlob:
        if not self.job.is_eager:
            raise RefflowError(
                "a blob has no values while its job is traced: return it, use flow.watch, "
                "or call flow.enable_eager_execution() first"
            )
        return LocalBlob([fetched(value) for value in self.values[0]])

    def __repr__(self) -> str:
        return f"<blob {self.sample!r}>"

    __neg__, __mod__ = _operator("negative"), _operator("mod")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


class ConsistentBlob(Blob):
    """One logical tensor, spread over the devices of a placement."""


class MirroredBlob(Blob):
    """A tensor of its own on each device of a placement."""
