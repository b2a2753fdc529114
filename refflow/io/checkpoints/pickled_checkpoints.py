"""Writes the eager API's checkpoint: a pickle, and beside it the folders of the tensors it names.

Programs keep logs and other checkpoints in the same folder, so that is not replaced. New tensors
get new names, the pickle takes the old one's place in one step, and the old tensors go last.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.io.checkpoints import pickles, tensor_folders
from refflow.io.checkpoints.tensor_folders import DONE_MARKER, PICKLE_FILE
from refflow.io.writing import write_file

_TENSOR_NAME = re.compile(r"(global_)?tensor_(\w+_)?\d+")


def free_prefix(folder: Path, is_only_writer: bool) -> str:
    """The start of names for tensors that nothing in the folder has, or is about to have."""
    is_free = is_only_writer and not any(folder.glob("tensor_*"))
    return "tensor_" if is_free else f"tensor_{os.urandom(4).hex()}_"


def write(folder: Path, pickled: bytes, arrays: Mapping[str, Array]) -> None:
    if folder.is_file():
        raise RefflowError(f"{folder} is a file, and a checkpoint is a folder")
    if (folder / DONE_MARKER).exists():
        raise RefflowError(f"{folder} holds a checkpoint of the lazy API; give another folder")
    is_new, earlier = not folder.exists(), set[str]()
    fresh = {name for name in arrays if not (folder / name).exists()}
    try:
        for name, array in arrays.items():
            tensor_folders.write_tensor(folder / name, array)
        earlier = _tensors_in_use(folder)
        write_file(folder / PICKLE_FILE, pickled)
    finally:  # whichever pickle is there now, even after Ctrl-C, keeps its tensors
        for name in (earlier | fresh) - _tensors_in_use(folder):
            tensor_folders.remove_tensor(folder / name)
        if is_new:
            with suppress(OSError):  # it is not empty
                folder.rmdir()


def _tensors_in_use(folder: Path) -> set[str]:
    path = folder / PICKLE_FILE
    names = pickles.strings(path.read_bytes()) if path.is_file() else ()
    return set(filter(_TENSOR_NAME.fullmatch, names))
