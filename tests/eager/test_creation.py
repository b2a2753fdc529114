import numpy as np
import pytest
from scipy import stats

import refflow.eager as flow
from refflow.engines.host import NumpyEngine

MESH = flow.placement("cpu", [[0, 1], [2, 3]])
S0, S1, B, P = flow.sbp.split(0), flow.sbp.split(1), flow.sbp.broadcast, flow.sbp.partial_sum


@pytest.mark.parametrize("sbp", [(S0, S0), (B, S0), (P, S0), (B, P)])
@pytest.mark.parametrize(
    "call",
    """ones(5,3,**w) full((5,3),7,**w) eye(5,3,**w) arange(2,9,**w) linspace(0,1,7,**w)
    rand(5,3,**w) randn(5,3,**w) randint(9,(5,3),**w) randperm(7,**w) normal(1,2,(5,3),**w)
    tensor([1,2,3],**w) empty(5,3,**w).uniform_() zeros(5,3,**w).bernoulli_(0.5)
    ones(1,**w).new_zeros(5,3)""".split(),
)
def test_a_global_tensor_has_the_values_of_the_local_one(call, sbp):
    made = []
    for where in ({}, {"placement": MESH, "sbp": sbp}):
        flow.manual_seed(3)
        made.append(eval(f"flow.{call}", {"flow": flow, "w": where}))
    assert made[1].sbp == sbp
    np.testing.assert_array_equal(made[1].numpy(), made[0].numpy(), strict=True)


@pytest.mark.parametrize(
    "call", "randn(64,8,**w) eye(64,**w) arange(512,**w) ones(64,8,**w)".split()
)
def test_a_split_tensor_is_never_made_whole(call, monkeypatch):
    sizes, run = [0], NumpyEngine.run

    def measuring(engine, *arguments):
        data = run(engine, *arguments)
        sizes.append(data.size if data.flags.owndata else 0)
        return data

    monkeypatch.setattr(NumpyEngine, "run", measuring)
    where = {"placement": flow.placement("cpu", range(8)), "sbp": S0}
    x = eval(f"flow.{call}", {"flow": flow, "w": where})
    assert max(sizes) <= x.to_local().numel() == x.numel() / 8


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
        (lambda x: x.normal_(1, 3), stats.norm(1, 3)),
        (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
        (lambda x: flow.normal(x + 2, 0.5), stats.norm(2, 0.5)),
    ],
)
def test_random_values_follow_their_law(draw, law):
    flow.manual_seed(0)
    assert stats.kstest(draw(flow.zeros(4000)).numpy(), law.cdf).pvalue > 0.01


def test_a_categorical_distribution():
    flow.manual_seed(0)
    law = flow.distributions.Categorical(flow.tensor([[1.0, 3.0], [1.0, 0.0]]))
    np.testing.assert_allclose(law.sample((2000,)).float().mean(0), [0.75, 0], atol=0.03)
    np.testing.assert_allclose(law.log_prob(flow.tensor([1, 0])), np.log([0.75, 1]), atol=1e-6)
    np.testing.assert_allclose(law.entropy(), [stats.entropy([1, 3]), 0], atol=1e-6)


def test_a_generator_resumes_from_its_state_and_leaves_the_default_alone():
    generator, default = flow.Generator().manual_seed(5), flow.get_rng_state()
    first, state = flow.rand(3, generator=generator), generator.get_state()
    second = flow.rand(3, generator=generator)
    assert flow.rand(3, generator=generator.set_state(state)).equal(second)
    assert not first.equal(second) and flow.get_rng_state().equal(default)


def test_constructors_choose_dtypes_as_oneflow_does():
    made = [flow.tensor([1.0]), flow.tensor(np.ones(1)), flow.Tensor([1]), flow.LongTensor(1)]
    assert [x.type() for x in made] == [
        f"oneflow.{name}Tensor" for name in ("Float", "Double", "Float", "Long")
    ]
    assert flow.Tensor(2, 3).shape == (2, 3) and flow.Tensor((2, 3)).tolist() == [2, 3]
    assert isinstance(flow.cuda.HalfTensor([1]), flow.cuda.HalfTensor)


