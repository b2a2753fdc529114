"""Whether ops are recorded for gradients. Each mode is a context manager and a decorator."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from refflow.core.autodiff import recording
from refflow.core.context import context, using

Function = TypeVar("Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    return context.grad_enabled


class _Mode(using):
    def __init__(self, enabled: bool) -> None:
        self._enabled = bool(enabled)
        super().__init__(grad_enabled=self._enabled)

    def __call__(self, function: Function) -> Function:
        def returning(*args: Any, **kwargs: Any) -> Any:
            with recording(self._enabled):
                return function(*args, **kwargs)

        def yielding(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while it waits."""
            steps, sent = function(*args, **kwargs), None
            try:
                while True:
                    with recording(self._enabled):
                        item = steps.send(sent)
                    sent = yield item
            except StopIteration as end:
                return end.value

        inner: Callable[..., Any] = yielding if inspect.isgeneratorfunction(function) else returning
        return cast(Function, functools.wraps(function)(inner))


class no_grad(_Mode):
    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_Mode):
    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_Mode):
    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_Mode):
    """It takes effect at once, so that it also serves as a plain call."""

    def __init__(self, is_train: bool = True) -> None:
        super().__init__(is_train)
        super().__enter__()
        self._is_pending = True

    def __enter__(self) -> None:
        if not self._is_pending:
            super().__enter__()
        self._is_pending = False

    def __call__(self, function: Function) -> Function:
        self.__enter__()
        self.__exit__()
        return super().__call__(function)
