"""Lists and dicts of modules or of parameters."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from refflow.eager.nn.modules.module import Module
from refflow.eager.nn.parameter import Parameter


class _Container(Module):
    _holds: ClassVar[type] = Module

    @property
    def _items(self) -> dict[str, Any]:
        items: dict[str, Any] = self._modules if self._holds is Module else self._parameters
        return items

    def _put(self, name: str, item: Any) -> None:
        self._register(self._items, self._holds, name, item)

    def __len__(self) -> int:
        return len(self._items)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): {x.value.type}" for name, x in self.named_parameters("", False)
        )


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: Any) -> Any:
        chosen = list(self)[index]
        return self._like(index) if isinstance(index, slice) else chosen

    def _like(self, part: slice) -> Any:
        made: Any = type(self)
        return made(list(self)[part])

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items)[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def insert(self, index: int, item: Any) -> None:
        items = list(self.append(item))
        items.insert(index if index >= 0 else index + len(items) - 1, items.pop())
        self._renumber(items)

    def append(self, item: Any) -> Self:
        number = len(self)
        while str(number) in self._items:
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    __iadd__ = extend


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self._put(key, item)


class Sequential(_List):
    """Its members keep their names when it is sliced, or when one is deleted."""

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            self.extend(modules)

    def _like(self, part: slice) -> Any:
        return type(self)(dict(list(self._items.items())[part]))

    def __delitem__(self, index: int | slice) -> None:
        names = list(self._items)
        for name in names[index] if isinstance(index, slice) else [names[index]]:
            del self._items[name]

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class ModuleDict(_Dict):
    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})


class ParameterList(_List):
    _holds = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        self.extend(parameters or ())


class ParameterDict(_Dict):
    _holds = Parameter

    def __init__(self, parameters: Any = None) -> None:
        self.update(parameters or {})

    def update(self, items: Any) -> None:
        """As in OneFlow, a plain dict is sorted: a saved optimizer knows parameters by order."""
        is_plain = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update([(key, items[key]) for key in sorted(items)] if is_plain else items)
