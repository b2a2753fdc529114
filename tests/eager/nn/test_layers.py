"""Each layer against PyTorch's: on one device, on three ranks, and inside a graph."""

import copy

import numpy as np
import pytest
import torch
from support.models import RANKS, B, assert_close, assert_same_state, give_weights, normal, spread

import refflow.eager as flow
from refflow.eager.tensors.trees import tensors_in

ROWS, LINE, IMAGE, VOLUME = normal(5, 6), normal(5, 4, 7), normal(4, 4, 6, 7), normal(2, 2, 4, 5, 4)
OTHER, CHANCES = normal(5, 6, seed=1), 1 / (1 + np.exp(normal(5, 6, seed=2)))
LABELS, IDS = np.array([0, 5, 1, 1, 3]), np.array([[1, 2, 1], [0, 3, 1], [2, 2, 2], [4, 0, 1]])
WEIGHTS = [0.5, 1, 2, 1, 3, 0.25]

ACTIVATIONS = """ReLU() ReLU6() ELU(0.7) CELU(0.7) SELU() GELU() GELU('tanh') SiLU() Mish() Tanh()
    Sigmoid() LogSigmoid() Softsign() Softplus(2,1) LeakyReLU(0.2) PReLU(6) PReLU() Hardtanh(-.5,1)
    Hardsigmoid() Hardswish() Hardshrink(.3) Softshrink(.3) Threshold(.1,2) GLU() Softmax(0)
    LogSoftmax(1) Identity() Dropout(0.0)"""
LAYERS = dict.fromkeys(ACTIVATIONS.split(), (ROWS,)) | {
    "Linear(7, 3)": (LINE,),
    "Linear(6, 2, bias=False)": (ROWS,),
    "Embedding(5, 3, padding_idx=-3)": (IDS,),
    "Embedding(5, 3, max_norm=1.0, scale_grad_by_freq=True)": (IDS,),
    "Conv1d(4, 6, 4, padding='same', dilation=3, groups=2)": (LINE,),
    "Conv2d(4, 3, (2, 3), stride=(2, 1), padding=1)": (IMAGE,),
    "Conv3d(2, 3, 2, bias=False)": (VOLUME,),
    "ConvTranspose1d(4, 2, 3, stride=2, output_padding=1)": (LINE,),
    "ConvTranspose2d(4, 6, 3, stride=2, padding=1, groups=2)": (IMAGE,),
    "ConvTranspose3d(2, 1, 2, dilation=2)": (VOLUME,),
    "MaxPool1d(3, 2, 1, return_indices=True)": (LINE,),
    "MaxPool2d((2, 3), ceil_mode=True)": (IMAGE,),
    "AvgPool2d(3, 2, 1, count_include_pad=False)": (IMAGE,),
    "AvgPool3d(2, divisor_override=3)": (VOLUME,),
    "AdaptiveAvgPool2d((4, None))": (IMAGE,),
    "AdaptiveMaxPool1d(3, return_indices=True)": (LINE,),
    "MaxUnpool1d(2)": (normal(3, 1, 2), np.array([[[1, 2]], [[0, 3]], [[0, 2]]])),
    "Unfold(2, stride=2, padding=1)": (IMAGE,),
    "Fold((2, 8), 2)": (LINE,),
    "PixelShuffle(2)": (IMAGE,),
    "Flatten(1, 2)": (IMAGE,),
    "ConstantPad2d((1, 2, 0, 3), 2.5)": (IMAGE,),
    "ZeroPad2d(1)": (IMAGE,),
    "ReflectionPad1d((2, 1))": (LINE,),
    "ReplicationPad2d((2, 1, 0, 1))": (IMAGE,),
    "Upsample(scale_factor=1.5, mode='bilinear')": (IMAGE,),
    "Upsample(size=(9, 4), mode='bicubic', align_corners=True)": (IMAGE,),
    "Upsample(size=3, mode='area')": (LINE,),
    "UpsamplingNearest2d(scale_factor=2)": (IMAGE,),
    "BatchNorm1d(4).eval()": (LINE,),
    "BatchNorm2d(4, momentum=0.3)": (IMAGE,),
    "BatchNorm3d(2, affine=False, track_running_stats=False)": (VOLUME,),
    "InstanceNorm1d(4, affine=True, track_running_stats=True)": (LINE,),
    "InstanceNorm2d(4, track_running_stats=True).eval()": (IMAGE,),
    "GroupNorm(2, 4)": (IMAGE,),
    "LayerNorm([6, 7])": (IMAGE,),
    "RMSNorm(7, eps=1e-3)": (LINE,),
    "L1Loss(reduction='sum')": (ROWS, OTHER),
    "MSELoss(reduction='none')": (ROWS, OTHER),
    "SmoothL1Loss(beta=0.5)": (ROWS, OTHER),
    "KLDivLoss(reduction='batchmean')": (ROWS, CHANCES),
    "BCELoss(tensor(WEIGHTS))": (CHANCES, CHANCES[::-1].copy()),
    "BCEWithLogitsLoss(reduction='sum')": (ROWS, CHANCES),
    "NLLLoss(tensor(WEIGHTS), ignore_index=1)": (ROWS, LABELS),
    "CrossEntropyLoss(tensor(WEIGHTS), label_smoothing=0.1)": (ROWS, LABELS),
    "CrossEntropyLoss()": (ROWS, CHANCES),
    "MarginRankingLoss(0.5)": (ROWS, OTHER, np.sign(CHANCES - 0.5).astype(np.int64)),
    "TripletMarginLoss(swap=True)": (ROWS, OTHER, CHANCES),
    "CosineSimilarity()": (ROWS, OTHER),
    "PairwiseDistance(3.0)": (ROWS, OTHER),
    "RNNCell(6, 3, nonlinearity='relu')": (ROWS,),
    "GRUCell(6, 6, bias=False)": (ROWS, OTHER),
    "LSTMCell(7, 3)": (LINE[0, 0],),
    "RNN(6, 3, 2)": (ROWS,),
    "GRU(7, 3, batch_first=True, bidirectional=True)": (LINE,),
    "LSTM(7, 4, 2, bidirectional=True, proj_size=2)": (LINE,),
}


