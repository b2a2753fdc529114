"""Makes sets of goldens from the registry, and compares stored ones with today's code."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from conformance.cases import programs
from conformance.cases.declared import Question, declared_ops, trials
from conformance.cases.variants import variants
from conformance.goldens.frozen import answered_anew, difference, staleness, widened_bounds
from conformance.goldens.reference import solve_or_drop
from conformance.goldens.suite import EVERYTHING, Selection, stored_cases
from conformance.goldens.tiers import large_subjects, planned, recipe_named
from refflow.core.errors import FormatError, OpError
from refflow.core.op import Op
from refflow.engines import threads
from refflow.io.expected import Expected
from refflow.io.golden import (
    Encoded,
    Golden,
    Group,
    encode_group,
    manifests,
    remove_tensors,
    write_groups,
)

MAX_STORED_ELEMENTS = 96
"""A larger result is stored abridged."""

_PROGRAMS: dict[str, Callable[[int], Iterator[Question]]] = {
    "boxing": programs.boxing,
    "scripts": programs.scripts,
    "models": programs.models,
}

_LARGE = "large_"
"""Begins the name of the group that holds an op's cases of the `full` tier."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Plan:
    """What a set holds. The defaults give the shipped one."""

    selection: Selection = EVERYTHING
    seed: int = 0
    scale: float = 1.0
    is_whole: bool = False
    tier: str = "quick"

    def extent(self, size: int) -> int:
        return max(round(size * self.scale), min(size, 1))

    def groups(self) -> list[str]:
        families = {op.family for op in declared_ops() if self.selection.takes_op(op.name)}
        subjects = large_subjects(self.selection) if self.tier == "full" else []
        return sorted(families | set(_PROGRAMS) | {f"{_LARGE}{name}" for name in subjects})


def questions_of(op: Op[Any], plan: Plan) -> Iterator[Question]:
    declared = list(trials(op, plan.seed, plan.extent, skip_invalid=plan.scale != 1))
    for trial in declared:
        yield trial.question()
    yield from variants(op, declared, plan.seed, plan.extent)


def goldens_of(group: str, plan: Plan) -> list[Golden]:
    solved = _large_goldens(group, plan) if group.startswith(_LARGE) else _goldens(group, plan)
    return [replace(g, recipes={}) if plan.is_whole else compact(g) for g in solved if g]


def _large_goldens(group: str, plan: Plan) -> Iterator[Golden | None]:
    """The format has no way to say that a result repeats, so such cases are left out."""
    for case in planned(plan.seed, group.removeprefix(_LARGE)):
        if case.id in plan.selection and "periods=" not in case.id:
            with contextlib.suppress(OpError):  # not from the cache, which keeps fewer bits
                yield solve_or_drop(recipe_named(case.id).question(plan.seed))


def _goldens(group: str, plan: Plan) -> Iterator[Golden | None]:
    """Under another seed or scale, a declared case may happen to check nothing, and is dropped."""
    ops = (op for op in declared_ops() if op.family == group and plan.selection.takes_op(op.name))
    questions: Iterable[Question] = itertools.chain(
        (question for op in ops for question in questions_of(op, plan)),
        _PROGRAMS[group](plan.seed) if group in _PROGRAMS else (),
    )
    if (plan.seed, plan.scale) != (0, 1):
        questions = (replace(question, is_optional=True) for question in questions)
    return (solve_or_drop(q) for q in questions if q.golden.id in plan.selection)


def compact(golden: Golden) -> Golden:
    def stored(result: Expected) -> Expected:
        return result.abridged() if result.type.size > MAX_STORED_ELEMENTS else result

    gradients = {name: stored(dx) for name, dx in golden.gradients.items()}
    return replace(golden, outputs=list(map(stored, golden.outputs)), gradients=gradients)


def _form(golden: Golden) -> Any:
    return golden.recipes, [result.is_abridged for result in golden.results.values()]


def _is_stored(folder: Path, group: Encoded) -> bool:
    files = {f"{group.name}.json": group.manifest, group.tensors_name: group.tensors}
    return all((folder / k).is_file() and (folder / k).read_bytes() == v for k, v in files.items())


class _Update(NamedTuple):
    ids: list[str]
    files: Encoded | None


