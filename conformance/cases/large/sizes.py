"""Finds the sizes of a declared case that can change, and changes them.

A size is one that the case leaves free, or the axes that share a declared role. Where those cannot
change alone, as the channels of a grouped convolution cannot, the fewest others join them.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from conformance.cases.declared import usual_dtype
from conformance.cases.large.calls import changed, draws, measured, reshaped, roles_of, with_draws
from conformance.cases.large.models import layers_of
from conformance.cases.variants.sizes import nominal_sizes, valid_cases
from refflow.core.axes import ANONYMOUS, BROADCAST, Axis, Roles
from refflow.core.cases import Case
from refflow.core.dtypes import DType
from refflow.core.errors import OpError
from refflow.core.op import Op

Slot = tuple[int | str, int | None]
"""An operand's position and its axis, or an attribute's name and, in a tuple, the place."""

_PROBE = 7
_MOST_PARTNERS = 2


@dataclass(frozen=True)
class Size:
    name: str
    declared: int
    slots: Sequence[Slot]
    """They grow in proportion to it."""
    role: Axis | None = None
    is_free: bool = False
    """Whether the case asks for it, so that its own code says what else follows it."""
    is_window: bool = False
    """Whether it must stay small beside another, as a convolution's kernel does."""
    powers: tuple[float, ...] = ()
    """The power of it with which each operand and result grows."""


def _slots(case: Case) -> dict[Slot, int]:
    found: dict[Slot, int] = {}
    for at, draw in draws(case).items():
        found |= {(at, axis): size for axis, size in enumerate(draw.shape)}
    for name, value in case.attrs.items():
        entries = enumerate(value) if isinstance(value, tuple) else [(None, value)]
        found |= {(name, place): x for place, x in entries if type(x) is int}
    return found


