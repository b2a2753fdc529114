import json
import struct
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from support.models import RANKS, S0

import refflow.eager as flow
from refflow.core.errors import FormatError
from refflow.eager import nn
from refflow.eager.utils import data
from refflow.io.images import encode_png
from refflow.io.ofrecord import write_records

WRITTEN_BY_ONEFLOW = Path(__file__).parents[2] / "io" / "files"
Pair = namedtuple("Pair", "x name")


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(x) for key, x in batch.items()}
    if hasattr(batch, "dtype"):
        return batch.tolist(), str(batch.dtype).partition(".")[2]
    return batch if isinstance(batch, str) else [plain(x) for x in batch]


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 3, "drop_last": True}])
def test_batches_are_those_of_pytorch(options):
    samples = [{"a": Pair(np.full(2, i, np.float32), f"n{i}"), "b": (i, i / 2)} for i in range(5)]
    ours, theirs = (x.utils.data.DataLoader(samples, **options) for x in (flow, torch))
    assert plain(ours) == plain(theirs) and len(ours) == len(theirs)


def test_numpy_doubles_are_collated_as_oneflow_does():
    batch = data.default_collate([(np.float64(1), 1.0, np.ones(1), np.int32(1))])
    assert [x.dtype for x in batch] == [flow.float32, flow.float64, flow.float64, flow.int32]


def test_shuffling_visits_each_sample_once_and_follows_the_seed():
    def epochs():
        flow.manual_seed(1)
        loader = data.DataLoader(
            data.TensorDataset(flow.arange(20)), 8, shuffle=True, num_workers=2
        )
        return [flow.cat([x for (x,) in loader]).tolist() for _ in range(2)]

    first, second = epochs()
    assert sorted(first) == sorted(second) == list(range(20)) and first != second
    assert epochs() == [first, second]


def test_each_worker_reads_its_own_copy_of_a_stream():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(self.start, 7, data.get_worker_info().num_workers))

    def narrow(id):
        data.get_worker_info().dataset.start = id

    loader = data.DataLoader(Stream(), 2, num_workers=2, worker_init_fn=narrow)
    assert [batch.tolist() for batch in loader] == [[0, 2], [1, 3], [4, 6], [5]]


def test_splits_and_shares_cover_the_data():
    train, test = data.random_split(data.ConcatDataset([range(4), range(4, 10)]), [7, 3])
    assert sorted([*train, *test]) == list(range(10)) and len(test) == 3
    for drop_last in (False, True):
        ours, theirs = (
            [
                list(x.utils.data.DistributedSampler(range(7), 3, r, False, 0, drop_last))
                for r in range(3)
            ]
            for x in (flow, torch)
        )
        assert ours == theirs
    shares = [list(data.DistributedSampler(range(9), 3, rank)) for rank in range(3)]
    assert sorted(np.ravel(shares)) == list(range(9))


def test_oneflows_records_are_read_onto_a_placement():
    rows = nn.OFRecordReader(WRITTEN_BY_ONEFLOW, 3, placement=RANKS, sbp=S0)()
    x = nn.OFRecordRawDecoder("x", (3,), flow.float32)(rows)
    assert x.sbp == (S0,) and x.tolist() == [[i, i + 0.5, -i] for i in range(3)]
    names = nn.OFRecordBytesDecoder("name")(rows)
    assert bytes(flow.tensor_buffer_to_tensor(names, flow.uint8, [4])[2].tolist()) == b"row2"


PICTURES = np.random.default_rng(0).integers(0, 256, (4, 4, 6, 3), np.uint8)


@pytest.mark.parametrize("is_graph", [False, True])
def test_an_image_pipeline_gives_a_new_batch_at_each_call(tmp_path, is_graph):
    rows = ({"png": encode_png(x), "label": [i]} for i, x in enumerate(PICTURES))
    write_records(tmp_path / "part-0", rows)
    reader, coin = nn.OFRecordReader(tmp_path, 2), nn.CoinFlip(2, probability=1)

    def batch():
        records = reader()
        decoded = nn.OFRecordImageDecoder("png", "RGB")(records)
        resized, scales, _ = nn.image.Resize((12, 4), interpolation_type="nearest_neighbor")(
            decoded
        )
        images = nn.CropMirrorNormalize("RGB", crop_h=2, crop_w=12, std=[2])(resized, coin())
        return images + 1, scales, nn.OFRecordRawDecoder("label", (), flow.int32)(records)

    next_batch = nn.Graph.trace(batch) if is_graph else batch
    for wanted in ([0, 1], [2, 3], [0, 1]):
        images, scales, labels = next_batch()
        expected = PICTURES[wanted, 1:3, ::-1].repeat(2, axis=2).transpose(0, 3, 1, 2) / 2 + 1
        np.testing.assert_array_equal(images.numpy(), expected)
        assert labels.tolist() == wanted and scales.tolist() == [[2, 1]] * 2