def _update(folder: Path, plan: Plan, name: str) -> _Update:
    """Stored cases stay if they are not selected, or if their meaning has not changed."""
    fresh = goldens_of(name, plan)
    ids = [golden.id for golden in fresh]
    if not fresh or _is_stored(folder, encode_group(name, fresh)):
        return _Update(ids, None)
    old: dict[str, Golden] = {}
    if (path := folder / f"{name}.json").exists():
        # A damaged group can be replaced only if all of it is being made.
        with contextlib.suppress(*[FormatError] * (plan.selection == EVERYTHING)):
            group = Group(path)
            old = {case_id: group[case_id] for case_id in group.cases}
    merged = {} if plan.selection == EVERYTHING else dict(old)
    for case_id in merged.keys() - set(ids):
        if case_id in plan.selection:
            del merged[case_id]
    for golden in fresh:
        kept = old.get(golden.id)
        is_current = (
            kept is not None and _form(kept) == _form(golden) and not staleness(kept, golden)
        )
        merged[golden.id] = old[golden.id] if is_current else golden
    files = encode_group(name, merged.values())
    return _Update(ids, None if _is_stored(folder, files) else files)


def _each(function: Callable[[str], Result], groups: list[str], plan: Plan) -> Iterable[Result]:
    if plan.selection.ops or plan.selection.ids:
        return list(map(function, groups))
    pool = ProcessPoolExecutor(min(threads.core_count(), 8), None, threads.set_count, (1,))
    try:
        return list(pool.map(function, groups))
    finally:
        pool.shutdown(cancel_futures=True)


def _generated_groups(folder: Path) -> Iterator[Group]:
    """Recorded ones have notes, and do not count."""
    for path in sorted(folder.glob("[!.]*.json")):
        with contextlib.suppress(FormatError):
            group = Group(path)
            if not any("notes" in case for case in group.cases.values()):
                yield group


def generate(folder: Path, plan: Plan) -> tuple[int, list[str]]:
    """The number of cases made, and the groups that changed. Nothing is written until the end.

    A case that is stored in another group than today's leaves it. The others there stay.
    """
    updates = list(_each(partial(_update, folder, plan), plan.groups(), plan))
    homes = {k: name for name, own in zip(plan.groups(), updates, strict=True) for k in own.ids}
    if not homes:
        raise plan.selection.matches_nothing()
    changed = {update.files.name: update.files for update in updates if update.files}
    emptied = []
    for group in _generated_groups(folder):
        name = group.path.stem
        staying = [case_id for case_id in group.cases if homes.get(case_id, name) == name]
        if name in changed or len(staying) == len(group.cases):
            continue
        if staying:
            changed[name] = encode_group(name, (group[case_id] for case_id in staying))
        else:
            emptied.append(group.path)
    write_groups(folder, changed.values())
    for path in emptied:
        path.unlink()
        remove_tensors(folder, path.stem)
    return len(homes), list(changed)


def _differences(folder: Path, plan: Plan, name: str) -> tuple[int, list[str]]:
    fresh = {golden.id: golden for golden in goldens_of(name, plan)}
    if not (path := folder / f"{name}.json").exists():
        return len(fresh), [f"{name}: it has no goldens in {folder}"] * bool(fresh)
    group = Group(path)
    found = {k: "it is no longer generated" for k in group.cases if k in plan.selection}
    for case_id, golden in fresh.items():
        found[case_id] = (
            staleness(group[case_id], golden) if case_id in found else "it is not stored"
        )
    return len(fresh), [f"{case_id}: {cause}" for case_id, cause in found.items() if cause]


def verify(folder: Path, plan: Plan) -> tuple[int, list[str]]:
    """The number of cases compared, and how those stored differ from what today's code gives."""
    manifests(folder)
    counts, found = zip(
        *_each(partial(_differences, folder, plan), plan.groups(), plan), strict=True
    )
    if not sum(counts):
        raise plan.selection.matches_nothing()
    stored = _generated_groups(folder) if plan.selection == EVERYTHING else ()
    names = (group.path.stem for group in stored)
    orphans = [f"{name}: there is no such group" for name in names if name not in plan.groups()]
    return sum(counts), orphans + [line for lines in found for line in lines]


class Comparison(NamedTuple):
    cases: int
    differences: list[str]
    remarks: list[str]
    """Cases that are still right, but whose bounds could accuse a backend that today's admit."""


def compare_stored(folder: Path, selection: Selection) -> Comparison:
    """The same for just the cases that a folder holds, however and whenever they were made."""
    cases = stored_cases(folder, selection)
    found = Comparison(len(cases), [], [])
    for old in (case.group[case.id] for case in cases):
        new = answered_anew(old)
        if not (cause := difference(old, new)):
            continue
        if widened := widened_bounds(old, new):
            found.remarks.append(f"{old.id}: today's bound on {' and '.join(widened)} is wider")
        else:
            found.differences.append(f"{old.id}: {cause}")
    return found
