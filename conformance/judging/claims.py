"""Judges an answer by what its backend claims. A profile only ever allows more than `strict`."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.cases.declared import Question
from conformance.cases.large.point import Point
from conformance.goldens import reference
from conformance.goldens.profiles import STOCK, Convention, Profile
from conformance.goldens.watcher import Watcher, values_of
from conformance.judging.judge import faults_in, judge
from conformance.judging.laws import Claimed
from conformance.judging.verdicts import Answer, Verdict
from refflow.core.dtypes import Array, DType
from refflow.core.errors import OpError, RangeError, RefflowError
from refflow.core.op import Attrs, Kind, Primitive
from refflow.core.traits import Role
from refflow.core.value import Shape, TensorType, Value
from refflow.engines.bounds import Bounded
from refflow.io.expected import Expected
from refflow.io.golden import DAMAGE, Golden, from_storage
from refflow.ops.elementwise.arithmetic import maximum, minimum
from refflow.ops.reductions import reduce_max, reduce_min

_AT_KINKS = frozenset({Convention.KINKS, Convention.NAN_AT_KINKS})
_ON_REFUSALS = frozenset(
    {Convention.CLAMPED_INDICES, Convention.UNCHECKED_INDICES, Convention.UNCHECKED_VALUES}
)
_EXTREMES = (maximum, minimum, reduce_max, reduce_min)


def judged(golden: Golden, answer: Answer, profile: Profile) -> Verdict:
    """`judge` under a profile. Only a failure costs more: its case is then answered again."""
    verdict = judge(golden, answer)
    if profile.is_strict or not verdict.is_failure or answer.status != "ok":
        return verdict
    if allowed := _Retrial(profile).allowed(golden, answer):
        return judge(allowed, answer)
    return replace(verdict, status="passed", faults=[], call="")


def held_to(golden: Golden, profile: Profile) -> Golden:
    """With the profile's bounds."""
    if profile.is_strict or golden.is_refused:
        return golden
    return _Retrial(profile).allowed(golden, Answer("ok")) or golden


def would_pass(golden: Golden, answer: Answer, profile: Profile) -> list[str]:
    """The stock profiles of which each, added to this one, passes an answer that has failed."""
    widest = _Retrial(functools.reduce(operator.or_, STOCK.values(), profile))
    if answer.status != "ok" or not widest.passes(golden, answer):
        return []
    passes = functools.cache(lambda own: _Retrial(own).passes(golden, answer))
    added = {name: widest.all_that_matters(profile | own) for name, own in STOCK.items()}
    return [name for name, own in added.items() if own != added["strict"] and passes(own)]