def made(library, call):
    flow.manual_seed(0)
    return eval(call, vars(library.nn) | {"tensor": library.tensor, "WEIGHTS": WEIGHTS})


def flattened(result):
    return (
        [x for part in result for x in flattened(part)] if isinstance(result, tuple) else [result]
    )


def step(layer, arrays, tensor):
    """The results, and the gradients of the inputs and of the parameters."""
    inputs = [tensor(x).requires_grad_(x.dtype == np.float32) for x in arrays]
    results = flattened(layer(*inputs))
    floats = [y for y in results if y.requires_grad]
    sum((y * tensor(normal(*y.shape, seed=3), whole=True)).sum() for y in floats).backward()
    return results + [x.grad for x in (*inputs, *layer.parameters()) if x.requires_grad]


def assert_all_close(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        assert_close(own, other, 2e-4)


def local(library):
    return lambda array, whole=False: library.tensor(array)


@pytest.mark.parametrize("call", LAYERS)
def test_a_layer_follows_pytorch(call):
    ours = made(flow, call)
    theirs = give_weights(ours, made(torch, call))
    assert_all_close(
        step(ours, LAYERS[call], local(flow)), step(theirs, LAYERS[call], local(torch))
    )
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("call", LAYERS)
def test_a_layer_gives_the_same_on_a_split_batch(call):
    single = made(flow, call)
    shared = flow.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(single))
    shared.to_global(RANKS, B)
    found = step(shared, LAYERS[call], lambda x, whole=False: spread(x, B) if whole else spread(x))
    assert all(x.is_global for x in found)
    assert_all_close(found, step(single, LAYERS[call], local(flow)))
    assert_same_state(shared, single)


@pytest.mark.parametrize("call", LAYERS)
def test_a_layer_gives_the_same_in_a_graph(call):
    graph, eager = flow.nn.Graph(), made(flow, call)
    graph.layer = graph.build = copy.deepcopy(eager)
    for scale in (1, 0.5):
        inputs = [flow.tensor(x * scale if x.dtype == np.float32 else x) for x in LAYERS[call]]
        assert_all_close(tensors_in(graph(*inputs)), tensors_in(eager(*inputs)))
    assert_same_state(graph.layer, eager)


def test_packed_sequences_follow_pytorch():
    call, found = "LSTM(7, 3, 2, bidirectional=True)", []
    ours = made(flow, call)
    for library, layer in ((flow, ours), (torch, give_weights(ours, made(torch, call)))):
        x, rnn = library.tensor(LINE, requires_grad=True), library.nn.utils.rnn
        first = library.tensor(normal(4, 4, 3)), library.tensor(normal(4, 4, 3, seed=1))
        y, state = layer(rnn.pack_padded_sequence(x, [2, 5, 1, 4], enforce_sorted=False), first)
        padded, lengths = rnn.pad_packed_sequence(
            y, batch_first=True, padding_value=9, total_length=6
        )
        (padded.square().sum() + state[1].sum()).backward()
        repacked = rnn.pack_sequence(rnn.unpad_sequence(x.detach(), library.tensor([5, 3, 3, 1])))
        found.append([padded, lengths, *state, x.grad, repacked.data, repacked.batch_sizes])
    assert_all_close(*found)


