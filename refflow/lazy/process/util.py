"""`flow.util`."""

import itertools

_numbers = itertools.count()


def unique_str(prefix: str) -> str:
    return f"{prefix}{next(_numbers)}"
