import json
from contextlib import suppress

import jsonschema
import numpy as np
import pytest
from support.programs import COLUMNS, ROWS, WHOLE, faulty, line_of, spread

import refflow.eager as flow
from refflow.core import dtypes
from refflow.core.errors import FormatError, RefflowError
from refflow.core.graph import Call, Graph
from refflow.core.value import TensorType
from refflow.dist.layout import Layout, Placement
from refflow.dist.world import world
from refflow.engines.host import NumpyEngine
from refflow.explain import VerificationError, compare, tracing, verifying
from refflow.io import golden
from refflow.io.expected import Expected


@pytest.fixture
def traced(tmp_path_factory):
    def trace(function, *arguments, **options):
        with tracing(folder := tmp_path_factory.mktemp("trace")):
            function(*arguments, **options)
        return folder

    return trace


def deep_network(ranks, dtype):
    """Partial sums round differently on each number of ranks, and the layers magnify that."""
    x = spread((7, 8), ROWS, ranks, dtype=dtype)
    weights = [spread((8, 8), ROWS, ranks, seed, dtype).requires_grad_() for seed in range(1, 7)]
    for weight in weights:
        x = (x.to_global(sbp=COLUMNS) if ranks else x) @ weight
        x = flow.nn.functional.gelu(flow.nn.functional.layer_norm(x, (8,))) + x.softmax(1)
    x.square().mean().backward()


@pytest.mark.parametrize("dtype", [flow.float16, flow.float32, flow.float64], ids=str)
def test_rounding_alone_is_no_difference(traced, dtype):
    with verifying() as verifier:
        sharded = traced(deep_network, 3, dtype)
    assert verifier.ops > 100
    for other in (traced(deep_network, 0, dtype), traced(deep_network, 2, dtype)):
        assert compare(other, sharded).finding is None
        assert compare(sharded, other).finding is None


def test_another_setting_and_another_step_are_differences(traced):
    train = faulty["train"]
    usual = traced(train, 3)
    finding = compare(usual, traced(train, 2, rate=0.101)).finding
    assert finding.event.op == "sgd_update"
    assert "is 0.101, not 0.1" in str(finding)
    longer = traced(train, 3, steps=3)
    for finding in (compare(usual, longer).finding, compare(longer, usual).finding):
        assert line_of(finding.event.site).startswith("embedded = ")
        assert f"'{longer}' does this" in finding.problem


def test_other_data_is_found_at_its_first_use_on_the_rank_that_holds_it(traced):
    def program(last):
        x = flow.tensor([1.0, 2.0, 3.0, last]).to_global(flow.placement("cpu", [0, 1]), WHOLE)
        x.to_global(sbp=ROWS).exp().sum()

    finding = compare(traced(program, 4.0), traced(program, 5.0)).finding
    assert (finding.event.op, finding.ranks) == ("exp", [1])
    assert "its input x differs" in finding.problem


def test_an_extra_op_is_blamed_and_not_the_one_in_which_it_shows(traced):
    def program(is_doubled):
        y = spread((4, 4), ROWS).tanh()
        if is_doubled:
            y = y + y
        y.exp()

    assert compare(traced(program, False), traced(program, True)).finding.event.op == "add"
    assert compare(traced(program, True), traced(program, False)).finding.event.op == "add"


def test_a_faulty_boxing_is_found(traced, monkeypatch):
    def program():
        (spread((4, 6), COLUMNS, 3) @ spread((6, 4), ROWS, 3)).tanh()

    right, assemble = traced(program), NumpyEngine.assemble
    monkeypatch.setattr(
        NumpyEngine,
        "assemble",
        lambda self, type, terms, gaps: assemble(self, type, terms[:2], gaps),
    )
    assert "boxing for tanh, ranks 0-2" in str(compare(right, traced(program)))
    with pytest.raises(VerificationError, match="boxing for tanh, ranks 0-2"), verifying():
        program()


def test_statistics_per_rank_pass_verify_and_diff_says_that_they_are_by_design(traced):
    def program(ranks):
        x = spread((8, 3), ROWS, ranks).requires_grad_()
        (flow.nn.functional.batch_norm(x, None, None, training=True) * x).sum().backward()

    with verifying() as verifier:
        on_two = traced(program, 2)
    assert verifier.rank_dependent > 0
    assert compare(on_two, traced(program, 2)).finding is None
    assert "by design" in str(compare(traced(program, 0), on_two))


def test_watching_sends_no_bytes_of_its_own(traced):
    sent = world().bytes_sent
    sent.clear()
    faulty["train"](3)
    unwatched = sent.total()
    with verifying():
        traced(faulty["train"], 3)
    assert sent.total() == 2 * unwatched


def test_a_trace_follows_the_schema_and_survives_a_failure(tmp_path):
    with suppress(ZeroDivisionError), tracing(tmp_path):
        faulty["train"](2, steps=1)
        raise ZeroDivisionError
    (manifest,) = golden.manifests(tmp_path)
    jsonschema.validate(json.loads(manifest.read_text()), json.loads(golden.SCHEMA.read_text()))
    with pytest.raises(RefflowError, match="not empty"), tracing(tmp_path):
        pass


def foreign_trace(folder, result, sbp="S0", calls=1):
    """The least that another backend has to write."""
    type = TensorType((4,), dtypes.float32)
    graph = Graph({"x": type}, [Call("square", ("x",), {}, ("y",), "net.cc:7")] * calls, ["y"])
    layouts = dict.fromkeys(["input/x", "output/0"], Layout.of(Placement.of("cpu", [0, 1]), [sbp]))
    outputs = [Expected(type, np.array(result), np.zeros(4))]
    case = golden.Golden(
        "0", graph, {"x": np.float32([1, 2, 3, 4])}, outputs=outputs, layouts=layouts
    )
    golden.write_group(folder, "run", [case])
    return folder


def test_a_trace_from_another_backend(traced, tmp_path):
    own = traced(lambda: flow.tensor([1.0, 2.0, 3.0, 4.0]).square())
    assert compare(own, foreign_trace(tmp_path, [1.0, 4.0, 9.0, 16.0])).finding is None
    finding = compare(own, foreign_trace(tmp_path, [1.0, 4.0, 9.01, 16.0])).finding
    assert (finding.event.site, finding.ranks) == ("net.cc:7", [1])
    for flaw, cause in [({"sbp": "P"}, "each rank's piece"), ({"calls": 2}, "one call")]:
        with pytest.raises(FormatError, match=cause):
            compare(own, foreign_trace(tmp_path, [1.0, 4.0, 9.0, 16.0], **flaw))
    (manifest,) = golden.manifests(foreign_trace(tmp_path, [1.0, 4.0, 9.01, 16.0]))
    manifest.write_text(manifest.read_text().replace('"square"', '"matmul"'))
    with pytest.raises(FormatError, match=r"matmul at net\.cc:7 .* is no valid call"):
        compare(own, tmp_path)
    with pytest.raises(FormatError, match="no trace folder"):
        compare(own, tmp_path / "absent")
