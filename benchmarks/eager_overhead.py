"""The cost of an op call in the eager API, on tensors so small that the arithmetic is nothing.

Run it with `refflow run`, and with OneFlow's own Python to compare.
"""

import timeit

import oneflow as flow

weight = flow.ones(4, 4, requires_grad=True)
table = flow.zeros(1000, 1000)


def chain_with_backward() -> None:
    x = weight
    for _ in range(50):
        x = (x * 0.5 + weight).tanh()
    x.sum().backward()
    weight.grad.numpy()  # OneFlow computes in the background


def assignments() -> None:
    for row in range(100):
        table[row] = 1.0
    table[0, 0].item()


for title, function in [
    ("150 ops and their backward", chain_with_backward),
    ("100 rows assigned in a 1000 x 1000 tensor", assignments),
]:
    best = min(timeit.repeat(function, number=5, repeat=40)) / 5
    print(f"{title}: {best * 1e3:.2f} ms")
