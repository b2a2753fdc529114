"""Multiplies the cases that an op declares: by long axes, strides, splits and repeated steps."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.cases import LAWS, Question, Trial, seed_of, trial_of, usual_dtype
from conformance.pieces import SPARE_BITS
from refflow.core import dtypes
from refflow.core.cases import Case, Draw, Extent
from refflow.core.dtypes import DType
from refflow.core.errors import OpError
from refflow.core.graph import Call, Graph, Reference
from refflow.core.op import Op
from refflow.core.sharding import B, P, Sbp, split
from refflow.core.value import Shape, TensorType, literal
from refflow.dist.layout import Layout, Placement
from refflow.runtime.inference import result_types
from refflow.runtime.sharded import signatures

# Just past a warp, a block and a tile, where a kernel's last iteration is partial.
LONG_SIZES = (
    (1025, dtypes.float32),
    (257, dtypes.float16),
    (257, dtypes.bfloat16),
    (33, dtypes.float64),
    (33, dtypes.int32),
)
MAX_ELEMENTS = 20_000
TRAJECTORY_STEPS = 10
_MOST_OFFERS = 14
# Few declared sizes are multiples of 3 and many are below 4, so shards are uneven or empty.
LINES, GRID = ((3,), (4,)), (2, 2)

Sbps = tuple[Sbp, ...]


def valid_cases(op: Op[Any], extent: Extent) -> list[Case]:
    cases = (case for generator in op.case_generators for case in generator(extent))
    return [case for case in cases if not case.is_refused and usual_dtype(op, case)]


def nominal_sizes(op: Op[Any]) -> list[int]:
    """The sizes that the op's cases leave free."""
    asked: dict[int, int] = {}
    valid_cases(op, lambda size: asked.setdefault(size, size))
    return list(asked)


def _shapes(case: Case) -> list[Shape]:
    return [x.shape for x in case.operands if isinstance(x, Draw)]


def _types(trial: Trial) -> list[TensorType]:
    (call,) = trial.graph.calls
    return [trial.graph.inputs[x] if isinstance(x, str) else x.type for x in call.inputs]


def fitting_trial(op: Op[Any], case: Case, dtype: DType, seed: int) -> Trial | None:
    """A case at sizes that nobody declared, unless it is too large or invalid."""
    if any(math.prod(shape) > MAX_ELEMENTS for shape in _shapes(case)):
        return None
    try:
        trial = trial_of(op, case, dtype, seed)
    except OpError:
        return None
    results = result_types(op, tuple(_types(trial)), tuple(trial.graph.calls[0].attrs.items()))
    if any(y.size > MAX_ELEMENTS for y in results):
        return None
    return trial


def _stretchings(op: Op[Any], size: int, extent: Extent) -> Iterator[tuple[int, Case]]:
    """Each case with one of its free sizes set to `size`, in the order of declaration."""
    plain = {case.name: case for case in valid_cases(op, extent)}
    by_nominal = {
        nominal: {
            case.name: case
            for case in valid_cases(op, lambda k, at=nominal: size if k == at else extent(k))  # type: ignore[misc]
        }
        for nominal in nominal_sizes(op)
    }
    for name, case in plain.items():
        for nominal, cases in by_nominal.items():
            if name in cases and _shapes(cases[name]) != _shapes(case):
                yield nominal, cases[name]


def stretched(op: Op[Any], seed: int, extent: Extent) -> Iterator[Question]:
    """The first case along each free size, then each later case along one, as far as allowed."""
    count = min(max(len(nominal_sizes(op)) - 1, 2), 5)
    stretchings = {size: _diverse(_stretchings(op, size, extent)) for size in dict(LONG_SIZES)}
    for turn, (size, wanted) in enumerate(LONG_SIZES):
        found: list[Question] = []
        for nominal, case in stretchings[size]:
            # The longest size is tried in any case, and the others only in their own dtypes.
            dtype = wanted if turn else usual_dtype(op, case)
            is_wanted = (
                dtype in op.dtypes and dtype in case.dtypes and len(found) < count + (not turn)
            )
            if dtype and is_wanted and (trial := fitting_trial(op, case, dtype, seed)):
                found.append(trial.question(f"{nominal}to{size}"))
        yield from found[turn % 2 :: 2] if turn and len(found) > 1 else found


def _diverse(stretchings: Iterable[tuple[int, Case]]) -> list[tuple[int, Case]]:
    by_case = [list(own) for _, own in itertools.groupby(stretchings, lambda pair: pair[1].name)]
    later = [own[turn % len(own)] for turn, own in enumerate(by_case[1:])]
    return by_case[0][:3] + later if by_case else []