def _with_slots(case: Case, slots: Mapping[Slot, int]) -> Case:
    def filled(owner: int | str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(slots.get((owner, place), x) for place, x in enumerate(value))
        return slots.get((owner, None), value)

    tensors = {at: reshaped(x, filled(at, x.shape)) for at, x in draws(case).items()}
    attrs = {name: filled(name, value) for name, value in case.attrs.items()}
    return changed(with_draws(case, tensors), attrs=attrs)


def _declared(op: Op[Any], name: str, nominal: Mapping[int, int]) -> Case:
    own = (generator(lambda size: nominal.get(size, size)) for generator in op.case_generators)
    for case in itertools.chain(layers_of(op), itertools.chain.from_iterable(own)):
        if case.name == name and not case.is_refused:
            return changed(case, attrs=op.defaults | case.attrs)
    raise OpError(f"{op.name} declares no case {name!r}")


class Base:
    """A declared case, and the sizes in which it can change."""

    def __init__(self, op: Op[Any], name: str) -> None:
        self.op, self.case = op, _declared(op, name, {})
        dtype = usual_dtype(op, self.case)
        measure = dtype and measured(op, self.case, dtype, math.inf)
        if not (dtype and measure):
            raise OpError(f"the case {name!r} of {op.name} cannot be run without its data")
        self.dtype: DType = dtype
        self.measure = measure
        self.roles: Roles | None = roles_of(op, self.case, dtype)
        self._slots = _slots(self.case)
        self._counts = self._elements(self.case) or [0]
        self.sizes: dict[str, Size] = {}
        if all(self._counts):
            self._find_sizes()

    def is_whole(self, size: Size) -> bool:
        return not (self.roles and size.role) or size.role.name in self.roles.whole

    def resized(self, sizes: Mapping[str, int]) -> Case:
        return self._resized([(self.sizes[name], value) for name, value in sizes.items()])

    def largest(self, sizes: Mapping[str, int]) -> float:
        """An estimate of the elements in the largest operand or result."""
        counts: Sequence[float] = self._counts
        for name, value in sizes.items():
            size = self.sizes[name]
            ratio = value / size.declared
            counts = [n * ratio**power for n, power in zip(counts, size.powers, strict=True)]
        return max(counts)

    def _resized(self, values: Sequence[tuple[Size, int]]) -> Case:
        nominal = {size.declared: value for size, value in values if size.is_free}
        try:
            case = _declared(self.op, self.case.name, nominal) if nominal else self.case
        except (ArithmeticError, LookupError, ValueError) as error:
            if all(nominal.values()):
                raise
            raise OpError("its data cannot be made for a size of zero") from error
        slots: dict[Slot, int] = {}
        for size, value in values:
            for slot in () if size.is_free else size.slots:
                slots[slot] = slots.get(slot, self._slots[slot]) * value // size.declared
        return self._with_ranges(_with_slots(case, slots), slots) if slots else case

    def _with_ranges(self, case: Case, slots: Mapping[Slot, int]) -> Case:
        """Indices that ranged over an axis of the first operand still do."""
        indices = {at: x for at, x in draws(case).items() if x.law == "integers" and x.dtype}
        for (at, x), (slot, size) in itertools.product(list(indices.items()), slots.items()):
            is_own = self.roles and self._role(slot) in self.roles.inputs[at]
            if slot[0] == 0 != at and self._slots[slot] == x.high and not is_own:
                indices[at] = replace(x, high=size)
        return with_draws(case, indices)

    def _elements(self, case: Case) -> list[int] | None:
        if not (measure := measured(self.op, case, self.dtype)):
            return None
        return [math.prod(x.shape) for x in draws(case).values()] + [
            y.size for y in measure.results
        ]

    def _role(self, slot: Slot) -> Axis | None:
        owner, axis = slot
        if self.roles is None or isinstance(owner, str) or axis is None:
            return None
        role = self.roles.inputs[owner][axis]
        return None if role.name == ANONYMOUS else role

    def _name(self, slot: Slot) -> str:
        role, (owner, place) = self._role(slot), slot
        if isinstance(owner, str):
            name = f"{owner}{'' if place is None else place}"
        elif role is None or role.name.isdigit():
            name = f"{self.op.input_name(owner)}{place}".replace("[", "").replace("]", ".")
        elif role.name == BROADCAST:
            name = f"axis{role.place}"
        else:
            name = role.name.replace("'", "_") + (str(role.place) if role.place else "")
        while name in self.sizes or name in (*self.op.attr_names, *self.op.input_names):
            name += "_"
        return name

    def _admit(self, size: Size, value: int, beside: Sequence[tuple[Size, int]] = ()) -> bool:
        """Keeps the size if the op takes the case with that value of it."""
        before = self._elements(self._resized(beside)) if beside else self._counts
        after = self._elements(self._resized([*beside, (size, value)]))
        if not before or not after or len(after) != len(before):
            return False
        ratios = (max(new / old, 1) for new, old in zip(after, before, strict=True))
        powers = tuple(math.log(ratio, value / size.declared) for ratio in ratios)
        slot = size.slots[0]
        name = self._name(slot)
        self.sizes[name] = replace(size, name=name, role=self._role(slot), powers=powers)
        return True

    def _find_sizes(self) -> None:
        for nominal in nominal_sizes(self.op):
            value = nominal * _PROBE + 1
            grown = _slots(_declared(self.op, self.case.name, {nominal: value}))
            if slots := [slot for slot, old in self._slots.items() if grown.get(slot) != old]:
                size = Size("", nominal, slots, is_free=True)
                if not self._admit(size, value):
                    self._admit(size, value - 1)
        groups = self._groups()
        windows = [group for group in groups if self._is_window(group)]
        stuck = [x for x in groups if x not in windows and not self._admit_together(x)]
        roomy = [(size, size.declared * _PROBE) for size in self.sizes.values()]
        for group in windows:
            window = replace(next(self._scalings(group)), is_window=True)
            if not self._admit(window, window.declared + 2, roomy):
                stuck.append(group)
        for group in stuck:
            self._admit_with_partners(group, groups)

    def _groups(self) -> list[list[Slot]]:
        """The axes that the case fixes, by role."""
        groups: dict[Any, list[Slot]] = defaultdict(list)
        for slot in self._slots:
            if isinstance(slot[0], int):
                groups[self._role(slot) or slot].append(slot)
        free = {slot for size in self.sizes.values() for slot in size.slots}
        return [x for x in groups.values() if free.isdisjoint(x) and all(map(self._may_grow, x))]

    def _may_grow(self, slot: Slot) -> bool:
        """Given values may have to be sorted, or to sum to one, along an axis that is whole."""
        role = self._role(slot)
        if draws(self.case)[int(slot[0])].law == "given":
            return bool(self.roles and role and role.name not in self.roles.whole)
        return role is None or not role.name.isdigit()

    def _is_window(self, group: list[Slot]) -> bool:
        role = self._role(group[0])
        if not (self.roles and role and role.name.endswith("'") and group[0][0]):
            return False
        is_kept = any(role in axes for axes in self.roles.results)
        return role.name in self.roles.groups and not is_kept

    def _scalings(self, slots: Sequence[Slot]) -> Iterator[Size]:
        """The finest steps first. A number of groups, say, may allow only coarser ones."""
        common = math.gcd(*(self._slots[slot] for slot in slots))
        for declared in range(common, 0, -1):
            if common % declared == 0:
                yield Size("", declared, slots)

    def _admit_together(self, slots: Sequence[Slot]) -> bool:
        """Two values are tried, since one may suit the op by chance."""
        return any(
            self._elements(self._resized([(x, x.declared + 1)]))
            and self._admit(x, x.declared * _PROBE + 1)
            for x in self._scalings(slots)
        )

    def _admit_with_partners(self, group: list[Slot], groups: list[list[Slot]]) -> None:
        """Each way to grow it is a size of its own, such as more channels or more groups."""
        free = {slot for size in self.sizes.values() if size.is_free for slot in size.slots}
        counts = [[k] for k, x in self._slots.items() if isinstance(k[0], str) and x > 1]
        others = [x for x in groups + counts if x is not group and free.isdisjoint(x)]
        known = [set(size.slots) for size in self.sizes.values() if group[0] in size.slots]
        for count in range(1, _MOST_PARTNERS + 1):
            for partners in itertools.combinations(others, count):
                slots = list(itertools.chain(group, *partners))
                if not any(own <= set(slots) for own in known) and self._admit_together(slots):
                    known.append(set(slots))


@cache
def base_of(op: Op[Any], name: str) -> Base:
    return Base(op, name)


@cache
def bases_of(op: Op[Any]) -> list[Base]:
    """The declared cases that can grow."""
    found = []
    for name in dict.fromkeys(case.name for case in valid_cases(op, int)):
        try:
            found.append(base_of(op, name))
        except OpError:
            continue
    return [base for base in found if base.sizes]
