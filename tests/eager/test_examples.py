"""Each example's source runs on refflow and on PyTorch, from the same weights."""

import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from support.commands import ROOT, succeeds
from support.models import assert_close, assert_same_state, give_weights, normal

import refflow.eager as flow

EXAMPLES = ROOT / "examples" / "eager"


@pytest.fixture
def on_both(monkeypatch):
    def load(name, library):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, "oneflow", library)
        if name != "attention":
            monkeypatch.setitem(sys.modules, "attention", load("attention", library))
        exec((EXAMPLES / f"{name}.py").read_text(), vars(module))
        return module

    flow.manual_seed(0)
    return lambda name: (load(name, flow), load(name, torch))


def twins(ours, theirs, name):
    model = getattr(ours, name)()
    return model, give_weights(model, getattr(theirs, name)())


def test_attention_is_that_of_pytorchs_own_layer(on_both):
    ours = on_both("attention")[0].MultiHeadAttention(8, 2)
    theirs = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    state = {f"out_proj.{name}": x for name, x in ours.out.state_dict().items()}
    for name in ("weight", "bias"):
        parts = [getattr(layer, name) for layer in (ours.query, ours.key, ours.value)]
        state[f"in_proj_{name}"] = flow.cat(parts)
    theirs.load_state_dict({name: torch.tensor(x.numpy()) for name, x in state.items()})
    arrays = normal(3, 4, 8), normal(3, 5, 8), ~np.tri(4, 5, dtype=bool)
    x, memory, hidden = map(torch.tensor, arrays)
    expected = theirs(x, memory, memory, attn_mask=hidden, average_attn_weights=False)
    for own, other in zip(ours(*map(flow.tensor, arrays)), expected, strict=True):
        assert_close(own, other)


def test_the_gan(on_both):
    ours, theirs = on_both("gan")
    artists, judges = twins(ours, theirs, "generator"), twins(ours, theirs, "critic")
    found = [list(x.train(artists[at], judges[at], 5)) for at, x in enumerate((ours, theirs))]
    np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-5)
    assert_same_state(*artists, tolerance=1e-3)


def test_the_transformer_and_its_beam_search(on_both):
    ours, theirs = on_both("transformer")
    own, other = twins(ours, theirs, "Transformer")
    np.testing.assert_allclose(list(ours.train(own, 10)), list(theirs.train(other, 10)), rtol=1e-3)
    answers, totals = ours.beam_search(own.eval(), flow.tensor([3, 1, 4, 2]))
    expected = theirs.beam_search(other.eval(), torch.tensor([3, 1, 4, 2]))
    assert answers == expected[0] and totals == pytest.approx(expected[1], rel=1e-3)


def test_the_distillation(on_both):
    ours, theirs = on_both("distillation")
    pupils, masters = twins(ours, theirs, "student"), twins(ours, theirs, "teacher")
    found = [list(x.distil(pupils[at], masters[at], 8)) for at, x in enumerate((ours, theirs))]
    np.testing.assert_allclose(*found, rtol=1e-3)
    assert_same_state(*pupils, tolerance=1e-3)


def test_bert_from_a_checkpoint_through_a_graph(on_both, tmp_path):
    ours, theirs = on_both("bert")
    own, other = twins(ours, theirs, "Bert")
    flow.save({name: 1.5 * x for name, x in own.state_dict().items()}, tmp_path)
    own.load_state_dict(flow.load(tmp_path))
    expected = give_weights(own, other).eval()(*theirs.sentence_pairs()).softmax(-1)
    printed = succeeds("run", EXAMPLES / "bert.py", tmp_path).replace("[", "").replace("]", "")
    assert_close(flow.tensor(np.loadtxt(printed.splitlines())), expected)


def test_send_and_recv_train_as_one_process_does(on_both):
    example = on_both("send_recv")[1]
    x, target, *weights = example.problem()
    optimizer, losses = torch.optim.SGD([w.requires_grad_() for w in weights], example.RATE), []
    for _ in range(example.STEPS):
        optimizer.zero_grad()
        loss = (((x @ weights[0].T).tanh() @ weights[1].T - target) ** 2).mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    printed = succeeds("run", "-n", 2, EXAMPLES / "send_recv.py")
    assert list(map(float, printed.split())) == pytest.approx(losses, abs=2e-6)
