"""Answers a question with the bounds engine."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.cases.declared import Question, seed_of
from conformance.cases.evaluate import VIEWS, Interpreter, global_value
from conformance.cases.pieces import cut, gradient_layout
from conformance.goldens.watcher import UselessCase as UselessCase
from conformance.goldens.watcher import Watcher, has_ties, overflows
from refflow.core import dtypes, registry
from refflow.core.axes import EACH
from refflow.core.cases import Recipe, unit_stream
from refflow.core.context import using
from refflow.core.dtypes import Array
from refflow.core.errors import OpError, RefflowError
from refflow.core.op import Kind, Primitive
from refflow.core.value import TensorType, Value
from refflow.dist.transport import Transport
from refflow.engines.bounds import Bounded, BoundsEngine, Carried
from refflow.engines.bounds.accuracy import Accuracy
from refflow.engines.bounds.bounded import distance, has_any
from refflow.io.expected import SAFETY, Expected, parts_of
from refflow.io.golden import Golden
from refflow.runtime.host import from_numpy
from refflow.runtime.movement import box, stored

LONG = 100
"""From this many elements in one input, the errors on random data have statistics worth judging."""
_LARGE = 2048
"""Elements. float16 cannot count further."""
_LEEWAY = 64
"""A step on the way to a gradient may be so many times larger or smaller than the gradient."""
_COARSE_BITS = 4
"""A recipe that keeps so few bits draws from a few values."""


def solve(question: Question, engine: Watcher | None = None) -> Golden:
    """Draws a cotangent for each output that has a gradient, unless the question holds them."""
    golden = answer(question, engine or Watcher())
    for name, expected in golden.results.items():
        if _checks_nothing(expected):
            raise UselessCase(f"{golden.id}: the bound on {name} is so wide that it checks nothing")
    return golden.with_results(lambda _, y: y.shortened())


def answer(question: Question, engine: Watcher) -> Golden:
    """However wide its bounds are.

    At size, rounding each step to half precision may lose a whole result. No right kernel does
    that, so such a result gets the bound of one that computes in float32, but for the terms of its
    sums: tiled attention rounds its weights so.
    """
    golden = _answer(question, engine)
    large = [x for x in golden.graph.inputs.values() if x.size >= _LARGE and x.dtype.is_half]
    if not large or engine.accuracy.sums_in_half:
        return golden
    results = golden.results.items()
    if not (lost := {k for k, y in results if engine.has_lost_a_number or _checks_nothing(y)}):
        return golden
    engine.widened = large[0].dtype
    widened = _answer(replace(question, golden=golden), engine).results
    return golden.with_results(lambda name, y: widened[name] if name in lost else y)


def _answer(question: Question, engine: Watcher) -> Golden:
    golden = unanswered(question.golden)
    engine.seeks_exact_sums, engine.is_shuffled = _is_coarse(golden), _is_shuffled(golden)
    engine.carried = Carried.BOTH if _has_statistics(golden) else Carried.WORST
    with using(engine=engine, transport=Transport()), np.errstate(all="ignore"):
        try:
            _fill_in(golden, question, engine)
        except OpError:
            if golden.is_refused:
                return golden
            raise
        if golden.gradients and (golden.is_random or _is_long(golden)):
            _admit_variants(golden, engine)
        if engine.has_met_a_tie and question.is_optional and _has_lost_distinctness(golden):
            raise UselessCase(f"{golden.id}: its dtype cannot tell its elements apart")
        if golden.is_random and golden.gradients and engine.has_met_a_tie:
            _admit_either_side_of_kinks(golden, engine)
        if golden.layouts:
            _admit_sharding(golden)
        for dx in golden.gradients.values() if golden.is_random else ():
            _admit_underflow(dx)
    _settle_statistics(golden, engine)
    return golden


def _fill_in(golden: Golden, question: Question, engine: Watcher) -> None:
    interpreter = Interpreter({})
    outputs = interpreter.forward(golden.graph, _fed(golden), question.differentiate)
    if golden.is_refused:
        raise RefflowError(f"{golden.id} is declared as refused, but the op accepts it")
    if question.differentiate and not golden.cotangents:
        # An input that is returned to be looked at gets none. Each use of it would round that anew.
        kept = {at for at, x in enumerate(golden.graph.outputs) if at and x in golden.graph.inputs}
        types = {
            at: y.type for at, y in enumerate(outputs) if y.node is not None and at not in kept
        }
        draw_cotangents(golden, question, types)
    if golden.cotangents and engine.refuses_extremes and any(map(overflows, outputs)):
        raise UselessCase(f"{golden.id}: a gradient may read a result that has overflowed")
    golden.outputs = list(map(_expected, outputs))
    golden.gradients = _gradients(golden, interpreter, outputs)


def solve_or_drop(question: Question) -> Golden | None:
    """An optional question loses its gradients if they are useless, or else is dropped."""
    if not question.is_optional:
        return solve(question)
    engine = Watcher(refuses_extremes=True)
    try:
        golden = solve(question, engine)
        if golden.is_random and _has_doubtful_gradients(golden, engine):
            raise UselessCase(f"{golden.id}: right backends may differ in its gradients")
    except (OpError, UselessCase):
        values_only = replace(question, differentiate=[])
        return solve_or_drop(values_only) if question.differentiate else None
    # A product that has underflowed is lost, and a NaN from random data is a case gone astray.
    has_nan = golden.is_random and any(np.isnan(y.value).any() for y in golden.outputs)
    return None if engine.has_underflowed or has_nan or _hides_its_mask(golden) else golden


def _hides_its_mask(golden: Golden) -> bool:
    """An element that is kept but underflows looks like one that was dropped."""
    if golden.free != "mask":
        return False
    y = golden.outputs[0]
    least = float(y.type.dtype.limits.smallest_subnormal)
    return bool(((y.value != 0) & (np.abs(y.value) < least)).any())


def _has_doubtful_gradients(golden: Golden, engine: Watcher) -> bool:
    """Where many elements tie, trying two sides of a kink does not find every subgradient."""
    if any(map(_may_overflow, golden.gradients.values())):
        return True
    first = golden.outputs[0].value
    if golden.gradients and first.size and np.isinf(first).all():
        return True
    if not any(at_kink.any() for at_kink in engine.kinks.values()):
        return False
    subject = registry.OPS.get(golden.id.partition("/")[0])
    if engine.has_broadcast_a_tie and subject and subject.axes == EACH:
        return True
    recipes, graph = _float_recipes(golden), golden.graph
    ops = (registry.OPS.get(x.op) for x in graph.calls if x.op not in (*VIEWS, "broadcast_to"))
    if len(recipes) <= 2 and all(op and op.axes == EACH for op in ops):  # a broadcast adds ties up
        return any(dx.type.size < golden.outputs[0].type.size for dx in golden.gradients.values())
    return any(map(_has_few_values, filter(None, recipes)))


def _may_overflow(dx: Expected) -> bool:
    """In some order of its factors."""
    most = float(dx.type.dtype.accumulator.limits.max) / _LEEWAY
    return not np.abs(dx.value).max(initial=0) < most


def _has_lost_distinctness(golden: Golden) -> bool:
    return any(
        has_ties(x.astype(np.float64))
        for name, x in golden.given.items()
        if name in golden.recipes and golden.recipes[name].law == "distinct"
    )


def _fed(golden: Golden) -> dict[str, Value]:
    return {name: from_numpy(x) for name, x in golden.inputs.items()}


def unanswered(golden: Golden) -> Golden:
    """A copy that may be filled in."""
    return replace(golden, recipes=dict(golden.recipes), layouts=dict(golden.layouts))


def draw_cotangents(golden: Golden, question: Question, types: Mapping[int, TensorType]) -> None:
    golden.cotangents = {}
    for at, type in types.items():
        recipe = question.cotangent.recipe(seed_of(0, f"{question.seed}/{at}"))
        golden.recipes[f"cotangent/{at}"], golden.cotangents[at] = recipe, recipe.sample(type)


def _expected(y: Value) -> Expected:
    """With a typical error only if that is the smaller."""
    smaller = stored(y).final.smaller
    return replace(Expected.of(y), typical=None if smaller is None else SAFETY * smaller)


def _admit(expected: Expected, other: Expected) -> None:
    """Each error becomes the larger of the two."""
    if expected.typical is not None or other.typical is not None:
        both = (y.bound if y.typical is None else y.typical for y in (expected, other))
        expected.typical = np.maximum(*both)
    expected.bound = np.maximum(expected.bound, other.bound)


def _gradients(
    golden: Golden, interpreter: Interpreter, outputs: list[Value]
) -> dict[str, Expected]:
    """A backend may go back from all the outputs at once, or from each in turn."""
    seeds = [(outputs[at], from_numpy(dy)) for at, dy in golden.cotangents.items()]
    found = {k: _expected(dx) for k, dx in interpreter.gradients(seeds).items()} if seeds else {}
    if len(seeds) > 1:
        passes = [interpreter.gradients([seed]) for seed in seeds]
        for name, dx in found.items():
            total = functools.reduce(operator.add, (each[name] for each in passes))
            _admit(dx, _expected(total))
    return found


def _gradients_again(
    golden: Golden, feeds: Mapping[str, Bounded], engine: BoundsEngine
) -> dict[str, Expected]:
    """From other inputs, or under another engine."""
    with using(engine=engine):
        interpreter = Interpreter({})
        values = {name: Value(x, golden.graph.inputs[name]) for name, x in feeds.items()}
        outputs = interpreter.forward(golden.graph, values, golden.gradients)
        return _gradients(golden, interpreter, outputs)


def _admit_variants(golden: Golden, engine: Watcher) -> None:
    """Another sound formula rounds otherwise in its gradient, too."""
    for variant in range(engine.variants_met):
        feeds = {name: engine.put(x) for name, x in golden.inputs.items()}
        other_way = engine.plain(variant=variant)
        others = _gradients_again(golden, feeds, other_way)
        for name, other in others.items():
            other.bound, other.typical = map(_where_finite, (other.bound, other.typical))
            _admit(golden.gradients[name], other)


def _admit_underflow(dx: Expected) -> None:
    """The factors of a gradient may meet in any order, so one that is nearly zero may be lost."""
    least = _LEEWAY * float(dx.type.dtype.accumulator.limits.smallest_normal)
    if (is_tiny := (size := np.abs(dx.value)) < least).any():
        _admit(dx, replace(dx, bound=np.where(is_tiny, size, 0), typical=None))


def _where_finite(error: Any) -> Any:
    is_fit = error is None or np.isfinite(error).all()
    return error if is_fit else np.nan_to_num(error, posinf=0)


def _beside(golden: Golden) -> Iterator[dict[str, Bounded]]:
    """The inputs, moved a little one way and then the other, and no two elements alike."""
    inputs = {name: BoundsEngine().put(x) for name, x in golden.inputs.items()}
    nudges = {}
    for position, (name, x) in enumerate(inputs.items()):
        if x.value.dtype.kind == "f":
            nudge = (1 + unit_stream(position, x.value.size).reshape(x.shape)) * 2.0**-32
            nudges[name] = (nudge * nudge + np.where(np.isinf(x.value), 0, x.value)) * nudge
    for move in (np.add, np.subtract):
        moved = {k: Bounded(np.asarray(move(inputs[k].value, by))) for k, by in nudges.items()}
        yield inputs | moved


def _admit_either_side_of_kinks(golden: Golden, engine: Watcher) -> None:
    """Random data that lands on a tie by chance does not test a convention, so none is demanded."""
    for feeds in _beside(golden):
        beside = _gradients_again(golden, feeds, BoundsEngine(Carried.NONE))
        jumps = {k: abs(beside[k].value - dx.value) for k, dx in golden.gradients.items()}
        sizes = {k: abs(dx.value).max(initial=0) for k, dx in golden.gradients.items()}
        at_kinks = {name: jump > 2.0**-16 * sizes[name] for name, jump in jumps.items()}
        if not any(at_kink.any() for at_kink in at_kinks.values()):
            continue
        for name, other in _gradients_again(
            golden, feeds, engine.plain(carried=Carried.WORST)
        ).items():
            key = f"gradient/{name}"
            engine.kinks[key] = at_kinks[name] | engine.kinks.get(key, False)
            widened = np.where(at_kinks[name], SAFETY * jumps[name] + other.bound, 0)
            _admit(golden.gradients[name], replace(other, bound=widened))


def _admit_sharding(golden: Golden) -> None:
    """A backend may compute on shards or gather first, so each bound becomes the larger one.

    A result for which the question names no layout gets the one that refflow gives it.
    """
    layouts = golden.layouts

    def spread(name: str, array: Array) -> Value:
        type = TensorType(array.shape, dtypes.of_array(array))
        return global_value(cut(array, layouts[name]), type, layouts[name])

    inputs = {name: layouts[f"input/{name}"] for name in golden.inputs}
    whole = next(iter(inputs.values())).placement.broadcast()
    layouts |= {f"gradient/{name}": gradient_layout(inputs[name]) for name in golden.gradients}
    interpreter = Interpreter(layouts)
    feeds = {name: spread(f"input/{name}", x) for name, x in golden.inputs.items()}
    outputs = interpreter.forward(golden.graph, feeds, golden.gradients)
    for at, y in enumerate(outputs):
        layout = layouts.setdefault(f"output/{at}", y.layout or whole)
        if at in golden.cotangents:
            layouts[f"cotangent/{at}"] = gradient_layout(layout)
    seeds = [(outputs[at], spread(f"cotangent/{at}", dy)) for at, dy in golden.cotangents.items()]
    found = [*outputs, *interpreter.gradients(seeds).values()]
    # Beside a partial input, a backend may hold any result as summands, and round each of them.
    summands = max(len(parts_of(golden.inputs[k].shape, x)[0].ranks) for k, x in inputs.items())
    for (name, expected), y in zip(golden.results.items(), found, strict=True):
        gathered = box(y, layouts[name].placement.broadcast())
        sharded = Expected.of(Value(next(iter(gathered.shards.values())), y.type))
        if any(registry.find(call.op).is_rank_dependent for call in golden.graph.calls):
            expected.type, expected.value, expected.bound = y.type, sharded.value, sharded.bound
        else:
            _widen(golden.id, expected, sharded, summands if golden.graph.calls else 1)
        expected.parts = parts_of(y.shape, layouts[name])


def _widen(case_id: str, expected: Expected, sharded: Expected, summands: int) -> None:
    expected.bound = np.maximum(expected.bound, sharded.bound)
    if sharded.type != expected.type or _is_outside(sharded.value, expected):
        raise UselessCase(f"{case_id}: the result depends on the split")
    if summands > 1 and expected.type.dtype.is_floating_point:
        size = np.abs(np.nan_to_num(expected.value, posinf=0, neginf=0))
        expected.bound = expected.bound + SAFETY * summands * expected.type.dtype.roundoff * size


def _is_outside(value: Array, expected: Expected) -> bool:
    is_close = (value == expected.value) | (distance(value, expected.value) <= expected.bound)
    is_unknown = np.isnan(expected.bound) | (np.isnan(value) & np.isnan(expected.value))
    return not (is_close | is_unknown).all()


def _float_recipes(golden: Golden) -> list[Recipe | None]:
    floats = (name for name, x in golden.graph.inputs.items() if x.dtype.is_floating_point)
    return [golden.recipes.get(f"input/{name}") for name in floats]


def _has_few_values(recipe: Recipe) -> bool:
    return recipe.law == "integers" or 0 < recipe.bits <= _COARSE_BITS


def _is_coarse(golden: Golden) -> bool:
    """Whether its sums may be exact. A collective's are never held to that."""
    return any(map(_has_few_values, filter(None, _float_recipes(golden)))) and not golden.layouts


