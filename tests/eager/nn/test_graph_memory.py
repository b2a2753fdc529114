"""What a graph reads and writes besides its arguments."""

import pytest

import refflow.eager as flow
from refflow.eager import nn


def graph_of(module):
    graph = nn.Graph.trace(module.__call__)
    graph.module = module
    return graph


class Shared(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.register_buffer("both", flow.zeros(2, 2))
        self.register_buffer("row", self.both[0])
        self.register_buffer("again", self.both.detach())
        self.register_buffer("positions", flow.arange(2.0).expand(2, 2))
        self.column = self.both.T[1]

    def forward(self, x):
        exec(self.body)
        return self.both + self.row * 10 + self.again * 100 + self.column * 1000 + self.positions


@pytest.mark.parametrize(
    "body",
    [
        "self.both.add_(x)",
        "self.row += x; self.again[1] = self.column",
        "self.column.copy_(self.row + x)",
        "self.row.data.add_(x)",
    ],
)
def test_buffers_that_share_memory_do_so_in_a_graph(body):
    eager, traced, x = Shared(body), Shared(body), flow.tensor([1.0, 2.0])
    graph = graph_of(traced)
    for _ in range(3):
        assert graph(x).tolist() == eager(x).tolist()
        assert traced.row.tolist() == eager.row.tolist()
        for module in (eager, traced):
            module.column.add_(1)


@pytest.mark.parametrize(
    ("write", "results", "left"),
    [
        # What is left is as in OneFlow 0.9.0.
        (lambda x: x.add_(1), [2, 2], 1),
        (lambda x: x.__setitem__(0, x[0] * 3), [3, 3], 1),
        (lambda x: x.fill_(7), [7, 7], 1),
        (lambda x: x.copy_(x + 1), [2, 3], 3),
    ],
)
def test_a_write_to_a_free_tensor_lasts_for_one_run(write, results, left):
    free = flow.ones(1)
    graph = nn.Graph.trace(lambda: (write(free), free + 0)[1])
    assert [graph().item(), graph().item()] == results
    assert free.item() == left
