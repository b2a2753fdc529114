"""A large case is a declared one and a list of changes. Its id spells them all out."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance.cases.declared import Question, Trial, graph_of, trial_of
from conformance.cases.large import forms, memory, settings, values
from conformance.cases.large.calls import Measure, changed, cost_of, measured
from conformance.cases.large.patterns import patterned
from conformance.cases.large.placements import layout_named, placement_named
from conformance.cases.large.sizes import Base, base_of
from conformance.cases.variants.operands import can_alias, refuse_overflow, widened, with_alias
from conformance.cases.variants.sharding import laid_out
from refflow.core import dtypes, registry
from refflow.core.cases import Case, signed
from refflow.core.dtypes import DType
from refflow.core.errors import RefflowError, require
from refflow.core.graph import Graph
from refflow.core.op import Kind

DIMENSIONS = {
    "inputs": "the number of inputs, where the last ones are optional",
    "front": "the sizes of axes that are put in front",
    "fewer": "the number of first axes that are left out",
    "arity": "the number of operands",
    "stretch": "for each tensor, 1 at an axis that it keeps and 0 where it is broadcast",
    "data": "a regime of values, then the inputs that are in it",
    "indexing": "a regime of indices",
    "view": "an arrangement in memory, then the inputs that lie so",
    "aliased": "whether the first two operands are one tensor",
    "cotangent": "a factor on the cotangents, as loss scaling gives",
    "use": "what becomes of the inputs or the result",
    "after": "an earlier call, with other data, and with this setting or size another",
    "mesh": "a placement, then the SBPs of each input",
    "periods": "a size along which the data repeats, then its length",
    "gradients": "the inputs whose gradients are asked for, if not all",
}
"""What may be changed beside the case's own sizes and settings."""

_LISTS = ("front", "data", "view", "mesh", "periods", "gradients")
_AROUND_THE_CALL = {"data", "view", "aliased", "cotangent", "use", "after", "mesh", "gradients"}
_CHOICES: dict[str, Collection[str]] = {
    "data": values.REGIMES,
    "indexing": values.INDEXINGS,
    "view": memory.VIEWS,
    "use": memory.USES,
}

PERIOD = 31
"""A prime, so that an offset which wraps at a power of two never lands on the same data."""

MAX_ELEMENTS = 2**24
"""In a tensor whose reference is computed."""

_WORK_OF_A_STEP = 3000
_SCANS = 10
"""The gradient of a product takes so many times the usual time and memory."""

_WORDS = {"true": True, "false": False, "null": None}
_NAMES = {value: word for word, value in _WORDS.items()}


def _text(value: Any, separators: str = ",_") -> str:
    if isinstance(value, tuple):
        items = [_text(x, separators[1:]) for x in value]
        return separators[0].join(items) + separators[0] * (len(items) < 2)
    if value is None or isinstance(value, bool):
        return _NAMES[value]
    return str(value).replace("e+", "e")


def _value(text: str) -> Any:
    if "," in text:
        return tuple(_value(item) for item in text.split(",") if item)
    if "_" in text and text.replace("_", "").replace("-", "").isdigit():
        return tuple(int(item) for item in text.split("_") if item)
    for number in (int, float) if text != "nan" else ():
        with contextlib.suppress(ValueError):
            return number(text)
    return _WORDS.get(text, text)


def _change(name: str, text: str) -> Any:
    """As a person types it: a list of one needs no comma, and a word must be a known one."""
    value = _value(text + "," * (name in _LISTS))
    if choices := _CHOICES.get(name):
        word = value[0] if name in _LISTS else value
        require(word in choices, f"{name} is one of {', '.join(choices)}")
    if name == "mesh":
        placement_named(str(value[0]))
    return value