def _through_view(trial: Trial, kind: str) -> Question | None:
    """Each drawn input is stored in another arrangement, and reaches the op as a view of that."""
    graph, inputs = Graph(outputs=trial.graph.outputs), dict(trial.inputs)
    for name, type in trial.graph.inputs.items():
        shape, ones = type.shape, (1,) * type.ndim
        if name not in trial.recipes or type.ndim < (2 if kind == "transposed" else 1):
            graph.inputs[name] = type
            continue
        if kind == "transposed":
            stored, op = shape[::-1], "transpose"
            attrs: dict[str, Any] = {"perm": tuple(reversed(range(type.ndim)))}
        else:
            stored, op = (*shape[:-1], 2 * shape[-1] + 1), "slice"
            attrs = {
                "starts": (0,) * (type.ndim - 1) + (1,),
                "sizes": shape,
                "steps": (*ones[1:], 2),
            }
        graph.inputs[name] = TensorType(stored, type.dtype)
        inputs[name] = trial.recipes[name].sample(graph.inputs[name])
        graph.calls.append(Call(op, (name,), attrs, (f"{name}_view",)))
    views: dict[Reference, str] = {call.inputs[0]: call.outputs[0] for call in graph.calls}
    (call,) = trial.graph.calls
    graph.calls.append(replace(call, inputs=tuple(views.get(x, x) for x in call.inputs)))
    if not views:
        return None
    return replace(trial, graph=graph, inputs=inputs).question(kind)


def strided(trials: Sequence[Trial]) -> Iterator[Question]:
    """A full reduction cannot tell one order from another, so more than one case is transposed."""
    for kind, count in (("transposed", 3), ("stepped", 1)):
        yield from itertools.islice(filter(None, (_through_view(t, kind) for t in trials)), count)


def layout_name(sbps: Iterable[Sbp]) -> str:
    return "".join(sbps).replace("(", "").replace(")", "")


def mesh_name(mesh: Shape) -> str:
    return "on" + "x".join(map(str, mesh))


def laid_out(question: Question, layouts: Mapping[str, Layout]) -> Question:
    """Drawn floats lose their last bits, to leave room for exact summands."""
    golden = question.golden
    inputs, recipes = dict(golden.inputs), dict(golden.recipes)
    for name, type in golden.graph.inputs.items():
        if type.dtype.is_floating_point and (key := f"input/{name}") in recipes:
            recipes[key] = recipes[key]._replace(bits=type.dtype.limits.nmant + 1 - SPARE_BITS)
            inputs[name] = recipes[key].sample(type)
    golden = replace(golden, inputs=inputs, recipes=recipes, layouts=dict(layouts))
    return replace(question, golden=golden)


def on_mesh(trial: Trial, mesh: Shape, axes: Sequence[Sbps], variant: str = "") -> Question:
    """`axes` has, for each mesh axis, an SBP for each of the trial's inputs."""
    placement = Placement.of("cpu", range(math.prod(mesh)), mesh)
    sbps = dict(zip(trial.inputs, zip(*axes, strict=True), strict=True))
    name = "-".join([mesh_name(mesh), *map(layout_name, sbps.values())])
    layouts = {f"input/{x}": Layout(placement, sbp) for x, sbp in sbps.items()}
    return laid_out(trial.question(f"{variant}+{name}" if variant else name), layouts)


def offers(trial: Trial) -> tuple[list[Sbps], list[Sbps]]:
    """How the inputs may lie: as the op's signatures have them, and so that they must be boxed."""
    (call,) = trial.graph.calls
    is_tensor = [isinstance(x, str) for x in call.inputs]
    listed = [
        tuple(itertools.compress(signature.inputs, is_tensor))
        for signature in signatures(trial.op, _types(trial), call.attrs)[:-1]
        if all(sbp is B or tensor for sbp, tensor in zip(signature.inputs, is_tensor, strict=True))
    ]
    first, *others = trial.graph.inputs.values()
    # Inputs whose leading sizes agree with the first's are split with it, as a batch is.
    unlisted = [
        (
            split(at),
            *(split(at) if x.shape[: at + 1] == first.shape[: at + 1] else B for x in others),
        )
        for at in range(first.ndim)
    ]
    unlisted += [(P, *[B] * len(others))] * first.dtype.is_floating_point

    def can_be_given(sbps: Sbps) -> bool:
        pairs = zip(trial.graph.inputs.items(), sbps, strict=True)
        partial = [(name, type) for (name, type), sbp in pairs if sbp is P]
        if partial and trial.op.name in LAWS:  # the law is checked on the whole inputs
            return False
        return all(k in trial.recipes and type.dtype is not dtypes.bool_ for k, type in partial)

    listed = list(filter(can_be_given, dict.fromkeys(listed)))
    if trial.op.is_rank_dependent:  # its values would depend on which boxing a backend chooses
        return listed, []
    return listed, [sbps for sbps in unlisted if sbps not in listed and can_be_given(sbps)]


