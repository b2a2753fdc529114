"""Composites for which the numpy engine has a better algorithm than their formulas.

Goldens never come through here, so these are judged like any backend.
"""

from refflow.runtime.whole_ops.choice import WAYS, has_way, run
from refflow.runtime.whole_ops.gradients import has_gradients, pullback

__all__ = ["WAYS", "has_gradients", "has_way", "pullback", "run"]
