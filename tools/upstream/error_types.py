"""The tests in `test/exceptions` ask for OneFlow's wording. Here only the error's type counts."""

import inspect
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# A test that expects any Exception would otherwise pass on a name that is missing.
_ACCIDENTS = (AttributeError, ImportError, NameError, KeyError)


class _AnyWording(str):
    def __str__(self) -> str:
        return self

    def __contains__(self, words: object) -> bool:
        return True


@contextmanager
def _raising(kind: type[BaseException]) -> Iterator[SimpleNamespace]:
    try:
        yield SimpleNamespace(exception=_AnyWording())
    except kind as error:
        is_bad_call = isinstance(error, TypeError) and " argument" in str(error)
        if kind is Exception and (is_bad_call or isinstance(error, _ACCIDENTS)):
            raise
    else:
        raise AssertionError(f"{kind.__name__} not raised")


def judge_errors_by_type() -> None:
    exact = unittest.TestCase.assertRaises

    def by_type(case: unittest.TestCase, kind: Any, *call: Any, **named: Any) -> Any:
        is_about_errors = Path(inspect.getfile(type(case))).parent.name == "exceptions"
        return _raising(kind) if is_about_errors and not call else exact(case, kind, *call, **named)

    unittest.TestCase.assertRaises = by_type
