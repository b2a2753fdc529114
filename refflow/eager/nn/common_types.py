"""The names with which OneFlow programs annotate sizes. Some programs read their `__origin__`."""

import typing
from typing import Any


def _one_or(item: type, count: int | None) -> Any:
    generic: Any = vars(typing)
    items = (item, ...) if count is None else (item,) * count
    return generic["Union"][item, generic["Tuple"][items]]


_size_1_t, _size_2_t, _size_3_t, _size_4_t, _size_5_t, _size_6_t, _size_any_t = (
    _one_or(int, count) for count in (1, 2, 3, 4, 5, 6, None)
)
_ratio_2_t, _ratio_3_t, _ratio_any_t = (_one_or(float, count) for count in (2, 3, None))
