"""The `full` tier reaches what small cases cannot, for every op and without a list of sizes."""

from dataclasses import replace

import numpy as np
import pytest
from support.checks import checked, with_status
from support.commands import refflow, succeeds

from conformance.backends.refflow_engines import NumpyBackend
from conformance.cases.declared import declared_ops
from conformance.cases.evaluate import Interpreter
from conformance.cases.large.point import Point
from conformance.cases.large.sizes import base_of, bases_of
from conformance.cases.series import points_of
from conformance.cases.series.huge import huge_points
from conformance.faults._mutant import holding
from conformance.goldens.tiers import entry_of, planned, recipe_named
from conformance.judging.judge import judge
from conformance.running.protocol import InProcess
from refflow.core import registry
from refflow.core.errors import RefflowError
from refflow.runtime.host import from_numpy, to_numpy


def points(op, seed=0):
    return points_of(registry.find(op), seed)


def shapes(point):
    return [x.shape for x in point.graph().inputs.values()]


def test_every_op_has_a_case_that_can_grow():
    """The first takes a table that only the op itself can fill, and the second single numbers."""
    fixed = ["categorical_ordinal_encode", "dynamic_loss_scale_schedule"]
    assert [op.name for op in declared_ops() if not bases_of(op)] == fixed


def test_sizes_that_cannot_change_alone_are_found_together():
    depthwise = base_of(registry.find("conv2d"), "depthwise")
    (channels,) = [k for k, size in depthwise.sizes.items() if ("groups", None) in size.slots]
    case = depthwise.resized({channels: 96})
    assert [x.shape for x in case.operands] == [(2, 96, 4, 4), (96, 1, 3, 3)]
    assert case.attrs["groups"] == 96


def test_a_setting_that_moves_an_axis_keeps_each_size_in_its_role():
    point = Point.named("conv2d/float32/3x3/in=64+out=32+space=9+channels_last=true")
    assert shapes(point) == [(2, 9, 4, 64), (32, 3, 3, 64)]


@pytest.mark.parametrize(
    "op", ["conv2d", "reduce_sum", "pad", "power", "concat", "slice", "resize"]
)
def test_an_id_is_enough_to_make_its_case_again(op):
    for point in points(op):
        again = Point.named(point.id)
        assert (again.id, again.graph().to_json()) == (point.id, point.graph().to_json())


@pytest.mark.parametrize(
    "case_id, cause",
    [
        ("matmul/float32/matrices/depth=3", "it can change .*k, m, mesh, n"),
        ("matmul/float32/nothing/k=3", "declares no case 'nothing'"),
        ("max_pool/float32/2d/strides=0,0", "the op refuses it"),
        ("matmul/float32/matrices/data=larg", "data is one of .*large"),
        ("matmul/float32/matrices/view=turned,a", "view is one of transposed"),
        ("matmul/float32/matrices/mesh=ring,S0,B", "'ring' names no mesh"),
        ("matmul/float32/matrices/k", "is not the id of a case"),
        ("boxing/float32/8x8/somewhere", "is not the id of a case"),
    ],
)
def test_a_mistyped_id_is_explained(case_id, cause):
    with pytest.raises(RefflowError, match=cause):
        recipe_named(case_id)


def test_a_list_of_one_needs_no_comma():
    typed = Point.named("softmax/float32/rows/front=2+data=large")
    assert typed.changes == {"front": (2,), "data": ("large",)}


@pytest.mark.parametrize(
    "view, stored",
    [("expanded", (1, 5, 3)), ("expanded-second", (2, 1, 3)), ("expanded-last", (2, 5, 1))],
)
def test_an_expanded_operand_is_stored_once_along_its_axis(view, stored):
    golden = entry_of(Point.named(f"softmax/float32/middle-axis/view={view},x"), 0).golden()
    assert golden.inputs["x"].shape == stored
    assert golden.outputs[0].type.shape == (2, 5, 3)


def test_an_axis_of_size_one_can_have_a_stride_that_fits_no_other():
    golden = entry_of(Point.named("matmul/float32/matrices/m=4+k=1+view=ones-apart,a"), 0).golden()
    *steps, product = golden.graph.calls
    view = replace(golden.graph, calls=steps, outputs=product.inputs[:1])
    feeds = {name: from_numpy(x) for name, x in golden.inputs.items()}
    a = Interpreter({}).forward(view, feeds, ())[0].array
    assert a.flags.c_contiguous
    assert (a.shape, a.strides) == ((4, 1), (4, 20))


def test_unit_integers_meet_ones_of_every_magnitude():
    (case,) = [x for x in planned(0, "power") if "/int64/" in x.id and "lopsided" in x.id]
    base, exponent = case.golden().inputs.values()
    assert set(np.unique(base)) <= {-1, 0, 1}
    assert len({int(x).bit_length() for x in exponent.flat}) > 20


