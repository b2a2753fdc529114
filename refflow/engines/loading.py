"""Finds an engine by its name, and imports it only then."""

import importlib
import os
from functools import cache

from refflow.core.errors import RefflowError
from refflow.engines.base import Engine

ENGINE_VARIABLE = "REFFLOW_ENGINE"
ENGINES = {
    "numpy": "refflow.engines.host:NumpyEngine",
    "jit": "refflow.engines.loops.jit:create",
    "cuda": "refflow.engines.cuda:create",
}


@cache
def load_engine(name: str) -> Engine:
    if name not in ENGINES:
        raise RefflowError(f"there is no engine {name!r}; the engines are {', '.join(ENGINES)}")
    module, _, factory = ENGINES[name].partition(":")
    engine: Engine = getattr(importlib.import_module(module), factory)()
    return engine


def default_engine() -> Engine:
    return load_engine(os.environ.get(ENGINE_VARIABLE) or "numpy")
