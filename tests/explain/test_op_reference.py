import html
import json
import re

import markdown
import pytest
from click.testing import CliRunner

from refflow.cli.main import main
from refflow.core.registry import OPS
from refflow.explain.op_reference.pages import find_op, op_lines

NAMES = set(OPS) - {"relayout"}


def ops(*arguments, status=0):
    result = CliRunner().invoke(main, ["ops", *arguments])
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def test_one_op_has_its_definition_gradient_names_and_signatures():
    text = ops("matmul")
    assert OPS["matmul"].definition in text
    assert "gradient of a" in text and "dy @ swap_axes(b, -1, -2)" in text
    assert re.search(r"eager flow.matmul.* lazy flow.matmul", text)
    assert "S(1) S(0) → P" in text


def test_a_composite_shows_the_signatures_that_its_formula_allows():
    assert "S(0) → P S(1) → P S(2) → P P → P B → B" in ops("reduce_mean")


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("flow.mean", "reduce_mean"),
        ("oneflow.nn.functional.relu", "relu"),
        ("MatMul", "matmul"),
        ("div", "divide"),
        ("flow.math.reduce_sum", "reduce_sum"),
        ("nn.logsoftmax", "log_softmax"),
    ],
)
def test_an_op_is_found_by_its_api_names(name, op):
    assert find_op(name).name == op


def test_a_step_that_a_report_names_is_described():
    assert "track(x) It returns a leaf" in ops("track")
    assert "is no op, but a step" in ops("--json", "add_in_place", status=2)


def test_a_misspelt_name_gets_a_hint():
    assert "did you mean matmul" in ops("matmull", status=2)


def test_every_op_is_listed_and_can_be_shown():
    assert set(re.findall(r"(\w+)\(", ops())) >= NAMES
    for name in NAMES:
        assert next(iter(list(op_lines(name)))).plain.startswith(f"{name}(")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("matmul", "Mixed precision: lowered to half precision"),
        ("mse_loss", "Mixed precision: kept in float32"),
        ("gather", "Input roles: index (index)"),
        ("exp", "Axes: ... -> ..."),
    ],
)
def test_an_op_shows_the_traits_that_it_declares(name, shown):
    assert shown in ops(name)


def test_markdown_keeps_every_sign_of_every_definition():
    def letters(text):
        return re.sub(r"[\s`]", "", text)

    page = markdown.markdown(CliRunner().invoke(main, ["ops", "--markdown"]).output)
    assert set(re.findall(r"<h3>(\w+)</h3>", page)) == NAMES
    shown = letters(html.unescape(re.sub(r"<.*?>", "", page)))
    assert [name for name in NAMES if letters(OPS[name].definition) not in shown] == []


def test_the_list_has_each_call_and_marks_the_primitives():
    assert "* matmul(a, b) The matrix" in ops()
    assert " softmax(x, *, axis" in ops() and "* softmax(" not in ops()
    assert "softmax(" not in ops("--primitives")


def test_a_kernels_name_leads_to_its_ops():
    assert "user op broadcast_add is add" in ops("broadcast_add")
    assert "check --op conv_data_grad" in ops("conv_data_grad")
    assert "the gradient of batch_norm, batch_norm_training" in ops("normalization_grad")
    assert "broadcast_add" in ops("add")
    assert "plumbing" in ops("nvtx_start")
    assert "no case tests it" in ops("nvtx_start", "--json", status=2)
    assert "did you mean conv_data_grad" in ops("conv_dat_grad", status=2)


def test_json_is_strict_and_has_every_op():
    found = {x["name"]: x for x in json.loads(ops("--json"), parse_constant=pytest.fail)}
    assert found.keys() == NAMES
    linear = found["linear"]
    assert [x["optional"] for x in linear["inputs"]] == [False, False, True]
    assert not linear["primitive"] and found["matmul"]["primitive"]
    assert {"inputs": ["S(1)", "S(0)"], "outputs": ["P"]} in found["matmul"]["example"][
        "signatures"
    ]
    assert found["cast"]["attributes"] == [{"name": "dtype"}]