def test_the_gpu_decoder_feeds_a_graph_whose_flags_are_moved(tmp_path):
    write_records(tmp_path / "part-0", ({"png": encode_png(x)} for x in PICTURES))
    where = {"placement": flow.placement("cpu", [0, 1]), "sbp": S0}
    reader, coin = nn.OFRecordReader(tmp_path, 4, **where), nn.CoinFlip(4, random_seed=2, **where)
    whole = {"random_area": (1, 1), "random_aspect_ratio": (1.5, 1.5)}
    decoder = nn.OFRecordImageGpuDecoderRandomCropResize(3, 2, **whole)

    def batch():
        small, flags = decoder(nn.OFRecordBytesDecoder("png")(reader())), coin().to("cuda")
        return small, flags, nn.CropMirrorNormalize("RGB", "NHWC")(small, flags)

    small, flags, images = nn.Graph.trace(batch)()
    assert (small.dtype, images.placement.type, set(flags.tolist())) == (flow.uint8, "cuda", {0, 1})
    halved = np.floor(PICTURES.reshape(4, 2, 2, 3, 2, 3).mean((2, 4)) + 0.5)
    wanted = [x[:, ::-1] if flag else x for x, flag in zip(halved, flags.tolist(), strict=True)]
    np.testing.assert_array_equal(images.numpy(), wanted)


def test_the_gpt_reader_cuts_a_corpus_into_rows_that_share_a_token(tmp_path):
    np.arange(20, dtype=np.uint16).tofile(tmp_path / "c.bin")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 2, 3)
    (tmp_path / "c.idx").write_bytes(header + struct.pack("<2i5q", 7, 13, 0, 14, 0, 1, 2))
    reader = nn.GPTIndexedBinDataReader(str(tmp_path / "c"), 3, 4, 2, flow.int32, shuffle=False)
    graph = nn.Graph.trace(lambda: reader())
    assert [graph()[:, ::3].tolist() for _ in range(2)] == [[[0, 3], [3, 6]], [[6, 9], [9, 12]]]


def test_raw_rows_run_on_from_file_to_file(tmp_path):
    files = [tmp_path / name for name in "abc"]
    for path, part in zip(files, np.split(np.arange(14, dtype=np.int32), [6, 6]), strict=True):
        part.tofile(path)
    reader = nn.RawReader(files, (2,), flow.int32, 4, random_shuffle=False)
    assert [reader()[:, 0].tolist() for _ in range(3)] == [
        [0, 2, 4, 6],
        [8, 10, 12, 0],
        [0, 2, 4, 6],
    ]
    reader = nn.RawReader(files, (), flow.int32, 14, shuffle_block_size=2, random_seed=0)
    blocks, in_order = reader().view(7, 2).tolist(), np.arange(14).reshape(7, 2).tolist()
    assert blocks != in_order and sorted(blocks) == in_order
    with pytest.raises(FormatError, match="ends 8 bytes into a row"):
        nn.RawReader(files, (4,), flow.int32, 1)


@pytest.mark.parametrize(("is_strided", "wanted"), [(True, [0, 2, 1, 3]), (False, [0, 1, 3, 4])])
def test_coco_images_are_partitioned_as_asked(tmp_path, is_strided, wanted):
    (tmp_path / "x.png").write_bytes(encode_png(PICTURES[0]))
    images = [{"id": id, "file_name": "x.png", "height": 4, "width": 6} for id in range(6)]
    path = tmp_path / "coco.json"
    path.write_text(json.dumps({"images": images, "categories": [], "annotations": []}))
    where = {"placement": flow.placement("cpu", [0, 1]), "sbp": S0}
    reader = nn.COCOReader(path, tmp_path, 4, False, None, False, False, is_strided, **where)
    assert reader()[1].tolist() == wanted


def test_coco_annotations_and_images(tmp_path):
    for id in (1, 2):
        (tmp_path / f"{id}.png").write_bytes(encode_png(PICTURES[id]))
    outline = {"image_id": 2, "category_id": 7, "segmentation": [[0, 0, 3, 0, 3, 2]]}
    annotations = {
        "images": [{"id": id, "file_name": f"{id}.png", "height": 4, "width": 6} for id in (1, 2)],
        "categories": [{"id": 7}, {"id": 3}],
        "annotations": [outline | {"bbox": box} for box in ([0, 0, 1, 3], [2, 1, 9, 2])],
    }
    (tmp_path / "coco.json").write_text(json.dumps(annotations))
    encoded, ids, sizes, *objects = nn.COCOReader(tmp_path / "coco.json", tmp_path, 1)()
    boxes, labels, points, places = (x.numpy()[0].tolist() for x in objects)
    assert (ids.tolist(), sizes.tolist(), boxes, labels) == ([2], [[4, 6]], [[2, 1, 5, 2]], [2])
    assert (points[2], places[2]) == ([3, 2], [2, 0, 0])
    images = nn.image.flip()(nn.image.decode(color_space="RGB")(encoded), flow.tensor([1]))
    images = nn.image.normalize(std=[1], mean=[5])(images)
    aligned = nn.image.batch_align((4, 8, 3), flow.float32, 4)(images).numpy()[0]
    np.testing.assert_array_equal(aligned[:, :6], PICTURES[2, :, ::-1] - 5.0)
    assert not aligned[:, 6:].any()
