"""Pairs of settings that the declared cases have only one at a time."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from conformance.cases.declared import Question, Trial
from conformance.cases.variants.sizes import fitting_trial
from refflow.core.cases import Case, Draw

_MOST_FOR_AN_OP = 20


def _label(name: str, value: Any, plain: Any) -> str:
    """Values that may select different paths have different labels."""
    if isinstance(value, str | bool) or name in ("axis", "order"):
        return f"{name}={value}".lower()
    return f"plain-{name}" if value == plain else f"other-{name}"


def has_like_data(case: Case, lender: Case) -> bool:
    """A setting may be sound only on its own case's data, such as indices that do not repeat."""

    def laws(of: Case) -> list[Any]:
        draws = (x for x in of.operands if isinstance(x, Draw))
        return [x.law if x.dtype else (x.law, x.low, x.high) for x in draws]

    return all(own == other for own, other in zip(laws(case), laws(lender), strict=False))


def crossed(trials: Sequence[Trial]) -> Iterator[Question]:
    """Drawn cases, each with one attribute from another, wherever that makes a new pair.

    The number of operands and the first one's axes count as settings too.
    """
    if not trials:
        return
    plain = trials[0].call.attrs | trials[0].op.defaults

    def pairs(trial: Trial, **changes: Any) -> set[tuple[str, str]]:
        labels = [_label(k, x, plain[k]) for k, x in sorted((trial.call.attrs | changes).items())]
        types = trial.operand_types
        return set(itertools.combinations([f"{len(types)} of {types[0].ndim}", *labels], 2))

    tried = set().union(*map(pairs, trials))
    drawn = [trial for trial in trials if len(trial.recipes) == len(trial.inputs)]
    offered = [
        (k, x, t) for t in trials for k, x in t.call.attrs.items() if k not in t.op.dtype_attrs
    ]
    offered += [("axis", end, t) for t in drawn if "axis" in plain for end in (0, -1)]
    count = 0
    # What departs from the plain call comes first, in case the limit is reached.
    offered.sort(key=lambda offer: offer[1] == plain[offer[0]])
    for (name, value, lender), trial in itertools.product(offered, drawn):
        may_borrow = count < _MOST_FOR_AN_OP and has_like_data(trial.case, lender.case)
        if may_borrow and (new := pairs(trial, **{name: value}) - tried):
            case = copy.copy(trial.case)
            case.attrs = case.attrs | {name: value}
            if found := fitting_trial(trial.op, case, trial.dtype, trial.seed):
                tried |= new
                count += 1
                yield found.question(_label(name, value, plain[name]))