def test_ctc_loss_and_the_sampling_functions_follow_pytorch():
    def results(library):
        F, tensor = library.nn.functional, library.tensor
        grid = F.affine_grid(tensor(normal(4, 2, 3)), [4, 4, 3, 5], align_corners=False)
        targets, lengths = tensor([[1, 2], [3, 3], [6, 0], [2, 1]]), tensor([2, 2, 1, 2])
        return [
            F.grid_sample(tensor(IMAGE), grid, padding_mode="border", align_corners=False),
            library.nn.CTCLoss()(
                tensor(LINE).log_softmax(2), targets, tensor([5, 4, 3, 5]), lengths
            ),
            F.normalize(tensor(LINE), p=1.0, dim=2),
            F.interpolate(tensor(LINE), scale_factor=1.7, recompute_scale_factor=True),
            F.one_hot(tensor(LABELS)),
        ]

    assert_all_close(results(flow), results(torch))


def test_weight_norm_follows_pytorch_and_can_be_removed():
    ours = flow.nn.utils.weight_norm(made(flow, "Conv1d(4, 3, 2)"), dim=1)
    with pytest.warns(FutureWarning):
        theirs = torch.nn.utils.weight_norm(made(torch, "Conv1d(4, 3, 2)"), dim=1)
    give_weights(ours, theirs)
    assert_all_close(step(ours, [LINE], local(flow)), step(theirs, [LINE], local(torch)))
    assert list(flow.nn.utils.remove_weight_norm(ours).state_dict()) == ["bias", "weight"]
    assert_close(ours(flow.tensor(LINE)), theirs(torch.tensor(LINE)))


def test_dropout_drops_elements_or_whole_channels_only_in_training():
    flow.manual_seed(0)
    x = flow.ones(40, 50, 2, 2)
    elements, channels = flow.nn.Dropout(0.25)(x).numpy(), flow.nn.Dropout2d(0.25)(x).numpy()
    for y in (elements, channels):
        assert np.unique(y) == pytest.approx([0, 4 / 3])
        assert y.mean() == pytest.approx(1, abs=0.05)
    assert (channels == channels[..., :1, :1]).all() and (elements != elements[..., :1, :1]).any()
    assert (flow.nn.Dropout(0.25).eval()(x).numpy() == 1).all()


def test_quantised_convolution_stays_near_the_exact_one_and_trains():
    flow.manual_seed(0)
    quantised, x = flow.nn.QatConv2d(4, 3, 2), flow.tensor(IMAGE)
    exact = flow.nn.functional.conv2d(x, quantised.weight, quantised.bias)
    y = quantised(x)
    assert 0 < (y - exact).abs().max().item() < 0.05
    y.sum().backward()
    assert quantised.weight.grad.abs().min().item() > 0
    assert quantised.input_min_max_observer.moving_max.item() == np.abs(IMAGE).max()


def test_the_nhwc_switch_moves_the_channels_of_image_layers(monkeypatch):
    def network():
        nn = flow.nn
        return nn.Sequential(nn.Conv2d(4, 3, 2), nn.BatchNorm2d(3), nn.MaxPool2d(2))

    first = network()
    expected, state = first(flow.tensor(IMAGE)), first.state_dict()
    monkeypatch.setenv("ONEFLOW_ENABLE_NHWC", "1")
    last = network()
    last.load_state_dict(state | {"0.weight": state["0.weight"].permute(0, 2, 3, 1)})
    assert_close(last(flow.tensor(IMAGE).permute(0, 2, 3, 1)), expected.permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("call", "spread_wanted"),
    [
        ("xavier_uniform_(x, 2)", 2 * (2 / (240 + 360)) ** 0.5),
        ("xavier_normal_(x)", (2 / (240 + 360)) ** 0.5),
        ("kaiming_uniform_(x, mode='fan_out', nonlinearity='relu')", (2 / 360) ** 0.5),
        ("kaiming_normal_(x, a=1)", (1 / 240) ** 0.5),
        ("trunc_normal_(x, a=-1, b=1)", 0.5396),
        ("orthogonal_(x, gain=3)", 3 / 240**0.5),
    ],
)
def test_an_initialiser_has_its_spread_however_the_tensor_is_split(call, spread_wanted):
    filled = []
    for x in (flow.zeros(60, 40, 2, 3), spread(np.zeros((60, 40, 2, 3), np.float32))):
        flow.manual_seed(0)
        filled.append(eval(call, vars(flow.nn.init) | {"x": flow.nn.Parameter(x)}).numpy())
    np.testing.assert_array_equal(*filled)
    assert filled[0].std() == pytest.approx(spread_wanted, rel=0.03)


