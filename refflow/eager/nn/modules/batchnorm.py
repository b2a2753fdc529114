"""Layers that normalise each channel, and may keep running statistics of it."""

from typing import Any, ClassVar

from refflow.core import dtypes, sharding
from refflow.core.value import Value
from refflow.dist.layout import Layout, Placement
from refflow.dist.world import world
from refflow.eager.functions.creation import zeros
from refflow.eager.nn import functional as F
from refflow.eager.nn.functional.normalization import channel_axis, normalization, take_in
from refflow.eager.nn.modules.layer import layer
from refflow.eager.nn.modules.module import Module
from refflow.eager.nn.modules.normalization import Affine
from refflow.eager.tensors import Tensor, call
from refflow.ops.nn import batch_normalization, layer_formulas
from refflow.ops.nn.normalization import scaled_and_shifted
from refflow.runtime import pieces
from refflow.runtime.relayout import to_layout


@layer
class _NormBase(Affine):
    """A momentum of None weighs all batches alike."""

    _printed = "num_features | eps momentum affine track_running_stats |"
    _counts_batches: ClassVar[bool] = True
    num_features: int
    eps: float = 1e-5
    momentum: float | None = 0.1
    affine: bool = True
    track_running_stats: bool = True

    def __post_init__(self) -> None:
        self._add_affine(self.num_features, exists=self.affine)
        self.channel_axis = channel_axis(getattr(self, "_axes", 2))
        is_kept = self.track_running_stats
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, zeros(self.num_features) if is_kept else None)
        count = zeros((), dtype=dtypes.int64) if is_kept and self._counts_batches else None
        self.register_buffer("num_batches_tracked", count)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            buffer.fill_(name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any, **named: Any) -> None:
        """Checkpoints from before OneFlow 0.8 have no count."""
        if self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *more, **named)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim != self._axes + 2 and (input.ndim, self._axes) != (2, 1):
            raise ValueError(f"expected {self._axes + 2}D input (got {input.ndim}D input)")

    def _running(self) -> list[Tensor]:
        return [] if self.running_mean is None else [self.running_mean, self.running_var]


class _BatchNorm(_NormBase):
    def _by_batch(self, *operands: Value | None, **attrs: Any) -> Any:
        return batch_normalization.batch_norm_training(*operands, **attrs)

    def forward(self, input: Tensor) -> Any:
        self._check_input_dim(input)
        momentum = self.momentum or 0.0
        if self.training and self.track_running_stats and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / self.num_batches_tracked.item()
        return normalization(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.channel_axis,
            self.eps,
            momentum,
            self.training or self.running_mean is None,
            by_batch=self._by_batch,
        )


class BatchNorm1d(_BatchNorm, axes=1): ...


class BatchNorm2d(_BatchNorm, axes=2): ...


class BatchNorm3d(_BatchNorm, axes=3): ...


class SyncBatchNorm(_BatchNorm):
    """The statistics are those of all ranks' examples, whether the input is global or local."""

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"expected at least 2D input (got {input.ndim}D input)")

    def _by_batch(self, *operands: Any, **attrs: Any) -> Any:
        x, gamma, beta = operands
        if x.layout is not None or world().size == 1 or not self.training:
            return batch_normalization.sync_batch_norm(*operands, **attrs)
        everyone = Placement.of("cpu", range(world().size))
        rows = Layout(everyone, (sharding.split(0),))
        y, *statistics = batch_normalization.sync_batch_norm(pieces.to_global(x, rows), **attrs)
        y = pieces.to_local(to_layout(y, rows))
        whole = (pieces.to_local(to_layout(each, everyone.broadcast())) for each in statistics)
        return scaled_and_shifted(y, None, gamma, beta, attrs["axis"]), *whole

    @classmethod
    def convert_sync_batchnorm(cls, module: Module) -> Module:
        if isinstance(module, _BatchNorm) and not isinstance(module, _FusedBatchNorm):
            converted = cls.__new__(cls)
            vars(converted).update(vars(module))
            return converted
        for name, child in list(module.named_children()):
            module.add_module(name, cls.convert_sync_batchnorm(child))
        return module


class _FusedBatchNorm(_BatchNorm):
    """relu(batch_norm(input) + addend)."""

    _counts_batches = False

    def forward(self, input: Tensor, addend: Tensor | None = None) -> Tensor:
        y = super().forward(input)
        return call(layer_formulas.add_relu, y, None if addend is None else addend.to(y.dtype))


class FusedBatchNorm1d(_FusedBatchNorm, axes=1): ...


class FusedBatchNorm2d(_FusedBatchNorm, axes=2): ...


class FusedBatchNorm3d(_FusedBatchNorm, axes=3): ...


@layer
class _InstanceNorm(_NormBase):
    affine: bool = False
    track_running_stats: bool = False

    def forward(self, input: Tensor) -> Any:
        if input.ndim != self._axes + 2:
            raise ValueError(f"expected {self._axes + 2}D input (got {input.ndim}D input)")
        running = self._running()
        if running and not self.training:
            return normalization(input, running[0], running[1], self.weight, self.bias, 1, self.eps)
        if running:
            take_in(running, layer_formulas.instance_statistics(input.value), self.momentum or 0.0)
        return F.group_norm(input, input.shape[1], self.weight, self.bias, self.eps)


class InstanceNorm1d(_InstanceNorm, axes=1): ...


class InstanceNorm2d(_InstanceNorm, axes=2): ...


class InstanceNorm3d(_InstanceNorm, axes=3): ...
