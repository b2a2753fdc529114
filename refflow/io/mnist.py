"""MNIST, from the file that OneFlow and Keras keep it in. Nothing is downloaded."""

import hashlib
from pathlib import Path

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, RefflowError

Labelled = tuple[Array, Array]


def read(path: Path, sha256: str | None = None) -> list[Labelled]:
    """The images and the labels for training, and those for testing."""
    if sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != sha256.lower():
        raise FormatError(f"the SHA-256 of {path} is not {sha256}")
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            parts = [(arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "test")]
    except Exception as error:  # zipfile, zlib and numpy each raise their own
        raise FormatError(
            f"{path} does not hold x_train, y_train, x_test and y_test: {error}"
        ) from None
    for images, labels in parts:
        if images.ndim != 3 or labels.size != len(images):
            raise FormatError(f"{path} has images of {images.shape} and labels of {labels.shape}")
    return parts


def in_batches(part: Labelled, size: int, channels_last: bool) -> Labelled:
    """Pixels from 0 to 1, with one channel, and int32 labels."""
    images, labels = part
    if size < 1 or len(images) % size:
        raise RefflowError(f"{len(images)} images do not make whole batches of {size}")
    batches = (images.astype(np.float32) / 255).reshape(-1, size, *images.shape[1:])
    with_channel = np.expand_dims(batches, -1 if channels_last else 2)
    return with_channel, labels.astype(np.int32).reshape(-1, size)
