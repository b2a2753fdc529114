"""Walks back from an outcome that differs, to the call after which no relation holds again.

The walk passes only through tensors that are themselves off. So whatever the ranks do on the way
is never blamed if they later put it right.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np

from refflow.debug import rounding
from refflow.debug.alignment import is_telling
from refflow.debug.outcomes import Outcome
from refflow.debug.relations import Grade, distance
from refflow.debug.walk import Spot, Walk

Kind = Literal[
    "rounding",  # no fault
    "ingredient",  # a setting, data from the host or a random draw is wrong
    "swapped",  # a call is given another tensor than on one rank
    "share",  # a summand, a mean or a piece stands for the whole
    "factor",  # it is too large or too small
    "order",  # pieces are in other places than those that they are used with
    "local",  # a call cannot work on the pieces that it is given
]
_RECOVERY_CALLS = 8


@dataclass
class Cause:
    kind: Kind
    spot: Spot
    """The result that is first off."""
    path: list[Spot] = field(default_factory=list)
    """The results that follow from it, up to the outcome or to `user`."""
    user: Spot | None = None
    """The result that went wrong by using it."""
    sequel: list[Spot] = field(default_factory=list)
    """The results that follow from `user`."""
    outcome: Outcome | None = None

    @property
    def chain(self) -> list[Spot]:
        return [self.spot, *self.path]

    @property
    def end(self) -> Spot:
        """Where it does harm: at its use, or else in the outcome."""
        outcome = self.outcome
        return self.user or (
            Spot(outcome.slot, outcome.rank) if outcome and outcome.slot else self.chain[-1]
        )

    def used_by(self, user: Spot, sequel: list[Spot]) -> "Cause":
        if self.user is None:
            self.user, self.sequel = user, sequel
        return self


class Causes:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._innocent: set[Spot] = set()
        """What has been traced to rounding."""
        self._open: set[Spot] = set()
        self._recovers = cache(self._leads_back)

    def first(self, outcome: Spot) -> Cause:
        """A backward pass from autodiff is right for its loss, so a faulty loss comes first."""
        found = self._of(outcome)
        if found.kind == "rounding" or not found.spot.is_derived or found.spot.call.way:
            return found
        loss = self._walk.loss_before(found.spot)
        is_odd = loss and self._walk.grade(loss) == Grade.ODD and found.kind != "share"
        if loss is None or not (is_odd or self._is_lost(loss)):
            return found
        earlier = self._of(loss)
        return found if earlier.kind == "rounding" else earlier

    def _of(self, spot: Spot) -> Cause:
        if spot in self._open:  # the tensors behind it lead back to it
            return Cause("local", spot)
        self._open.add(spot)
        grade = self._walk.grade(spot)
        if grade <= Grade.SHARE:
            first, *path = self._walk.kept_form(spot)
            found = Cause("share", first, path)
        else:
            found = self._of_oddity(spot) if grade == Grade.ODD else self._of_loss(spot)
        self._open.remove(spot)
        return found

    def _is_lost(self, spot: Spot) -> bool:
        """For good: local indices and partial results have no counterpart, but lead back to one."""
        if self._walk.grade(spot) != Grade.LOST:
            return False
        made = self._walk.maker(spot)
        if made is None or self._walk.grade(made) != Grade.LOST:
            return True
        if made.slot.is_float and self._walk.relation(made).form == "drift":
            return True  # a broadcast of it does not help those who use it as it is
        return not self._recovers(made, _RECOVERY_CALLS)

    def _leads_back(self, result: Spot, calls: int) -> bool:
        users = self._walk.users(result) if calls else []
        return any(
            self._recovers(x, calls - 1) if self._walk.grade(x) == Grade.LOST else self._vouches(x)
            for x in users
            if x.call.phase == result.call.phase
        )

    def _vouches(self, spot: Spot) -> bool:
        """A mask, or a part of a faulty tensor, may be right by chance. The best of more is not."""
        use = Spot.taken(spot.node, spot.rank)
        is_part = len(spot.call.inputs) == 1 and spot.size < use.size
        return (
            self._walk.grade(spot) <= Grade.SHARE
            and spot.slot.is_float
            and (twin := self._walk.alignment.twin(spot.node)) is not None
            and not (is_part and use.size < 2 * math.prod(twin.call.inputs[0].shape))
            and is_telling(list(self._walk.many.parts(spot.slot).values()))
        )

    def _of_loss(self, spot: Spot) -> Cause:
        seen, vague = {spot}, None

        def follows(_: Spot, earlier: Spot) -> bool:
            if is_lost := self._is_lost(earlier):
                seen.add(earlier)
            return is_lost

        paths = self._walk.paths_to(spot, follows, self._innocent)
        for first, *path in sorted(paths, key=self._excuses):
            found = self._diagnosed(first, path)
            # How autodiff makes up a gradient depends on the split, so this may be no fault.
            call = found.spot.call
            if found.kind == "local" and call.phase == "backward" and call.inputs[0].layout:
                vague = vague or found
            elif found.kind != "rounding":
                return found
        if vague is None:
            self._innocent |= seen
        return vague or Cause("rounding", paths[0][0] if paths else spot)

    def _excuses(self, path: list[Spot]) -> tuple[bool, bool]:
        """Why the first of these may have no counterpart, and yet be right."""
        first, walk = path[0], self._walk
        is_unknown = all(x.node.key not in walk.one.by_key for x in path[:2])
        makers = (walk.maker(Spot(first.slot, rank)) for rank in first.slot.operands)
        is_anothers = first.is_input and any(x and self._is_lost(x) for x in makers)
        is_index = not (first.slot.is_float or walk.relation(first).order or first.call.way)
        return is_unknown or is_anothers or self._gathers_shares(first), is_index

    def _gathers_shares(self, spot: Spot) -> bool:
        """Shares that are gathered have no counterpart until the program combines them."""
        inputs = [] if spot.is_input else self._walk.inputs(spot)
        shares = [x for x in inputs if self._walk.grade(x) == Grade.SHARE]
        return any(y.gathers for x in shares for y in [spot, *self._walk.delivery(x, 3)])

    def _diagnosed(self, spot: Spot, path: list[Spot]) -> Cause:
        """Why a result is lost, though the inputs are not."""
        walk, traits = self._walk, spot.call.traits
        if spot.is_input:
            return self._of_input(spot, path)
        inputs = walk.inputs(spot)
        is_split = any(walk.relation(x).is_split for x in inputs)
        if "per rank" in traits and (is_split or spot.call.inputs[0].layout):
            return Cause("local", spot, path)
        if "random" in traits:
            return Cause("ingredient", spot, path)
        if rounding.is_borderline(walk, spot, inputs):
            return Cause("rounding", spot)
        if ways := [] if spot.call.way == "to_global" else list(self._mismatched(inputs)):
            first, *rest = min(ways, key=lambda way: self._only_reshapes(way[0]))
            return Cause("order", first, rest, spot, path)
        if culprit := self._misused(spot, inputs):
            return self._of(culprit).used_by(spot, path)
        return Cause(self._own_fault(spot, inputs), spot, path)

    def _of_input(self, use: Spot, path: list[Spot]) -> Cause:
        made = self._walk.maker(use)
        if made and rounding.is_borderline(self._walk, use, [made]):
            return Cause("rounding", use)
        return Cause("swapped" if made else "ingredient", use, path)

    def _own_fault(self, spot: Spot, inputs: list[Spot]) -> Kind:
        walk, call = self._walk, spot.call
        if call.way == "to_global":
            return "local"
        is_whole = all(walk.relation(x).is_whole for x in inputs)
        is_simple = is_whole or call.traits & {"pointwise", "update"}
        if not call.inputs or (is_simple and walk.changed_settings(spot)):
            return "ingredient"
        if "update" in call.traits:
            return "rounding" if rounding.is_noisy_update(walk, spot, inputs) else "local"
        is_noise = rounding.is_noise if is_whole else rounding.is_flipped
        return "rounding" if is_noise(walk, spot, inputs) else "local"

    def _misused(self, spot: Spot, inputs: list[Spot]) -> Spot | None:
        """An input that is scaled, permuted or a share, where the call needs it as it should be."""
        grades = {x: self._walk.grade(x) for x in inputs}
        odd = [x for x in inputs if grades[x] == Grade.ODD and not self._is_usual(x, inputs)]
        shares = [
            x for x in inputs if grades[x] == Grade.SHARE and (x.slot.is_float or x.size == 1)
        ]
        if spot.call.way or self._gathers_shares(spot):
            shares = []
        # Of two shares, one that another line made is likelier to be taken for the whole.
        shares.sort(key=lambda x: ((self._walk.maker(x) or x).site == spot.site, -x.slot.at))
        return next(iter([*odd, *shares]), None)

    def _is_usual(self, use: Spot, inputs: list[Spot]) -> bool:
        """Under data parallelism every gradient of an activation is scaled, and rightly so."""
        relation, makers = self._walk.relation(use), map(self._walk.maker, inputs)
        return (
            use.call.phase == "backward"
            and relation.form == "pieces"
            and relation.order not in ("permuted", "another")
            and not math.isnan(relation.scale)
            and sum(x is not None and x.call.phase == "backward" for x in makers) < 2
        )

    def _mismatched(self, inputs: list[Spot]) -> Iterator[list[Spot]]:
        """The way of each input whose pieces are out of order, and do not go with another's."""
        walk = self._walk
        rows = {x: found for x in inputs if (found := walk.relation(x).rows)}
        if any(y.gathers for x in rows for y in walk.delivery(x, 3)):
            return  # each is one rank's piece, as all ranks have it
        for x, y in itertools.permutations(rows, 2):
            is_alike = list(map(len, rows[x])) == list(map(len, rows[y]))
            if is_alike and walk.relation(x).order and not self._go_together(x, y):
                yield next(iter(walk.paths_to(x, lambda _, z: bool(walk.relation(z).order))), [x])

    def _only_reshapes(self, spot: Spot) -> bool:
        """Flattening pieces interleaves them, and moves nothing."""
        slots = [spot.slot, *(x.slot for x in self._walk.inputs(spot)[:1])]
        own, *given = (self._walk.many.parts(x).get(spot.rank, np.zeros(0)).ravel() for x in slots)
        return any(np.array_equal(own, x) for x in given)

    def _go_together(self, *pair: Spot) -> bool:
        """Rows that are alike may have been taken for each other."""
        walk = self._walk
        places = [np.concatenate(walk.relation(x).rows) for x in pair]
        for relation, other in map(walk.match, pair):
            whole, axis = other and walk.one.whole(other), relation.axis
            if whole is None or axis is None or np.max(places) >= whole.shape[axis]:
                return True
            own, wanted = (whole.take(x, axis) for x in places)
            if distance(own, wanted) <= walk.alignment.tolerance(pair[0].node.key.step):
                return True
        return False

    def _of_oddity(self, spot: Spot) -> Cause:
        walk = self._walk
        is_scaled = walk.relation(spot).scale != 1

        def follows(user: Spot, earlier: Spot) -> bool:
            own, scale = walk.relation(user).scale, walk.relation(earlier).scale
            if walk.grade(earlier) != Grade.ODD or (scale != 1) != is_scaled:
                return False
            is_kept = math.isclose(own, scale, rel_tol=1e-3) or math.isnan(scale)
            rescales = not user.is_input and (user.call.way or walk.changed_settings(user))
            return is_kept or not rescales or "wrapper" in user.call.traits

        first, *path = next(iter(walk.paths_to(spot, follows, self._innocent)), [spot])
        if first.is_input:
            return Cause("swapped" if walk.maker(first) else "ingredient", first, path)
        is_forward = first.call.phase == "forward" and not first.call.way
        if lost := next(filter(self._is_lost, walk.inputs(first) if is_forward else ()), None):
            return self._of(lost).used_by(first, path)
        if is_scaled and (factor := self._wrong_factor(first)):
            return self._of(factor).used_by(first, path)
        return Cause("factor" if is_scaled else "order", first, path)

    def _wrong_factor(self, spot: Spot) -> Spot | None:
        """An input of one number that should be the same everywhere, such as a norm or a count."""
        grades = {x: self._walk.grade(x) for x in self._walk.inputs(spot)}
        if spot.call.way or (len(grades) > 1 and set(grades.values()) == {Grade.SHARE}):
            return None  # it joins shares
        for x, grade in grades.items():
            is_second = x.node is not spot.node or len(spot.call.inputs) > 1
            is_off = grade == Grade.LOST or (grade > Grade.EXACT and is_second)
            if x.size == 1 and is_off and x not in self._innocent:
                return x
        return None
