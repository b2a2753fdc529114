"""Keeps the answers of large cases between runs. docs/concepts/cache.md describes it."""

import functools
import hashlib
import importlib.metadata
import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import platformdirs

import refflow
from conformance.cases.declared import Question
from conformance.goldens import packing
from conformance.goldens.reference import solve_or_drop
from conformance.goldens.store import Store
from refflow.core.errors import RefflowError
from refflow.core.op import Op
from refflow.core.registry import OPS
from refflow.engines.bounds.offloading import helping_engine
from refflow.io.golden import Golden, layout_to_json

DEFAULT_GB = 4
_SECONDS_PER_BYTE = 5e-9
"""About what writing an answer and reading it back costs. A cheaper one is computed again."""

_REFFLOW, _SUITE = Path(refflow.__file__).parent, Path(__file__).parents[1]
_SOURCES = (
    *(_REFFLOW / name for name in ("core", "ops", "engines", "dist", "runtime", "io")),
    *(_SUITE / name for name in ("cases", "goldens")),
)
"""All that decides a question or its answer."""
_LIBRARIES = "numpy", "scipy", "ml_dtypes"


def answered(question: Question) -> Golden | None:
    """`solve_or_drop`, with bounds rounded up to a few bits whether or not they are stored."""
    store = _store_for(OPS[call.op] for call in question.golden.graph.calls if call.op in OPS)
    key = _key(question) if store else ""
    if store and (content := store.get(key)) is not None:
        return packing.unpacked(content, question)
    started = time.thread_time()
    if golden := solve_or_drop(question):
        golden = golden.with_results(lambda _, y: y.coarse())
    seconds = time.thread_time() - started
    size = packing.size_of(golden)
    if store and seconds >= size * _SECONDS_PER_BYTE and store.wants(size, seconds):
        store.put(key, packing.packed(golden), seconds)
    return golden


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    """For what depends on nothing but the key and refflow's own source."""
    store, key = _store_for(OPS.values()), _digest([key, sorted(OPS)])
    if store and (content := store.get(key)) is not None:
        return bytes(content)
    started = time.thread_time()
    made = make()
    if store:
        store.put(key, made, time.thread_time() - started)
    return made


def folder() -> Path:
    chosen = os.environ.get("REFFLOW_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("refflow")


def _limit() -> int:
    text = os.environ.get("REFFLOW_CACHE_GB") or DEFAULT_GB
    try:
        size = float(text) * 10**9
    except ValueError:
        size = math.nan
    if not 0 <= size < math.inf:
        raise RefflowError(f"REFFLOW_CACHE_GB is {text!r}; it must be a number, 0 or more")
    return int(size)


def _store_for(ops: Iterable[Op[Any]]) -> Store | None:
    """A change to an op that is declared outside refflow would go unnoticed, so it has none."""
    limit = _limit()
    if not limit or not all(op.formula.__module__.startswith("refflow.") for op in ops):
        return None
    pinned = os.environ.get("REFFLOW_CACHE_VERSION")
    return _store(folder(), limit, (_digest([pinned]) if pinned else _source_digest())[:16])


_store = functools.cache(Store)


@functools.cache
def _source_digest() -> str:
    files = (
        (path.relative_to(top.parent).as_posix(), path)
        for top in _SOURCES
        for path in top.rglob("[!.]*.*")
        if "__pycache__" not in path.parts and path.is_file()
    )
    contents = (part for name, path in sorted(files) for part in (name, path.read_bytes()))
    return _digest([*contents, *map(importlib.metadata.version, _LIBRARIES)])


def _key(question: Question) -> str:
    golden = question.golden
    stored = {name: x for name, x in golden.given.items() if name not in golden.recipes}
    return _digest(
        [
            {name: field for name, field in vars(question).items() if field is not golden},
            golden.graph.to_json(),
            (golden.is_refused, golden.is_random, golden.free, list(golden.given)),
            sorted(golden.recipes.items()),
            [(name, layout_to_json(layout)) for name, layout in golden.layouts.items()],
            *filter(None, [helping_engine()]),
            *(x.tobytes() for x in stored.values()),
        ]
    )


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.hexdigest()[:32]
