"""The names with which OneFlow programs annotate sizes."""

_size_any_t = _size_1_t = _size_2_t = _size_3_t = int | tuple[int, ...]
_size_4_t = _size_5_t = _size_6_t = _size_any_t
_ratio_any_t = _ratio_2_t = _ratio_3_t = float | tuple[float, ...]
