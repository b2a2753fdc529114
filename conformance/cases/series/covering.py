"""Chooses, from many drawn points, those that meet the most triggers for their cost.

A trigger is a few features, each at one level: the conditions under which one path of a kernel
runs. There are too many sets of features to list, so a sample of them stands for all.
"""

import heapq
import itertools
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from conformance.cases.large.point import Point
from conformance.cases.series.features import Feature, Features, features_of
from refflow.core.dtypes import Array

_ODDS = {
    "dtype": (0.45,),
    "setting": (0.7, 0.35, 0.12),
    "form": (0.35,),
    "size": (0.9, 0.35, 0.06),
    "data": (0.2,),
    "circumstance": (0.12,),
    "backward": (0.3,),
}
"""The chance that a trigger has at least one feature of that group, at least two, and so on."""
_MOST_SETS = 1200
_CELLS = 1021
"""A set's levels are hashed to so many. It is a prime."""
_WORTH = 2**20


def covering(
    drawn: Sequence[Point], known: Sequence[Point], budget: float, chance: random.Random
) -> list[Point]:
    """The best point is added while the budget lasts. The `known` ones are in the tier anyway."""
    described = [features_of(point) for point in (*drawn, *known)]
    cells, worth = _triggers(described, chance)
    worth[cells[len(drawn) :]] = 0

    def merit(at: int) -> float:
        return int(worth[cells[at]].sum()) / drawn[at].cost

    # A point's merit only falls, so one whose stale merit is not the best need not be looked at.
    queue, chosen = sorted((-merit(at), at) for at in range(len(drawn))), []
    while queue and budget > 0:
        _, at = heapq.heappop(queue)
        if not (own := merit(at)):
            continue
        if queue and own < -queue[0][0]:
            heapq.heappush(queue, (-own, at))
            continue
        chosen.append(drawn[at])
        budget -= drawn[at].cost
        worth[cells[at]] = 0
    return chosen


def _triggers(described: Sequence[Features], chance: random.Random) -> tuple[Array, Array]:
    """The trigger that each point meets in each set, and what each trigger is worth.

    Each set is worth as much as another. Trigger 0 stands for none.
    """
    features = {x: at for at, x in enumerate(dict.fromkeys(itertools.chain(*described)))}
    codes: dict[Hashable, int] = defaultdict(lambda: chance.randrange(1, _CELLS))
    levels = np.zeros((len(described), len(features)), np.float32)
    for row, own in zip(levels, described, strict=True):
        row[[features[x] for x in own]] = [codes[pair] for pair in own.items()]
    sets = _sets([*features], min(len(described), _MOST_SETS), chance)
    members = np.zeros((len(features), len(sets)), np.float32)
    for at, own_set in enumerate(sets):
        members[[features[x] for x in own_set], at] = 1
    # These sums are exact, so that a seed chooses the same points on every machine.
    cells = (levels @ members).astype(np.int32) % _CELLS + 1 + _CELLS * np.arange(len(sets))
    cells = np.where((levels == 0) @ members, 0, cells).astype(np.int32)
    is_met = np.zeros(1 + _CELLS * len(sets), bool)
    is_met[cells] = True
    by_set = is_met[1:].reshape(len(sets), _CELLS)
    shares = _WORTH // np.maximum(by_set.sum(1, keepdims=True), 1)
    return cells, np.append(0, by_set * shares)


def _sets(features: list[Feature], count: int, chance: random.Random) -> list[list[Feature]]:
    """Any three settings, and `count` sets that are drawn from all the features."""
    groups: dict[str, dict[str, list[Feature]]] = defaultdict(lambda: defaultdict(list))
    for feature in features:
        groups[feature.group][feature.subject].append(feature)

    def drawn() -> list[Feature]:
        found = []
        for group, subjects in groups.items():
            luck = chance.random()
            wanted = min(sum(luck < odds for odds in _ODDS[group]), len(subjects))
            found += [chance.choice(subjects[x]) for x in chance.sample([*subjects], wanted)]
        return found

    settings = [x for x in features if x.group == "setting"]
    return [*map(list, itertools.combinations(settings, 3)), *(drawn() for _ in range(count))]