def _is_shuffled(golden: Golden) -> bool:
    """Whether the op meets its elements in random order. An expanded view repeats them."""
    graph = golden.graph
    repeats = any(x.op == "broadcast_to" and x.inputs[0] in graph.inputs for x in graph.calls[:-1])
    return all(_float_recipes(golden)) and not repeats


def _is_long(golden: Golden) -> bool:
    return any(x.size >= LONG for x in golden.inputs.values())


def _has_statistics(golden: Golden) -> bool:
    """Equal terms round alike, so the errors on coarse or expanded data need not cancel."""
    is_drawn = bool(_float_recipes(golden)) and _is_shuffled(golden) and not _is_coarse(golden)
    is_plain = bool(golden.graph.calls) and not (golden.layouts or golden.free)
    return is_drawn and is_plain and _is_long(golden)


def _settle_statistics(golden: Golden, engine: BoundsEngine) -> None:
    are_judged = engine.carried is Carried.BOTH
    for expected in golden.results.values():
        if not (are_judged and expected.type.dtype.is_floating_point and has_any(expected.bound)):
            expected.typical = None
        elif expected.typical is None:
            expected.typical = expected.bound
    if are_judged and _rounds_independently(golden, engine.accuracy):
        golden.outputs[0].is_unbiased = _rounds_evenly(golden.outputs[0])