@pytest.mark.parametrize("dtype, least", [("float32", -np.inf), ("int32", -(2**31))])
def test_a_single_line_holds_nothing_but_the_least_value(dtype, least):
    cases = [x for x in planned(0, "argmax") if f"/{dtype}/" in x.id and "=lowest" in x.id]
    line = next(x for x in (case.golden() for case in cases) if x.outputs[0].type.size == 1)
    assert (line.inputs["x"] == least).all()
    assert line.outputs[0].value.item() == 0


@pytest.mark.parametrize("op", ["pad", "softmax", "add", "gather"])
def test_a_long_size_meets_a_high_rank(op):
    assert any(len(x) > 4 and max(x) > 2**16 for point in points(op) for x in shapes(point))


def test_the_seed_alone_chooses_the_cases():
    first, again, other = ([x.id for x in points("softmax", seed)] for seed in (1, 1, 2))
    assert first == again
    assert len(set(first) & set(other)) < len(first) / 4


@pytest.mark.parametrize("seed", [0, 1])
def test_each_size_of_a_product_passes_two_to_the_16_and_all_align_together(seed):
    found = [
        (x.dtype.name, *shapes(x)) for x in points("matmul", seed) if "periods" not in x.changes
    ]
    for operand, axis in ((1, -2), (1, -1), (2, -1)):
        assert max(own[operand][axis] for own in found) > 2**16
    assert any(
        dtype == "float16" and all(size % 64 == 0 for size in (*a[-2:], b[-1]))
        for dtype, a, b in found
    )


def test_placements_reach_eight_ranks_and_three_mesh_axes():
    goldens = [case.golden() for case in planned(0, "boxing") if case.cost < 5][::4]
    placements = {x.placement for golden in goldens for x in golden.layouts.values()}
    assert {(8,), (2, 4), (2, 2, 2)} <= {x.mesh for x in placements}
    assert {x.ranks[0] for x in placements} == set(range(6))


def test_each_huge_case_passes_two_to_the_31():
    for point in huge_points():
        whole = point.at_full_length()
        assert max(x.size for x in [*whole.graph().inputs.values(), *whole.measure.results]) > 2**31
        assert entry_of(point, 0).tier == "huge"


class OverwritesItsInput(Interpreter):
    def apply(self, op, inputs, attrs):
        results = super().apply(op, inputs, attrs)
        if op == "tanh" and not inputs[0].layout:
            inputs[0].data = np.zeros_like(inputs[0].data)
        return results


class KeepsItsFirstAxis(Interpreter):
    """A cache of plans whose key is the shape alone."""

    def apply(self, op, inputs, attrs):
        plans = vars(self).setdefault("plans", {})
        key = op, tuple(sorted(inputs[0].shape))
        return super().apply(op, inputs, plans.setdefault(key, attrs) if op == "roll" else attrs)


class DropsATermPastTwoToThe16(Interpreter):
    def apply(self, op, inputs, attrs):
        (y,) = super().apply(op, inputs, attrs)
        if op == "dot" and inputs[0].size > 2**16 and not y.layout:
            a, b = (to_numpy(x).astype(np.float64) for x in inputs)
            y = holding(y, a[:-1] @ b[:-1])
        return (y,)


class WrapsItsOffsetsAtTwoToThe21(Interpreter):
    def apply(self, op, inputs, attrs):
        (y,) = super().apply(op, inputs, attrs)
        is_struck = op == "tanh" and y.size > 2**21
        return (
            holding(y, np.resize(to_numpy(y).reshape(-1)[: 2**21], y.shape)) if is_struck else y,
        )


@pytest.mark.parametrize(
    "faulty, op, dimension",
    [
        (OverwritesItsInput, "tanh", "use=inputs-kept"),
        (KeepsItsFirstAxis, "roll", "after=shifts"),
        (DropsATermPastTwoToThe16, "dot", "data=co"),
        (WrapsItsOffsetsAtTwoToThe21, "tanh", "periods="),
    ],
)
def test_a_dimension_shows_its_kind_of_fault(faulty, op, dimension):
    backend = NumpyBackend()
    backend.interpreter = faulty
    cases = [case for seed in (0, 1) for case in planned(seed, op) if dimension in case.id]
    goldens = list(filter(None, (case.golden() for case in cases)))
    assert not any(judge(x, InProcess(NumpyBackend()).ask(x)).is_failure for x in goldens)
    assert any(judge(x, InProcess(backend).ask(x)).status == "failed" for x in goldens)


def test_large_cases_can_be_stored_verified_and_checked(tmp_path):
    selection = "--op", "cumsum", "-k", "view="
    succeeds("golden", "generate", "mine", "--tier", "full", *selection, cwd=tmp_path)
    assert " 0 differences" in refflow("golden", "verify", "mine", cwd=tmp_path).stdout
    _, cases = checked(tmp_path, "--goldens", "mine")
    assert len(cases) > 5
    assert with_status(cases, "passed") == list(cases)
