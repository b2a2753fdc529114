"""Ways in which files get damaged, as strategies for property tests."""

import copy

from hypothesis import strategies as st

_ODD_BYTES = [b"\xff" * 4, b"\xff" * 8, b"\0" * 8, b"\xff\xff\xff\x7f", b"-", b"9" * 30, b"\r\n"]
_ODD_VALUES = [None, True, -1, 0, 1, 7, 2**70, 0.5, float("nan"), float("inf"), "", "1", "B", "P"]
_ODD_VALUES += ["a\0", "relayout", "matmul", "int32", [], [[]], [0], [-1, 2**40], ["S(1)"], {}]


@st.composite
def damaged(draw, data):
    """The bytes, with a few runs overwritten, inserted, removed or cut off."""
    source = draw(st.randoms(use_true_random=True))
    for _ in range(source.randint(1, 3)):
        at = source.randint(0, len(data))
        new = source.choice([source.randbytes(1), source.choice(_ODD_BYTES), b""])
        removed = source.choice([len(new)] * 5 + [0, 1, 9, len(data)])
        data = data[:at] + new + data[at + removed :]
    return data


@st.composite
def edited(draw, document):
    """The JSON document, with one of its values removed, or replaced by an odd one."""
    source, document = draw(st.randoms(use_true_random=True)), copy.deepcopy(document)
    owner, key = source.choice(list(_places(document)))
    if source.random() < 0.25:
        del owner[key]
    else:
        owner[key] = source.choice(_ODD_VALUES)
    return document


def _places(owner):
    if isinstance(owner, dict | list):
        for key in owner if isinstance(owner, dict) else range(len(owner)):
            yield owner, key
            yield from _places(owner[key])
