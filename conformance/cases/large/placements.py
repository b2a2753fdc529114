"""The placements of large cases, by name, and large conversions between layouts."""

import itertools
import math
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

from conformance.cases.declared import Question, seed_of
from conformance.cases.large.calls import cost_of
from conformance.cases.programs import Script
from conformance.cases.variants.sharding import laid_out, layout_name
from refflow.core import dtypes
from refflow.core.cases import signed
from refflow.core.dtypes import DType
from refflow.core.errors import OpError, RefflowError
from refflow.core.sharding import B, P, parse_sbp, split
from refflow.core.value import Shape
from refflow.dist.layout import Layout, Placement

MOST_RANKS = 8
MESHES = (
    "8 2x4 4from4 3x2from1 2x2x2 7 4x2 3from1by2 6from2 2x2from3 5from3 2x3 4 2from5 1x4 2x1x3"
).split()
"""As in `3x2from1`: a mesh of 3 by 2 on the ranks from 1. With `by2`, on every second rank."""

_MESH = re.compile(r"(\d(?:x\d)*)(?:from(\d))?(?:by(\d))?")
_CONVERSION = re.compile(r"boxing/(\w+)/(\d+(?:x\d+)*)/on(\w+)-(\w+)-to-on(\w+)-(\w+)")


def placement_named(name: str) -> Placement:
    if not (found := _MESH.fullmatch(name)):
        raise OpError(f"{name!r} names no mesh")
    mesh = tuple(map(int, found[1].split("x")))
    first, step = int(found[2] or 0), int(found[3] or 1)
    return Placement.of("cpu", range(first, first + step * math.prod(mesh), step), mesh)


def layout_named(mesh: str, sbps: str) -> Layout:
    """As in `S0B`: an SBP for each axis of the mesh."""
    return Layout.of(placement_named(mesh), map(parse_sbp, re.findall(r"S\d|.", sbps)))


class Conversion(NamedTuple):
    """A tensor goes from one layout to another. Each is the name of a mesh, and of its SBPs."""

    dtype: DType
    shape: Shape
    source: tuple[str, str]
    target: tuple[str, str]

    @classmethod
    def named(cls, case_id: str) -> "Conversion":
        """The inverse of `id`."""
        if not (found := _CONVERSION.fullmatch(case_id)):
            raise RefflowError(f"{case_id} is not the id of a case")
        shape = tuple(map(int, found[2].split("x")))
        return cls(dtypes.named(found[1]), shape, (found[3], found[4]), (found[5], found[6]))

    @property
    def id(self) -> str:
        ends = "-to-".join(f"on{mesh}-{sbps}" for mesh, sbps in (self.source, self.target))
        return f"boxing/{self.dtype.name}/{'x'.join(map(str, self.shape))}/{ends}"

    @property
    def ranks(self) -> int:
        return max(placement_named(mesh).ranks[-1] for mesh, _ in (self.source, self.target)) + 1

    @property
    def cost(self) -> float:
        return cost_of(3 * math.prod(self.shape), self.ranks)

    def question(self, seed: int) -> Question:
        script = Script("boxing", self.dtype, self.id.split("/", 2)[2], seed_of(seed, self.id))
        is_small = math.prod(self.shape) <= _MOST_WITH_GRADIENTS
        # Numbers beyond float16's range show a message that is sent in it.
        scales = (1, 2.0**-40, 2.0**40) if self.dtype in _WIDE_RANGED else (1,)
        scale = scales[seed_of(seed, self.id) % len(scales)]
        x = script.draw("x", *self.shape, law=signed(low=scale / 4, high=2 * scale))
        question = script.asking(x, differentiate=is_small)
        ends = {"input/x": layout_named(*self.source), "output/0": layout_named(*self.target)}
        return laid_out(question, ends)


_MOST_WITH_GRADIENTS = 2**19
_DTYPES = (*[dtypes.float32] * 4, *dtypes.FLOATS, dtypes.int64, dtypes.int32)
_WIDE_RANGED = (dtypes.bfloat16, dtypes.float32, dtypes.float64)
_COLLECTIVES = (("P", "B"), ("P", "S0"), ("S0", "B"), ("S0", "S1"), ("S1", "B"))
_UNEVEN_SHAPES: tuple[Shape, ...] = ((67, 41), (13, 9, 11), (24, 5, 33), (5, 3, 2))
_LARGE_SHAPES: tuple[Shape, ...] = ((1031, 1021), (1024, 1536), (129, 64, 131))
_MOST_PAIRS = 30


def _sbps(mesh: str, ndim: int) -> list[str]:
    sbps = [*map(split, range(ndim)), B, P]
    return list(map(layout_name, itertools.product(sbps, repeat=len(placement_named(mesh).mesh))))


def conversions(seed: int) -> Iterator[Conversion]:
    chance = random.Random(seed_of(seed, "boxing"))

    def between(old: str, new: str, shape: Shape, most: int) -> Iterator[Conversion]:
        """Every pair of layouts, or so many of them."""
        ends = ([(mesh, x) for x in _sbps(mesh, len(shape))] for mesh in (old, new))
        pairs = [(a, b) for a, b in itertools.product(*ends) if a != b]
        for source, target in chance.sample(pairs, min(most, len(pairs))):
            yield Conversion(chance.choice(_DTYPES), shape, source, target)

    for mesh in MESHES:
        ranks = len(placement_named(mesh).ranks)
        yield from between(mesh, mesh, (ranks, 2 * ranks, ranks, ranks), _MOST_PAIRS)
        yield from between(mesh, mesh, chance.choice(_UNEVEN_SHAPES), _MOST_PAIRS)
        yield from between(mesh, mesh, chance.choice(_LARGE_SHAPES), 1)
        for other in chance.sample(MESHES, 3):
            yield from between(mesh, other, chance.choice(((48, 24), (67, 41), (5, 3))), 16)
    # Every collective, with messages of several MiB that no count of ranks divides.
    for mesh, shape in (("2", (2053, 2039)), ("4", (1451, 1447)), ("8", (1031, 1021))):
        for source, target in _COLLECTIVES:
            yield Conversion(dtypes.float32, shape, (mesh, source), (mesh, target))
    # Past the size at which a library turns to a ring, in each dtype.
    for mesh, dtype in itertools.product("346", dict.fromkeys(_DTYPES)):
        for source, target in _COLLECTIVES[:4]:
            yield Conversion(dtype, (521, 263), (mesh, source), (mesh, target))
    yield Conversion(dtypes.float32, (2053, 2039), ("2", "S0"), ("2from2", "S0"))
    for dtype in (dtypes.float16, dtypes.bfloat16):
        yield Conversion(dtype, (2053, 1021), ("4", "P"), ("4", "B"))