def test_results_stay_on_their_logical_device():
    x = flow.ones(2, device="cuda:1", requires_grad=True)
    y = (flow.tensor(2.0) * x)[[0]].sum()
    y.backward()
    assert {y.device, x.grad.device, x.new_ones(1).device} == {flow.device("cuda", 1)}
    assert y.cpu().device == flow.device("cpu")


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("flow.zeros(2, -3)", "negative"),
        ("flow.rand(-1)", "negative"),
        ("flow.arange(0, 3, -1)", "step"),
        ("flow.randint(3, 3, (2,))", "low|empty"),
        ("flow.tensor(['a'])", "cannot be made"),
        ("flow.device('tpu')", "cpu, cuda"),
        ("x + x.cuda()", "same device"),
        ("x * x.numpy()", "not an array"),
        ("flow.quantile(x, 1.5)", "between 0 and 1"),
        ("flow.stft(x, 2, 1, 2, x[0])", "window of 2"),
        ("x + g", "global"),
        ("flow.cat([g, x])", "global"),
        ("g[0] = x[0]", "global"),
        ("g.device", "placement"),
        ("g + g.to('cuda')", "placements"),
        ("x.permute(0, 0)", "repeated"),
        ("x.sum((0, -2))", "repeated"),
        ("x.sum(2)", "Dimension out of range"),
        ("x.reshape(4)", "number of elements"),
        ("x.T.view(6)", "reshape"),
        ("x.narrow(1, 2, 2)", "exceeds"),
        ("x.as_strided((2,), (9,))", "leaves|outside|range|past"),
        ("x.topk(4)", "k"),
        ("x[:0].max()", "empty|no elements|nothing"),
        ("x[2]", "out of bounds"),
        ("x[:, [3]]", "index 3 is out of range"),
        ("x[:, [-4]]", "index -4 is out of range"),
        ("x[[0, 1], [3, 0]] = 1", "out of range"),
        ("x[0, 0, 0]", "Too many"),
        ("x[0.5]", "valid indices"),
        ("x[::-1]", "greater than zero"),
        ("x[x[0] > 0]", "does not match"),
        ("x[0] = x", "shrink|broadcast"),
        ("x.gather(1, x.long() * 3)", "out of range"),
        ("x[0].add_(x)", "in place"),
        ("x.long().div_(2)", "can't be cast"),
        ("x[:1].expand(2, 3).add_(x)", "single memory location"),
        ("x.long() // 0", "zero"),
        ("x.long().mean()", "floating"),
        ("x.long().requires_grad_()", "floating"),
        ("x.requires_grad_().backward()", "scalar"),
        ("y = x.requires_grad_().exp().sum(); y.backward(); y.backward()", "retain_graph"),
        ("bool(x)", "ambiguous"),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(program, cause):
    scope = {"flow": flow, "x": flow.ones(2, 3), "g": flow.ones(2, 3, placement=MESH, sbp=(B, S1))}
    with pytest.raises((RuntimeError, TypeError), match=cause):
        exec(program, scope)


def test_randint_like_gives_int64_whatever_the_input():
    assert flow.randint_like(flow.ones(2), 0, 5).dtype is flow.int64
    assert flow.randint_like(flow.ones(2), 5, dtype=flow.int8).dtype is flow.int8


def test_a_placement_can_name_the_devices_of_each_machine():
    assert flow.placement("cuda", {0: range(4)}, (2, 2)) == flow.placement("cuda", [[0, 1], [2, 3]])
    assert flow.placement(device_type="cpu", device_ids={0: 1}) == flow.placement("cpu", [1])


def test_new_follows_the_dtype_and_the_device():
    x = flow.ones(1, dtype=flow.int8, device="cuda")
    assert (x.new().shape, x.new(2, 3).shape, x.new([2, 3]).tolist()) == ((0,), (2, 3), [2, 3])
    assert (x.new(1).dtype, x.new(1).device) == (x.dtype, x.device)


def test_in_global_mode_a_device_stands_for_the_placement_s_type():
    with flow.utils.global_view.global_mode(True, flow.placement("cpu", [0, 1]), flow.sbp.split(0)):
        x = flow.ones(2, device="cuda")
        assert x.placement == flow.placement("cuda", [0, 1])
        assert flow.ones(2).to(x.device).placement == x.placement


def test_options_are_honoured_or_refused_when_the_source_is_a_tensor():
    x = flow.ones(2)
    assert flow.DoubleTensor(x, requires_grad=True).requires_grad
    drawn = flow.normal(x, x, dtype=flow.float16, requires_grad=True)
    assert (drawn.dtype, drawn.requires_grad, drawn.is_leaf) == (flow.float16, True, True)
    with pytest.raises(TypeError, match="devise"):
        flow.Tensor(x, devise="cuda")
    with pytest.raises(RuntimeError, match="placement"):
        flow.Tensor(x, sbp=flow.sbp.broadcast)