@dataclass(eq=False)
class _Lenient(Watcher):
    """Notes what decides whether a convention applies."""

    clamps: bool = False
    met: set[tuple[Primitive, DType]] = field(default_factory=set)
    has_met_a_subnormal: bool = False
    has_refused_data: bool = False
    has_ordered_nan: bool = False
    has_summed_nan: bool = False

    def put(self, array: Array) -> Bounded:
        x = super().put(array)
        self.has_met_a_subnormal |= bool(x.errors)
        return x

    def run(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> Bounded:
        self.met.add((op, result.dtype))
        orders = op.kind is Kind.INDEX or op in _EXTREMES
        if (orders or op.kind is Kind.SUM) and any(np.isnan(values_of(x)).any() for x in inputs):
            self.has_ordered_nan |= orders
            self.has_summed_nan |= not orders
        try:
            return super().run(op, inputs, attrs, result)
        except OpError as error:
            self.has_refused_data = True
            if not (self.clamps and isinstance(error, RangeError)):
                raise
        size = attrs["size"] if "size" in attrs else inputs[0].shape[attrs["axis"]]
        clamped = [
            Value(Bounded(values_of(x).clip(0, size - 1)), x.type)
            if op.role(at) is Role.INDEX
            else x
            for at, x in enumerate(inputs)
        ]
        return super().run(op, clamped, attrs, result)


class _Retrial:
    """One case, answered again under one profile."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.engine = _Lenient(accuracy=profile.accuracy)
        self.conventions: set[Convention] = set()
        """Those that could matter to the case."""

    def passes(self, golden: Golden, answer: Answer) -> bool:
        allowed = self.allowed(golden, answer)
        return not (allowed and faults_in(allowed, answer))

    def all_that_matters(self, other: Profile) -> Profile:
        """Of another profile, to the case that this one has answered."""
        accuracy = other.accuracy.as_it_bears_on(self.engine.met, self.engine.has_met_a_subnormal)
        return Profile(accuracy=accuracy, conventions=other.conventions & self.conventions)

    def allowed(self, golden: Golden, answer: Answer) -> Golden | None:
        """What the answer is held to. None if anything will do."""
        try:
            if golden.is_refused:
                return self._accepted(golden)
            if any(y.value.shape != y.type.shape for y in golden.outputs):
                return self._periodic(golden)
            return self._with_choices(self._answered(golden), answer)
        except (*DAMAGE, RefflowError):  # a stored case that this release cannot compute
            return golden

    def _answered(self, golden: Golden) -> Golden:
        asked = golden
        if golden.gradients:
            self.conventions |= _AT_KINKS
            if self.profile.conventions & _AT_KINKS:  # as if they had been met by chance
                asked, self.engine.has_met_a_tie = replace(golden, is_random=True), True
        question = Question(asked, list(golden.gradients), is_optional=False)
        found = reference.answer(question, self.engine)
        for result in found.results.values():
            result.bound = np.nan_to_num(result.bound, nan=np.inf, posinf=np.inf)
        return Claimed(**vars(found), accuracy=self.profile.accuracy)

    def _accepted(self, golden: Golden) -> Golden | None:
        self.conventions |= _ON_REFUSALS
        valid, granted = replace(golden, is_refused=False), self.profile.conventions
        try:
            self._answered(valid)
        except OpError as error:
            is_index = isinstance(error, RangeError)
            waiver = Convention.UNCHECKED_INDICES if is_index else Convention.UNCHECKED_VALUES
            if self.engine.has_refused_data and waiver in granted:
                return None
            if self.engine.has_refused_data and is_index and Convention.CLAMPED_INDICES in granted:
                self.engine.clamps = True
                return self._answered(valid)
        return golden

    def _periodic(self, golden: Golden) -> Golden:
        """Its data repeats, and only the first two periods are ever answered."""
        graph = Point.named(golden.id).graph()
        inputs = {k: _corner(golden.inputs[k], x.shape) for k, x in graph.inputs.items()}
        shapes = [y.value.shape for y in golden.outputs]
        cotangents = {at: _corner(dy, shapes[at]) for at, dy in golden.cotangents.items()}
        short = self._answered(replace(golden, graph=graph, inputs=inputs, cotangents=cotangents))
        bounds = {name: result.bound for name, result in short.results.items()}
        return golden.with_results(
            lambda name, y: replace(y, bound=np.maximum(y.bound, bounds[name]))
        )

    def _with_choices(self, golden: Golden, answer: Answer) -> Golden:
        """Where the backend may choose an element, its choice becomes the expected one."""
        granted, engine = self.profile.conventions, self.engine
        is_unordered = engine.has_ordered_nan and not engine.has_summed_nan
        self.conventions |= {Convention.UNORDERED_NAN} if is_unordered else set()

        def chosen(name: str, y: Expected) -> Expected:
            got = answer.tensors.get(name)
            if got is None or got.shape != y.value.shape:
                return y
            got = from_storage(got, y.type.dtype).astype(y.value.dtype)
            is_free = np.asarray(is_unordered and Convention.UNORDERED_NAN in granted)
            if not y.type.dtype.is_floating_point:  # a decision that the profile leaves in doubt
                is_free = is_free | (abs(got.astype(float) - y.value) < y.bound)
            elif Convention.NAN_AT_KINKS in granted:
                is_free = is_free | (~np.isfinite(got) & engine.kinks.get(name, False))
            return replace(y, value=np.where(is_free, got, y.value))

        with np.errstate(all="ignore"):
            return golden.with_results(chosen)


def _corner(x: Array, shape: Shape) -> Array:
    return np.asarray(x[tuple(map(slice, shape))])
