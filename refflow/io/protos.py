"""The modules `oneflow.core.*_pb2` that programs import, under either API."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from refflow.io import ofrecord
from refflow.io.checkpoints import tensor_folders
from refflow.io.messages import message_classes


@cache
def _enum(name: str, members: str) -> Mapping[str, Any]:
    enum = getattr(message_classes({}, {name: members}, "oneflow"), name)
    return {name: enum, **dict(enum.items())}


PATHS: dict[str, Callable[[], Mapping[str, Any]]] = {
    "core.common.data_type_pb2": partial(_enum, "DataType", tensor_folders._DATA_TYPES),
    "core.operator.op_conf_pb2": partial(_enum, "ActivationType", "kNone kTanH kSigmoid kRelu"),
    "core.job.initializer_conf_pb2": lambda: {
        **_enum("RandomDistribution", "kRandomUniform kRandomNormal kTruncatedNormal"),
        **_enum("VarianceNorm", "kFanIn kFanOut kAverage"),
    },
    "core.record.record_pb2": lambda: vars(ofrecord.messages()),
}
