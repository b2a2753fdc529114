"""Whatever a parser is given, it has a result or an error of refflow's own."""

import argparse
import io
import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.damage import damaged, edited
from support.programs import COLUMNS, ROWS, spread

import refflow.eager as flow
import refflow.lazy as lazy
from refflow.core import dtypes
from refflow.core.errors import DistributionError, FormatError, OpError
from refflow.explain import compare, conversions, tracing
from refflow.io import coco, images, ofrecord

FILES = Path(__file__).with_name("files")
PIXELS = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
OBJECT = {"image_id": 1, "category_id": 7, "bbox": [1, 0, 3, 2], "iscrowd": 0}
ANNOTATIONS = {
    "images": [{"id": 1, "file_name": "a b.png", "height": 4, "width": 6}],
    "categories": [{"id": 7}],
    "annotations": [OBJECT | {"segmentation": [[0, 0, 3, 2]]}, OBJECT | {"keypoints": [1, 1, 2]}],
}

WORDS = "S B P s split partial_sum flow.sbp. dim= ( ) [ ] , x - : @ ' 0 1 2 3 99999 \u0663 \xb2"
typed = st.lists(st.sampled_from([*WORDS.split(), " ", "9" * 5000]), max_size=6).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my files")
    shutil.copytree(FILES, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (folder / "a b.png").write_bytes(images.encode_png(PIXELS))
    return folder


@given(st.data(), typed | st.text())
def test_a_typed_boxing(data, text):
    words = ["4x6", "float32", "S0,B", "P,S1", "2x2", "0-3", "2x2", "4-7"]
    words[data.draw(st.integers(0, 7))] = text
    places = conversions.Place(*words[4:6]), conversions.Place(*words[6:])
    with suppress(OpError):
        assert list(conversions.boxing_lines(conversions.parse_transfer(*words[:4], *places)))


@given(typed | st.text() | st.integers() | st.lists(typed), st.none() | st.lists(st.integers()))
def test_a_lazy_placement(devices, hierarchy):
    with suppress(DistributionError):
        assert lazy.scope.placement("gpu", devices, hierarchy).resolve().ranks


@given(st.recursive(st.integers(-1, 5) | st.floats() | st.text(), st.lists, max_leaves=6))
def test_an_eager_placement(ranks):
    with suppress(DistributionError):
        assert flow.placement("cpu", ranks).ranks.shape == np.shape(ranks)


@given(damaged((FILES / "part-0").read_bytes()))
def test_records(folder, data):
    (folder / "part-0").write_bytes(data)
    with suppress(FormatError):
        batch = ofrecord.RecordReader(ofrecord.part_paths(folder, 1), 5).next_batch()
        assert ofrecord.decode_raw(batch, "x", (3,), dtypes.float32).shape == (5, 3)
        assert ofrecord.decode_bytes(batch[0], "name").ndim == 1


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP", "PPM"])
@given(st.data())
@settings(max_examples=30)
def test_images(format, data):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), format)
    with suppress(FormatError):
        assert images.decode(data.draw(damaged(file.getvalue())), "BGR").shape[2] == 3


@given(damaged((FILES / "weight/meta").read_bytes()))
def test_a_tensors_folder(folder, data):
    (folder / "weight/meta").write_bytes(data)
    with suppress(FormatError):
        assert lazy.checkpoint.get(folder / "weight").numpy().nbytes == 24


@pytest.fixture(scope="module")
def saved(folder):
    plain = argparse.Namespace(a=np.ones(2), b=flow.Size([2]), c={flow.int8}, d=(ROWS, "cpu"))
    flow.save([flow.nn.Linear(2, 1), plain], folder / "model")
    torch.save({"a": torch.ones(3, 2).T[1:], "b": np.float32(1)}, folder / "model.pt")
    return {name: (folder / name).read_bytes() for name in ("model/pickled_data", "model.pt")}


@pytest.mark.parametrize("name", ["model/pickled_data", "model.pt"])
@given(data=st.data())
def test_a_checkpoint(folder, saved, name, data):
    (folder / name).write_bytes(data.draw(damaged(saved[name])))
    with suppress(FormatError):
        flow.load(folder / name.partition("/")[0])


@given(data=st.data())
def test_the_pickle_inside_a_sound_archive(folder, saved, data):
    with (
        zipfile.ZipFile(io.BytesIO(saved["model.pt"])) as old,
        zipfile.ZipFile(folder / "other.pt", "w") as new,
    ):
        for name in old.namelist():
            member = old.read(name)
            new.writestr(name, data.draw(damaged(member)) if name.endswith(".pkl") else member)
    with suppress(FormatError):
        flow.load(folder / "other.pt")


@given(
    edited(ANNOTATIONS).map(lambda document: json.dumps(document).encode())
    | damaged(json.dumps(ANNOTATIONS).encode()),
    st.booleans(),
)
def test_coco_annotations(folder, data, only_annotated):
    (folder / "list.json").write_bytes(data)
    with suppress(FormatError):
        listed = coco.read_annotations(folder / "list.json", only_annotated)
        reader = coco.Reader(listed, folder, 2, by_aspect=True, shuffle=True, seed=0)
        _, _, _, boxes, labels, *_ = reader.next_fields()
        assert np.isfinite(boxes[0]).all() and len(boxes[0]) == len(labels[0])


@pytest.fixture(scope="module")
def trace(folder):
    """Its rival has other ranks and another last op, so that many calls are computed again."""
    for name, ranks, axis in (("sound", 0, 0), ("edited", 2, 1)):
        a, b = spread((2, 2), COLUMNS, ranks), spread((2, 2), ROWS, ranks)
        with tracing(folder / name):
            (a @ b * 2).tanh().sum(axis)
    (path,) = (folder / "edited").glob("*.json")
    return path, json.loads(path.read_text())


@given(data=st.data(), order=st.permutations(["sound", "edited"]))
@settings(max_examples=150)
def test_a_trace(folder, trace, data, order):
    path, manifest = trace
    path.write_text(json.dumps(data.draw(edited(manifest))))
    with suppress(FormatError):
        assert "the runs" in str(compare(*(folder / name for name in order)))
