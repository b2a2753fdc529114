"""Seeded training programs give PyTorch's results eagerly, in a graph, and sharded."""

import random

import numpy as np
import pytest
import torch

import refflow.eager as flow

SHAPE, STEPS = (4, 6), 3
# Each takes tensors of that shape, and gives another.
COMPUTED = """{} * {}|{} + {} / 2|{} - {}.detach()|{}.tanh()|{}.sigmoid() * {}|{}.softmax(0)
    |{}.log_softmax(1)|{} @ ({}.T @ {}) / 16|{} * {}.mean(0)|{} - {}.sum(1, keepdim=True) / 6
    |{}.cumsum(1) / 3|{}.flip(0)|{}.roll(1, 1)|{}.T.reshape(4, 6)|{}[[2, 0, 2, 1]]
    |F.cat([{}[:, :2], {}[:, 2:]], 1)|F.where({} > 0.1, {}, {})|{}[1:2].expand(4, 6) + {}
    |F.nn.functional.layer_norm({} + x, (6,))|{}.float().double()"""
VIEWS = "{}|{}[1:]|{}[:, ::2]|{}.T|{}[2]|{}.T[1:3]|{}[None][..., -1]|{}[1:][:2, 1]"
WRITES = "{}.mul_(0.5)|{}.add_(self.s)|{}[0] = self.s|{}[..., -1] += 1|{}.zero_()|{}.sin_()"
BUFFER_WRITES = "self.seen.add_({}.detach() / 4)|self.row.mul_(0.5)|self.seen[1] = {}.detach()[0]"
OPTIMIZERS = """SGD({}, lr=0.1)|SGD({}, lr=0.1, momentum=0.9, weight_decay=0.1)
    |Adam({}, lr=0.05, eps=0.01)|AdamW({}, lr=0.05, eps=0.01, weight_decay=0.1)
    |Adagrad({}, lr=0.1, eps=0.01)|Adadelta({}, lr=0.5, eps=0.01)"""
SCHEDULERS = "StepLR({}, 1, 0.5)|ExponentialLR({}, 0.7)|CosineAnnealingLR({}, 4)|LinearLR({})"
MESHES = [[0, 1], [0, 1, 2], [[0, 1], [2, 3]]]


class Program:
    def __init__(self, seed):
        self.seed, self._rng = seed, random.Random(seed)
        names, self.lines = ["x", "self.a", "self.b"], []
        for number in range(8):
            name = f"h{number}"
            self.lines.append(f"{name} = ({self._draw(COMPUTED, names)}) * 1")
            # Only a tensor that no gradient has kept yet is written, and read through its views.
            for _ in range(self._rng.randrange(3)):
                self.lines.append(self._draw(WRITES, [self._draw(VIEWS, [name])]))
            names.append(name)
            if self._rng.random() < 0.3:
                self.lines += [self._draw(BUFFER_WRITES, names), f"{name} = {name} + self.row"]
        self.lines.append(f"y = {' + '.join(names[1:])} + self.seen + self.s")
        self.optimizer = self._draw(OPTIMIZERS, ["model.parameters()"])
        self.scheduler = self._draw(SCHEDULERS, ["optimizer"])
        self.mesh = self._rng.choice(MESHES)

    def _draw(self, forms, operands):
        form = self._rng.choice(forms.split("|")).strip()
        return form.format(*self._rng.choices(operands, k=3))

    def train(self, F, is_graph=False, is_sharded=False):
        data = np.random.default_rng(self.seed)

        def drawn(shape, role):
            x = F.tensor(data.uniform(-1, 1, shape))
            if not is_sharded:
                return x
            sbps = [flow.sbp.broadcast, *map(flow.sbp.split, range(len(shape)))]
            axes = np.ndim(self.mesh)
            x = x.to_global(flow.placement("cpu", self.mesh), sbps[:1] * axes)
            return x.to_global(sbp=random.Random(f"{self.seed} {role}").choices(sbps, k=axes))

        model = F.nn.Module()
        for name, shape in {"a": SHAPE, "b": SHAPE, "s": ()}.items():
            model.register_parameter(name, F.nn.Parameter(drawn(shape, name)))
        model.register_buffer("seen", drawn(SHAPE, "seen"))
        model.register_buffer("row", model.seen[1])
        optimizer = eval(f"F.optim.{self.optimizer}")
        scheduler = eval(f"F.optim.lr_scheduler.{self.scheduler}")

        def backward(x):
            scope = {"F": F, "self": model, "x": x}
            exec("\n".join(self.lines), scope)
            (scope["y"] * x).mean().backward()
            return scope["y"]

        def step(x):
            optimizer.zero_grad()
            y = backward(x)
            optimizer.step()
            scheduler.step()
            return y

        if is_graph:
            step = flow.nn.Graph.trace(backward)
            step.model = model
            step.add_optimizer(optimizer, lr_sch=scheduler)
        results = [step(drawn(SHAPE, "x")) for _ in range(STEPS)]
        return [x.detach().numpy() for x in (*results, *model.state_dict().values())]


@pytest.mark.parametrize("seed", range(25))
def test_eagerly_in_a_graph_and_sharded(seed):
    program = Program(seed)
    expected = program.train(torch)
    for is_graph, is_sharded in np.ndindex(2, 2):
        found = program.train(flow, is_graph, is_sharded)
        listing = "\n".join([f"{is_graph=} {is_sharded=}", program.optimizer, *program.lines])
        for x, y in zip(found, expected, strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6, err_msg=listing)
