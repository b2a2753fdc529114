"""A layer is a dataclass of its options, and most layers pass them on to one function."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

from refflow.eager.functions.creation import zeros
from refflow.eager.nn import init
from refflow.eager.nn.modules.module import Module
from refflow.eager.nn.parameter import Parameter
from refflow.eager.tensors import Tensor

Kind = TypeVar("Kind", bound=type)


@dataclass_transform(eq_default=False)
def layer(cls: Kind) -> Kind:
    """A default is taken off the class, where it would hide a parameter of the same name."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # the one that dataclass makes slows the import
    made: Any = dataclass(eq=False, repr=False)(cls)
    made._option_names = tuple(field.name for field in fields(made))
    for name in vars(cls).keys() & made._option_names:
        delattr(cls, name)
    return cls


class Layer(Module):
    _option_names: ClassVar[tuple[str, ...]] = ()
    _function: ClassVar[Any]
    _axes: ClassVar[int]
    """How many spatial axes the input has."""
    _printed: ClassVar[str | None] = None
    """The options that OneFlow prints: `bare | by name | by name unless it is the default`."""

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, axes: int | None = None, **more: Any
    ) -> None:
        super().__init_subclass__(**more)
        if function is not None:
            cls._function = staticmethod(function)
        if axes is not None:
            cls._axes = axes

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self._function(*inputs, **named, **self._options())

    def _add_parameter(self, name: str, *shape: int, exists: object = True, **where: Any) -> None:
        """Zeros, or an empty slot. It takes the place of an option of the same name."""
        vars(self).pop(name, None)
        self.register_parameter(name, Parameter(zeros(shape, **where)) if exists else None)

    def extra_repr(self) -> str:
        groups = (self._printed or f"| {' '.join(self._option_names)} |").split("|")
        bare, named, optional = (group.split() for group in groups)
        named += [name for name in optional if not self._is_default(name)]
        texts = [str(self._shown(name)) for name in bare]
        texts += [f"{name}={x}" for name in named if (x := self._shown(name)) is not None]
        return ", ".join(texts)

    def _shown(self, name: str) -> object:
        is_slot = name in self._parameters
        return self._parameters[name] is not None if is_slot else getattr(self, name, None)

    def _is_default(self, name: str) -> bool:
        signatures = (inspect.signature(vars(x).get("__init__", Layer)) for x in type(self).__mro__)
        default = next(s.parameters[name].default for s in signatures if name in s.parameters)
        shown = self._shown(name)
        return all(x == default for x in (shown if isinstance(shown, tuple) else [shown]))


def draw_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """Both become uniform within 1 / sqrt(fan in)."""
    bound = 1 / math.sqrt(init._calculate_fan_in_and_fan_out(weight)[0] or 1)
    for parameter in (weight, bias):
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)