def sharded(trials: Sequence[Trial]) -> Iterator[Question]:
    """The first case under every offer, and a later one under two if its attributes are new."""
    tried: list[Sbps] = []
    seen = set()
    meshes = itertools.cycle(LINES)
    for trial in trials:
        listed, unlisted = offers(trial)
        chosen = listed + unlisted
        settings = repr(trial.graph.calls[0].attrs), len(trial.inputs)
        if not tried and chosen and not trial.op.is_rank_dependent:
            yield on_mesh(trial, GRID, (chosen[0], (listed[1:] or chosen)[-1]))
        elif tried:
            fresh = [sbps for sbps in listed if sbps not in tried]
            splits = [sbps for sbps in unlisted + listed if P not in sbps] * (settings not in seen)
            chosen = list(dict.fromkeys(fresh + splits))[: 2 if len(tried) < _MOST_OFFERS else 0]
        tried += chosen
        seen.add(settings)
        yield from (on_mesh(trial, next(meshes), [sbps]) for sbps in chosen)


def sharded_draws(op: Op[Any], seed: int, extent: Extent) -> Iterator[Question]:
    """Only a long sample shows whether the shards of a random tensor repeat each other."""
    for nominal, case in itertools.islice(_stretchings(op, 257, extent), 2):
        dtype = usual_dtype(op, case)
        if dtype and (trial := fitting_trial(op, case, dtype, seed)):
            splits = [sbps for sbps in itertools.chain(*offers(trial)) if P not in sbps]
            for sbps in splits[:1]:
                yield on_mesh(trial, LINES[0], [sbps], f"{nominal}to257")
                yield on_mesh(trial, GRID, [(B,) * len(sbps), sbps], f"{nominal}to257")


def trajectory(trial: Trial) -> Question:
    """An update's results are the weight and the states, which the next step takes back in."""
    (call,) = trial.graph.calls
    graph = Graph({name: x for name, x in trial.graph.inputs.items() if name != "gradient"})
    recipes = {name: recipe for name, recipe in trial.recipes.items() if name != "gradient"}
    operands = dict(zip(trial.op.input_names, call.inputs, strict=False))
    carried = [name for name in operands if name != "gradient"][: len(call.outputs)]
    for step in range(1, TRAJECTORY_STEPS + 1):
        name = operands["gradient"] = f"gradient{step}"
        graph.inputs[name] = trial.graph.inputs["gradient"]
        recipes[name] = trial.recipes["gradient"]._replace(seed=seed_of(trial.seed, trial.id, name))
        for moment in "12":
            if f"correction{moment}" in operands:
                correction = 1 - call.attrs[f"beta{moment}"] ** step
                operands[f"correction{moment}"] = literal(correction, trial.dtype)
        outputs = tuple(f"{name}{step}" for name in carried)
        graph.calls.append(Call(call.op, tuple(operands.values()), call.attrs, outputs))
        operands.update(zip(carried, outputs, strict=True))
    graph.outputs += graph.calls[-1].outputs
    inputs = {name: recipes[name].sample(type) for name, type in graph.inputs.items()}
    chained = replace(trial, graph=graph, inputs=inputs, recipes=recipes)
    return replace(chained.question(f"{TRAJECTORY_STEPS}-steps"), differentiate=[])


def can_be_rearranged(trial: Trial) -> bool:
    """An empty tensor has nothing to arrange, and summands cannot hold an infinity."""
    arrays = trial.inputs.values()
    return bool(arrays) and all(x.size and np.isfinite(x).all() for x in arrays)


def variants(op: Op[Any], trials: Sequence[Trial], seed: int, extent: Extent) -> Iterator[Question]:
    valid = [trial for trial in trials if not trial.case.is_refused]
    usual = [t for t in valid if t.dtype is usual_dtype(op, t.case) and can_be_rearranged(t)]
    usual.sort(key=lambda trial: not trial.recipes)  # drawn data is the more general
    yield from stretched(op, seed, extent)
    yield from strided(usual)
    yield from sharded(usual)
    if op.name in LAWS:
        yield from sharded_draws(op, seed, extent)
    if op.input_names[:2] == ("weight", "gradient") and op.name.endswith("_update"):
        for trial in valid:
            if trial.dtype.bytes >= 4 and len(trial.recipes) == len(trial.inputs):
                yield trajectory(trial)
