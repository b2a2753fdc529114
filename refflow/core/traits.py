"""What an op declares about itself beside its formula: its family, precision and input roles."""

import enum
import inspect
import itertools
import typing
from collections.abc import Callable, Hashable
from functools import cache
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


class Parameters(NamedTuple):
    """A function's parameters, with all that their annotations are made of: types and roles."""

    positional: tuple[str, ...]
    variadic: str | None
    keywords: tuple[str, ...]
    annotations: dict[str, tuple[Any, ...]]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Parameters":
        """With `inspect`, declaring the op set would take a third longer."""
        code = function.__code__
        names, count = code.co_varnames, code.co_argcount
        end = count + code.co_kwonlyargcount
        variadic = names[end] if code.co_flags & inspect.CO_VARARGS else None
        annotations = {
            name: _parts(_evaluated(own, function) if isinstance(own, str) else own)
            for name, own in function.__annotations__.items()
        }
        return cls(names[:count], variadic, names[count:end], annotations)

    def role(self, name: str) -> Role | None:
        for part in self.annotations.get(name, ()):
            if part.__class__ is Role:
                return part
        return None


def _evaluated(annotation: str, function: Callable[..., Any]) -> Any:
    try:
        return eval(annotation, function.__globals__)
    except NameError:  # it is imported only for a type checker
        return annotation


@cache
def _parts(annotation: Any) -> tuple[Any, ...]:
    own = (part for part in typing.get_args(annotation) if isinstance(part, Hashable))
    return annotation, *itertools.chain(*map(_parts, own))
