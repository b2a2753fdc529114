"""Small data sets in the formats that readers take."""

import struct

import numpy as np


def write_megatron(prefix, documents, dtype="<u2", code=8):
    lengths = np.array([len(document) for document in documents], "<i4")
    starts = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    header = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, code, len(lengths), len(lengths) + 1)
    tables = lengths, starts.astype("<i8"), np.arange(len(lengths) + 1, dtype="<i8")
    prefix.with_suffix(".idx").write_bytes(header + b"".join(x.tobytes() for x in tables))
    prefix.with_suffix(".bin").write_bytes(np.concatenate(documents).astype(dtype).tobytes())
    return prefix
