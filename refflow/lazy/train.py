"""`flow.train`: the older interfaces to checkpoints."""

import datetime
from pathlib import Path

from refflow.io.checkpoints.tensor_folders import is_checkpoint
from refflow.io.writing import PathLike
from refflow.lazy import checkpoint
from refflow.lazy.framework.session import session


class CheckPoint:
    def init(self) -> None:
        """Traces the jobs. Their variables initialise themselves."""
        session().start()

    def save(self, path: PathLike) -> None:
        checkpoint.save(path)

    def load(self, path: PathLike) -> None:
        checkpoint.load_variables(checkpoint.get(path))


class SimpleCheckPointManager:
    def __init__(self, root_path: PathLike, prefix: str = "snapshot_") -> None:
        self._root, self._prefix = Path(root_path), prefix
        self._root.mkdir(parents=True, exist_ok=True)

    def list_checkpoints(self) -> list[str]:
        names = (folder.name for folder in self._root.iterdir() if is_checkpoint(folder))
        return sorted(name for name in names if name.startswith(self._prefix))

    def latest_checkpoint(self) -> str | None:
        return max(self.list_checkpoints(), default=None)

    def initialize_or_restore(self) -> None:
        if name := self.latest_checkpoint():
            CheckPoint().load(self._root / name)
        else:
            self.save()

    def save(self) -> None:
        checkpoint.save(self._root / f"{self._prefix}{datetime.datetime.now():%Y%m%d_%H%M%S_%f}")
