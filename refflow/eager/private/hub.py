"""`oneflow.hub`, for a project that is on disk. Nothing is downloaded."""

import importlib.util
import os
import sys
from typing import Any

from refflow.core.errors import RefflowError


def load(
    repo_or_dir: str,
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: object = None,
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls `model` of the folder's `hubconf.py`. The other options concern downloads only."""
    if source.lower() != "local":
        raise RefflowError('refflow downloads nothing: clone the project, and give source="local"')
    sys.path.insert(0, folder := os.fspath(repo_or_dir))
    try:
        path = os.path.join(folder, "hubconf.py")
        spec: Any = importlib.util.spec_from_file_location("hubconf", path)
        spec.loader.exec_module(hubconf := importlib.util.module_from_spec(spec))
        entry = getattr(hubconf, model, None)
        if not callable(entry):
            raise RefflowError(f"the hubconf.py in {folder} has no function {model}")
        return entry(*args, **kwargs)
    finally:
        sys.path.remove(folder)
