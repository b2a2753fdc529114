"""The files and folders that commands write. One that cannot be written is refused at once."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from refflow.io.writing import check_file, check_folder


class _Destination(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        try:
            (check_folder if self.dir_okay else check_file)(path)
        except OSError as error:
            self.fail(f"{path} cannot be written: {error.strerror}", param, ctx)
        return path


NEW_FILE = _Destination(dir_okay=False, readable=False)
NEW_FOLDER = _Destination(file_okay=False)


def check_apart(written: Mapping[str, Path | None], read: Iterable[Path | None] = ()) -> None:
    """No option may name a file that another one writes, or that the command reads."""
    taken = {path.resolve(): f"overwrite {path}" for path in read if path}
    for option, path in written.items():
        if path and (path.is_file() or not path.exists()):
            if clash := taken.get(path.resolve()):
                raise click.UsageError(f"{option} would {clash}")
            taken[path.resolve()] = f"write the same file as {option}"
