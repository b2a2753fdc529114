"""What an op declares about itself beside its formula: its family, precision and input roles."""

import enum
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from refflow.core.dtypes import Array
from refflow.core.value import Value


class Precision(enum.Enum):
    """What mixed precision does with an op's floating-point inputs."""

    HALF = "lowered to half precision"
    FLOAT32 = "kept in float32"
    FOLLOWS = "follows its inputs"


HALF, FLOAT32, FOLLOWS = Precision


class Family(NamedTuple):
    """Ops that share a section of the reference, a file of goldens and, by default, a precision."""

    name: str
    precision: Precision


class Role(enum.Enum):
    """What a parameter stands for. It is declared by annotating it with one of the types below."""

    DATA = "values that the op computes with"
    INDEX = "positions, which the op refuses if they are out of range"
    LIKE = "it lends only its type and its split, so its values never move"
    BASE = "it keeps its split, as the target of an in-place op does in OneFlow"
    PARAMETER = "a bias, scale or statistic, which has no say in the precision that the op follows"
    GRADIENT = "what an update takes anew at each step. Its results replace its other inputs"
    RESULT = "in a gradient rule, the result of the op"


Data = Annotated[Value, Role.DATA]
Index = Annotated[Value, Role.INDEX]
IndexArray = Annotated[Array, Role.INDEX]
Like = Annotated[Value, Role.LIKE]
Base = Annotated[Value, Role.BASE]
Parameter = Annotated[Value, Role.PARAMETER]
Gradient = Annotated[Value, Role.GRADIENT]
Result = Annotated[Value, Role.RESULT]


def annotations(function: Callable[..., Any]) -> dict[str, list[Any]]:
    """For each annotated parameter, all that its annotation is made of: types and roles."""

    def parts(annotation: Any) -> list[Any]:
        return [annotation, *(part for own in typing.get_args(annotation) for part in parts(own))]

    written = inspect.get_annotations(function, eval_str=True)
    return {name: parts(annotation) for name, annotation in written.items()}


def declared_roles(function: Callable[..., Any]) -> dict[str, Role]:
    found = annotations(function).items()
    return {name: part for name, parts in found for part in parts if isinstance(part, Role)}