@dataclass(frozen=True)
class Point:
    base: Base
    dtype: DType
    changes: Mapping[str, Any]

    @classmethod
    def named(cls, case_id: str) -> "Point":
        """The inverse of `id`."""
        try:
            base = (point := cls.parsed(case_id)).base
            known = {*DIMENSIONS, *base.sizes, *settings.settings_of(base).declared}
            require(known.issuperset(point.changes), f"it can change {', '.join(sorted(known))}")
            require(point.measure is not None, "the op refuses it")
        except (ValueError, TypeError, LookupError, RefflowError) as error:
            raise RefflowError(f"{case_id} is not the id of a case: {error}") from None
        return point

    @classmethod
    def parsed(cls, case_id: str) -> "Point":
        """For an id that is known to be valid."""
        op, dtype, name, changes = case_id.split("/")
        pairs = [x.split("=") for x in changes.split("+") if x != "plain"]
        base = base_of(registry.find(op), name)
        return cls(base, dtypes.named(dtype), {key: _change(key, text) for key, text in pairs})

    @cached_property
    def id(self) -> str:
        changes = "+".join(f"{key}={_text(value)}" for key, value in self.changes.items())
        return f"{self.base.op.name}/{self.dtype.name}/{self.base.case.name}/{changes or 'plain'}"

    @property
    def ranks(self) -> int:
        mesh = self.changes.get("mesh")
        return placement_named(str(mesh[0])).ranks[-1] + 1 if mesh else 0

    @property
    def sizes(self) -> dict[str, int]:
        """Every size that may change. `but(**{name: size})` gives it another value."""
        return {name: self.changes.get(name, x.declared) for name, x in self.base.sizes.items()}

    def but(self, **changes: Any) -> "Point":
        return self._with({**self.changes, **changes}, changes)

    def without(self, name: str) -> "Point":
        return self._with({k: x for k, x in self.changes.items() if k != name}, [name])

    def _with(self, changes: Mapping[str, Any], names: Iterable[str]) -> "Point":
        other = Point(self.base, self.dtype, changes)
        if _AROUND_THE_CALL.issuperset(names):  # measuring is most of the time that a plan takes
            vars(other).update({k: x for k, x in vars(self).items() if k in ("case", "measure")})
        return other

    def plainer(self) -> Iterator[tuple[str, "Point"]]:
        """The same without one of its changes, sizes apart, and the name of that change."""
        yield from ((k, self.without(k)) for k in self.changes if k not in self.base.sizes)
        if self.changes.get("gradients") != ():
            yield "gradients", self.but(gradients=())

    @cached_property
    def case(self) -> Case:
        """The call, before it is set among others or spread over ranks."""
        base, changes = self.base, self.changes
        case = base.resized({k: x for k, x in changes.items() if k in base.sizes})
        if "inputs" in changes:
            case = forms.with_inputs(base, case, changes["inputs"])
        if "front" in changes:
            case = forms.with_axes_in_front(base, case, changes["front"])
        if "fewer" in changes:
            case = forms.with_fewer_axes(base, case, changes["fewer"])
        own = settings.settings_of(base).declared
        case = settings.with_settings(base, case, {k: x for k, x in changes.items() if k in own})
        if "stretch" in changes:
            case = forms.with_stretch(case, changes["stretch"])
        if "arity" in changes:
            case = forms.with_arity(base.op, case, changes["arity"])
        return values.with_indexing(case, changes["indexing"]) if "indexing" in changes else case

    @cached_property
    def measure(self) -> Measure | None:
        """None if the call is invalid."""
        if self.dtype is self.base.dtype and _AROUND_THE_CALL.issuperset(self.changes):
            return self.base.measure
        try:
            return measured(self.base.op, self.case, self.dtype)
        except RefflowError:
            return None

    @cached_property
    def cost(self) -> float:
        """Its time, as a multiple of a stored case's."""
        if "periods" in self.changes and (measure := self.at_full_length().measure):
            return cost_of(measure.work / 8, self.ranks)  # there is next to no reference to compute
        work = self.measure.work + _WORK_OF_A_STEP * self.measure.steps if self.measure else 0
        calls = 1 + ("after" in self.changes or self.changes.get("use") == "rewritten")
        multiplies = self.measure and Kind.PRODUCT in self.measure.kinds
        passes = 0.4 if self.changes.get("gradients") == () else _SCANS if multiplies else 1
        return cost_of(work * calls * passes, self.ranks)

    def at_full_length(self) -> "Point":
        """The call for which this one stands, whose data has just two periods."""
        name, length = self.changes["periods"]
        return self.without("periods").but(**{name: length})

    def graph(self) -> Graph:
        return graph_of(self.base.op, self.case, self.dtype)

    def question(self, seed: int) -> Question:
        """Raises `OpError` if the changes do not go together."""
        changes, trial = self.changes, self.trial(seed)
        question = trial.question()
        # A pattern has no recipe, but it too meets a kink only by chance.
        question.golden.is_random |= trial.case.is_smooth and values.is_pattern(self._regime)
        scale, bits = changes.get("cotangent", 1), 2 * values.is_exact(self._regime)
        question.cotangent = signed(low=scale / 4, high=2 * scale).with_bits(bits)
        if "gradients" in changes:
            question.differentiate = [
                x for x in question.differentiate if x in changes["gradients"]
            ]
        # A decomposition is answered anew at its ties, which a repeated case is too long for.
        if "periods" in changes and not trial.case.is_smooth:
            question.differentiate = []
        is_alone = changes.keys().isdisjoint(("after", "use", "periods"))
        require(is_alone or not question.golden.free, "a free result is judged on its own")
        if "after" in changes:
            earlier = self.earlier().question(seed + 1)
            require(not earlier.golden.free, "a free result is judged on its own")
            question = memory.after(earlier, question)
        if "use" in changes and self.measure:
            question = memory.USES[changes["use"]][0](question, self.measure.results[0])
        if "mesh" in changes:
            require(
                self._regime
                not in ("near-limit", "buried", *values.INTEGER_REGIMES, values.LOPSIDED),
                "summands would overflow",
            )
            require(not values.is_pattern(self._regime), "summands need bits to spare")
            mesh, *sbps = changes["mesh"]
            layouts = (layout_named(str(mesh), own) for own in sbps)
            names = (f"input/{name}" for name in trial.inputs)
            question = laid_out(question, dict(zip(names, layouts, strict=False)))
        return replace(question, golden=replace(question.golden, id=self.id), is_optional=True)

    @property
    def _regime(self) -> str:
        return str(self.changes.get("data", [""])[0])

    def trial(self, seed: int) -> Trial:
        op, regime, named = self.base.op, self._regime, self.changes.get("data", ())[1:]
        which = [
            at for at in values.data_operands(self.case) if not named or op.input_name(at) in named
        ]
        case = changed(values.in_regime(op, changed(self.case), self.dtype, regime, which))
        case.name = self.id.split("/", 2)[2]
        trial = trial_of(op, case, self.dtype, seed, MAX_ELEMENTS)
        if "view" in self.changes:
            view, *inputs = self.changes["view"]
            trial = memory.viewed(trial, view, inputs or list(trial.inputs))
        for name in map(op.input_name, which) if values.is_pattern(regime) else ():
            own_seed = trial.recipes.pop(name).seed
            trial.inputs[name] = patterned(
                trial.inputs[name], regime, own_seed, self._loop_length()
            )
        if self.changes.get("indexing") == "sorted":
            for name in map(op.input_name, values.index_operands(case)):
                del trial.recipes[name]
                trial.inputs[name] = np.sort(trial.inputs[name], None).reshape(
                    trial.inputs[name].shape
                )
        if self.changes.get("aliased"):
            require(can_alias(case) and "view" not in self.changes, "its operands differ")
            trial = with_alias(trial)
        if regime == "wide-integers":
            return widened(trial) or trial
        if regime == "close-integers":
            trial = values.close_together(trial)
        if regime == values.LOPSIDED:
            trial = values.lopsided(trial)
        if self.dtype.kind == "int" and not op.law:
            refuse_overflow(trial)
        return trial

    def _loop_length(self) -> int:
        """That of the longest axis that the op needs whole."""
        whole = (n for k, n in self.sizes.items() if self.base.is_whole(self.base.sizes[k]))
        return max(whole, default=0)

    def earlier(self) -> "Point":
        name, earlier = self.changes["after"], self.without("after")
        if name in self.base.sizes:
            return earlier.but(**{name: 2 * self.sizes[name]})
        # Marks or pads that change sides leave every size as it is, which a cached plan may miss.
        own = self.changes.get(name)
        if isinstance(own, tuple) and all(isinstance(x, tuple) for x in own):
            mirrored = tuple(x[::-1] for x in own)
            if mirrored != own or name == "stretch":
                return earlier.but(**{name: mirrored})
        return earlier.without(name) if name != "data" else earlier