def test_orthogonal_rows_are_orthonormal():
    rows = flow.nn.init.orthogonal_(flow.empty(3, 5)).numpy()
    np.testing.assert_allclose(rows @ rows.T, np.eye(3), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("Conv2d(3, 4, 1, groups=2)", "groups do not divide"),
        ("Conv2d(4, 4, 3, 2, 'same')", "strided"),
        ("Conv2d(4, 4, (1, 2, 3))", "one size or 2"),
        ("Conv1d(4, 4, 1)(x)", "takes 3 dimensions"),
        ("BatchNorm1d(4)(x)", "expected 3D"),
        ("LayerNorm(5)(x)", "normalized_shape"),
        ("MSELoss('average')", "reduction"),
        ("Dropout(1.5)", "between 0 and 1"),
        ("Embedding(3, 2, padding_idx=3)", "padding_idx"),
        ("Embedding(3, 2, sparse=True)", "sparse"),
        ("functional.pad(x, (1, 1), 'reflect', 3)", "takes no value"),
        ("CrossEntropyLoss(ignore_index=1)(x, x)", "ignore_index"),
        ("CrossEntropyLoss()(x, x.long())", "one label per example"),
        ("Upsample(2, 2)(x)", "either size or scale_factor"),
        ("GRU(7, 2)(x[0], x[0])", "hidden state of sizes"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises((ValueError, RuntimeError, AssertionError), match=cause):
        eval(call, vars(flow.nn) | {"x": flow.tensor(IMAGE)})


def test_the_fused_linear_layers_are_their_parts():
    x, w, b = flow.tensor([[1.0, -2.0]]), flow.eye(2), flow.tensor([0.0, -1.0])
    assert flow._C.fused_matmul_bias(x, w, b, x).tolist() == [[2, -5]]
    assert flow._C.fused_mlp(x, [w, w], [b, b], True).tolist() == [[1, -1]]
    fused = flow.nn.FusedMLP(2, [2], 2, out_dropout_rate=1.0)
    fused.load_state_dict({"weight_0": w, "weight_1": w, "bias_0": b, "bias_1": b})
    assert (fused(x).tolist(), fused.eval()(x).tolist()) == ([[0, 0]], [[1, 0]])


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "ELU", "SELU", "SiLU", "Mish", "Hardswish"])
def test_inplace_writes_the_input_and_keeps_the_gradient(name):
    def results(library):
        x = library.tensor(4 * ROWS, requires_grad=True)
        y = x * 1
        assert getattr(library.nn, name)(inplace=True)(y) is y
        y.sum().backward()
        return [y.detach().numpy(), x.grad.numpy()]

    np.testing.assert_allclose(results(flow), results(torch), atol=1e-5)


def test_labels_may_stand_in_a_column():
    x, labels = flow.tensor(CHANCES), flow.tensor(LABELS)
    each, margin = flow.nn.CrossEntropyLoss(reduction="none"), flow.nn.CombinedMarginLoss(1, 0.5)
    assert each(x, labels[:, None]).tolist() == each(x, labels)[:, None].tolist()
    assert margin(x, labels[:, None]).tolist() == margin(x, labels).tolist()


@pytest.mark.parametrize("call", ["Conv2d(1, 1, 1", "Embedding(2, 2", "GroupNorm(1, 2", "PReLU(1"])
def test_parameters_are_made_with_the_device_and_the_dtype(call):
    layer = eval(f"flow.nn.{call}, device='cuda', dtype=flow.float64)")
    assert {(x.device.type, x.dtype) for x in layer.parameters()} == {("cuda", flow.float64)}


@pytest.mark.parametrize("call", ["BatchNorm1d(1)", "LayerNorm(2)", "GroupNorm(1, 1)"])
def test_float32_parameters_are_not_narrowed_beside_half_precision(call):
    layer, x = eval(f"flow.nn.{call}"), flow.tensor([[[-1000.0, 1000.0]]] * 2).half()
    y = layer(x)
    y.backward(flow.full_like(y, 6e4))
    assert y.dtype == flow.float16 and y.tolist() == [[[-1, 1]]] * 2
    assert layer.bias.grad.sum().item() == 4 * 6e4
    if call.startswith("Batch"):
        variance = 0.9 + 0.1 * 4e6 / 3  # more than float16 holds
        assert layer.eval()(x)[0, 0, 1].item() == pytest.approx(1000 / variance**0.5, 1e-3)
