"""What docs/reference/limits.md says of files."""

import json
import os
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

import refflow.eager as flow
from refflow.core.errors import FormatError, OpError, RefflowError
from refflow.io import coco, images, ofrecord, resizing
from refflow.io.checkpoints import pickles, torch_files
from refflow.io.checkpoints.tensor_folders import StoredTensor


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Nr\xff\xff\xff\x7f.", "damaged"),  # a place far out in the memo
        (b"\x8e" + struct.pack("<Q", 2**40) + b".", "damaged"),  # bytes that are not there
        (b"\x8f()" + b"\x85" * 500_000 + b"\x90.", "100 levels"),  # a set of a deep tuple
        (b"\x8f()" + b"2\x86" * 60 + b"\x90.", "16,777,216 items"),  # a tuple, doubled 60 times
        (b"]" * 5000 + b"a" * 4999 + b".", "nested too deeply"),
    ],
    ids=["memo", "length", "deep-tuple", "shared-tuple", "deep-list"],
)
def test_a_pickle(data, cause):
    with pytest.raises(FormatError, match=cause):
        pickles.read_pickle(data, lambda name: None, "it")


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    nested = ()
    for _ in range(99):
        nested = (nested,)
    flow.save(nested, tmp_path)
    with pytest.raises(FormatError, match="100 levels"):
        flow.save((nested,), tmp_path)
    assert flow.load(tmp_path) == nested


@pytest.mark.parametrize("protocol", range(2, 6))
def test_sound_pickles_pass(protocol):
    cycle = [(1, 2, 3, 4), {5}, frozenset([(6,)]), {"a": 0.5, "b": ()}]
    cycle.append(cycle)
    found = pickles.read_pickle(pickle.dumps(cycle, protocol), lambda name: None, "it")
    assert found[:4] == cycle[:4] and found[4] is found


def test_pytorchs_archive_does_not_grow_without_limit(tmp_path, monkeypatch):
    torch.save(torch.ones(1).expand(2**40), tmp_path / "wide.pt")
    with pytest.raises(FormatError, match="would grow from 4 to"):
        flow.load(tmp_path / "wide.pt")
    with zipfile.ZipFile(tmp_path / "packed.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", pickle.dumps("a" * 10_000))
    assert len(flow.load(tmp_path / "packed.pt")) == 10_000
    monkeypatch.setattr(torch_files, "MAX_GROWTH", 1000)
    with pytest.raises(FormatError, match="would grow"):
        flow.load(tmp_path / "packed.pt")


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [([1] * 65, "64 axes"), ([0, 2**62, 2**62], "64 axes or"), ([0] * 10_000, "65,536 bytes")],
)
def test_a_meta_file(tmp_path, sizes, cause):
    shape = " ".join(f"dim: {size}" for size in sizes)
    (tmp_path / "meta").write_text(f"shape {{ {shape} }} data_type: kFloat")
    with pytest.raises(FormatError, match=cause):
        StoredTensor(tmp_path)


def test_records(tmp_path):
    (part := tmp_path / "part-0").write_bytes(struct.pack("<Q", 2**30 + 1))
    os.truncate(part, 2**31)  # a hole, which takes no room
    with pytest.raises(FormatError, match="the limit is 1,073,741,824"):
        next(ofrecord.read_records(part))
    with pytest.raises(RefflowError, match="shuffle_buffer_size lies from 1 to 4,194,304"):
        ofrecord.RecordReader([part], 1, buffer_size=10**9)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_an_image(side):
    with pytest.raises(FormatError, match="more than 134,217,728 pixels"):
        images.decode(f"P6 {side} {side} 255 ".encode(), "RGB")
    with pytest.raises(OpError, match="cannot become"):
        resizing.Resizing(224, keep_aspect_ratio=True)([np.zeros((1, side, 3), np.uint8)])


@pytest.mark.parametrize("method", ["nn", "area", "bicubic"])
@pytest.mark.parametrize("shape", [(2, 20_000, 3), (20_000, 2, 3)])
def test_resizing_takes_memory_in_proportion_to_its_images(method, shape):
    image = np.full(shape, 7, np.uint8)
    resizing.resize(image[:2, :2], (1, 1))  # its imports are not counted
    tracemalloc.start()
    resized = resizing.resize(image, shape[:2], method)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (resized == 7).all() and peak < 100 * image.size


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"iscrowd": "0"}, "iscrowd is '0'"),
        ({"image_id": "1"}, "image_id is '1'"),
        ({"bbox": [1, 2, 3]}, r"bbox is \[1, 2, 3\]"),
        ({"category_id": 8}, "no category has the id 8"),
    ],
)
def test_a_slip_in_coco_annotations_is_named_when_they_are_opened(tmp_path, change, cause):
    found = {"image_id": 1, "category_id": 7, "bbox": [1, 0, 3, 2]}
    image = {"id": 1, "file_name": "a.png", "height": 4.0, "width": 6}
    listed = {"images": [image], "categories": [{"id": 7}], "annotations": [found, found | change]}
    text = json.dumps(listed, indent=1)
    (tmp_path / "a b.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    with pytest.raises(FormatError, match=rf"a b\.json: annotations\[1\]: {cause}"):
        coco.read_annotations(tmp_path / "a b.json", only_annotated=True)