def _rounds_evenly(y: Expected) -> bool:
    """Not if the result takes so few values that even its correct rounding leans one way."""
    if y.typical is None:
        return False
    with np.errstate(all="ignore"):
        errors = (y.value.astype(y.type.dtype.numpy).astype(np.float64) - y.value) / y.typical
    is_counted = np.isfinite(errors)
    errors, signs = errors[is_counted], np.sign(y.value[is_counted])
    return bool(max(abs(errors.sum()), abs((errors * signs).sum())) <= math.sqrt(errors.size))


def _rounds_independently(golden: Golden, accuracy: Accuracy) -> bool:
    """Whether each element of the result has roundings of its own.

    A broadcast operand loses the same low bits in every sum, and so do numbers near one value.
    """
    graph = golden.graph
    call, *others = graph.calls
    if others or not set(call.inputs) <= set(graph.inputs):
        return False
    op = registry.find(call.op)
    if not (isinstance(op, Primitive) and op.is_unbiased):
        return False
    is_centred = all(
        x and (x.law == "signed" or x.low < 0 < x.high) for x in _float_recipes(golden)
    )
    if not is_centred or accuracy.may_lean(op, golden.outputs[0].type.dtype):
        return False
    return op.kind is not Kind.ELEMENTWISE or len({x.shape for x in graph.inputs.values()}) == 1


def _checks_nothing(expected: Expected) -> bool:
    """Whether a decision is in doubt, or zeros would pass for most of a result.

    One that is all but zero checks nothing if ones would pass.
    """
    if not has_any(expected.bound):
        return False
    if not expected.type.dtype.is_floating_point or not np.isfinite(expected.bound).all():
        return True
    finite = np.isfinite(expected.value)
    largest = abs(expected.value if finite.all() else expected.value[finite]).max(initial=0)
    allowed = expected.bound if expected.typical is None else expected.typical
    blind = np.count_nonzero((allowed >= (largest if largest > 1e-3 else 1)) & finite)
    return bool(2 * blind > np.count_nonzero(finite))
