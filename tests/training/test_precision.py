"""Mixed precision follows what an op is, and where it runs."""

import numpy as np
import pytest
from support.models import B

import refflow.eager as flow
from refflow.eager import nn
from refflow.eager.nn import functional as F

PRODUCTS = [
    flow.matmul,
    F.linear,
    lambda a, b: flow.einsum("ij,jk->ik", a, b),
    lambda a, b: flow.tensordot(a, b, 1),
    lambda a, b: flow.bmm(a[None], b[None]),
    lambda a, b: F.conv1d(a[None], b[None]),
]


def ones(device, is_global=False):
    x = flow.ones(2, 2, device=device)
    return x.to_global(flow.placement(device, [0, 1]), B) if is_global else x


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("product", PRODUCTS)
def test_products_are_lowered_on_the_gpu_alone(product, is_global):
    gpu, cpu = ones("cuda", is_global), ones("cpu", is_global)
    with flow.autocast("cuda", flow.bfloat16):
        found = [product(x, x).dtype for x in (gpu, cpu, gpu.double())]
    assert found == [flow.bfloat16, flow.float32, flow.float64]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda y: nn.MSELoss()(y, y * 0), 300**2),
        (lambda y: nn.SmoothL1Loss(reduction="sum")(y * 200, y * 0), 4 * 59999.5),
        (lambda y: (y**2).mean(), 300**2),
        (lambda y: flow.linalg.norm(y), 600),
        (lambda y: (y * 200).sum(), 240000),
    ],
)
def test_what_would_overflow_is_done_in_float32(function, expected):
    with flow.autocast("cuda"):
        y = (ones("cuda") * 150) @ ones("cuda")
        assert y.dtype is flow.float16 and function(y).item() == expected


def test_a_tensor_that_changes_device_changes_precision():
    x = ones("cuda")
    with flow.autocast("cuda"), flow.autocast("cpu", enabled=False):
        assert (x @ x).dtype is (x.cpu().cuda() @ x).dtype is flow.float16
        assert (x.cpu() @ x.cpu()).dtype is flow.float32
        assert x.half().cpu().exp().dtype is flow.float16


def test_normalisation_keeps_float32_statistics_and_gradients():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.LayerNorm(2), nn.ReLU()).cuda()
    with flow.autocast("cuda"):
        y = model(flow.tensor([[1.0, 2.0], [3.0, 5.0]]).cuda())
    y.sum().backward()
    assert y.dtype is flow.float16 and model[1].running_mean.dtype is flow.float32
    assert {x.grad.dtype for x in model.parameters()} == {flow.float32}


def test_a_graph_on_both_devices_rounds_on_the_gpu_alone():
    graph = nn.Graph.trace(lambda x: (x @ x, x.cuda() @ x.cuda()))
    graph.config.enable_amp(True)
    on_cpu, on_gpu = graph(flow.tensor([[1 + 2.0**-12]]))
    assert on_gpu.dtype is flow.float32 and on_gpu.item() == 1
    assert on_cpu.item() == np.float32((1 + 2.0**-12) ** 2)
