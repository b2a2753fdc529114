"""The files under `files/` were written by OneFlow 0.9.0."""

import io
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.commands import refflow, script

import refflow.eager as flow
from refflow.core import dtypes
from refflow.core.errors import FormatError, RefflowError
from refflow.io import images, ofrecord, resizing
from refflow.io.checkpoints.tensor_folders import (
    DONE_MARKER,
    StoredTensor,
    new_checkpoint,
    write_tensor,
)

FILES = Path(__file__).with_name("files")


def test_oneflows_records_are_read_epoch_after_epoch():
    reader = ofrecord.RecordReader(ofrecord.part_paths(FILES, 1), 3)
    batch = reader.next_batch() + reader.next_batch()
    rows = ofrecord.decode_raw(batch, "x", (3,), dtypes.float32)
    assert rows.tolist() == [[i, i + 0.5, -i] for i in (0, 1, 2, 3, 0, 1)]
    assert ofrecord.decode_bytes(batch[3], "name").tobytes() == b"row3"
    padded = ofrecord.decode_raw(batch[:2], "label", (2,), dtypes.int64, truncate=True)
    assert padded.tolist() == [[0, 0], [1, 0]]
    with pytest.raises(FormatError, match=r"record 0 of .*part-0: 'x' has 3 values"):
        ofrecord.decode_raw(batch, "x", (4,), dtypes.float32)


def test_a_written_record_has_oneflows_bytes(tmp_path):
    row = {"x": np.float32([0, 0.5, 0]), "label": np.int32(0), "name": b"row0"}
    ofrecord.write_records(tmp_path / "part", [row])
    written = (tmp_path / "part").read_bytes()
    theirs = (FILES / "part-0").read_bytes()[: len(written)]
    parse = ofrecord.messages().OFRecord.FromString  # the features of a map have no order
    assert (written[:8], parse(written[8:])) == (theirs[:8], parse(theirs[8:]))


def test_a_part_is_replaced_only_by_a_whole_one(tmp_path):
    ofrecord.write_records(tmp_path / "part", [{"x": b"old"}])
    with pytest.raises(RefflowError, match="a feature is bytes"):
        ofrecord.write_records(tmp_path / "part", [{"x": b"new"}, {"x": "text"}])
    (path,) = tmp_path.iterdir()
    assert [row.feature("x") for row in ofrecord.read_records(path)] == [b"old"]


@pytest.mark.parametrize("kept", [3, 30, 70])
def test_a_truncated_record_is_refused_every_time(tmp_path, kept):
    (tmp_path / "part-0").write_bytes((FILES / "part-0").read_bytes()[:kept])
    reader = ofrecord.RecordReader(ofrecord.part_paths(tmp_path, 1), 4)
    for _ in range(2):
        with pytest.raises(FormatError, match="part-0 is cut short"):
            reader.next_batch()


def test_a_tensor_folder_has_oneflows_bytes(tmp_path):
    weight = StoredTensor(FILES / "weight").numpy()
    assert weight.tolist() == (np.arange(6).reshape(2, 3) / 4).tolist()
    write_tensor(tmp_path / "copy", weight)
    for name in ("meta", "out"):
        assert (tmp_path / "copy" / name).read_bytes() == (FILES / "weight" / name).read_bytes()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 1)])
def test_every_type_survives(tmp_path, dtype, shape):
    write_tensor(tmp_path / "a b", np.ones(shape, dtype.numpy))
    stored = StoredTensor(tmp_path / "a b")
    assert stored.type == (shape, dtype)
    assert (stored.numpy() == 1).all()


@pytest.mark.parametrize(("name", "kept"), [("out", 23), ("meta", 15), ("meta", 28)])
def test_a_truncated_tensor_is_refused(tmp_path, name, kept):
    file = shutil.copytree(FILES / "weight", tmp_path / "weight") / name
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(FormatError, match=str(file)):
        StoredTensor(file.parent)


def test_a_checkpoint_is_replaced_only_by_a_whole_one(tmp_path):
    def save(number, fails=False):
        with new_checkpoint(tmp_path / "model") as folder:
            write_tensor(folder / "w", np.array(number))
            if fails:
                raise KeyboardInterrupt
            (folder / DONE_MARKER).touch()

    save(1)
    save(2)
    with pytest.raises(KeyboardInterrupt):
        save(3, fails=True)
    for name in ("notes.txt", "w/notes.txt"):
        (tmp_path / "model" / name).touch()
        with pytest.raises(RefflowError, match=f"would remove {name}"):
            save(4)
        (tmp_path / "model" / name).unlink()
    assert StoredTensor(tmp_path / "model/w").numpy() == 2
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_save_that_is_killed_between_its_renames_is_found(tmp_path):
    program = """
        import os, pathlib, numpy as np, refflow.lazy as flow
        flow.save({"w": np.ones(1)}, "my [model]")
        pathlib.Path.replace = lambda *_: os._exit(9)
        flow.save({"w": np.zeros(1)}, "my [model]")
    """
    assert refflow("run", script(tmp_path, program), cwd=tmp_path).returncode == 9
    with pytest.raises(FileNotFoundError, match="left it at") as raised:
        flow.load(tmp_path / "my [model]")
    assert flow.load(str(raised.value).partition("left it at ")[2])["w"].item() == 1


@pytest.mark.parametrize(
    ("method", "mode", "size"),
    [
        ("bilinear", "bilinear", (4, 11)),
        ("bicubic", "bicubic", (13, 5)),
        ("nearest_neighbor", "nearest", (5, 9)),
        ("auto", "area", (4, 2)),
    ],
)
def test_resizing_follows_pytorch(method, mode, size):
    import torch

    image = np.random.default_rng(0).random((6, 8, 3), np.float32)
    batch = torch.tensor(image).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(batch, size[::-1], mode=mode)[0].permute(1, 2, 0)
    np.testing.assert_allclose(resizing.resize(image, size, method), expected, atol=1e-5)


@pytest.mark.parametrize("format", ["PNG", "PPM"])
def test_grey_of_16_bits_keeps_its_high_bits(format):
    Image.fromarray(np.uint16([[0x0100, 0x80FF, 0xFFFF]])).save(file := io.BytesIO(), format)
    assert images.decode(file.getvalue(), "GRAY").ravel().tolist() == [1, 128, 255]


def test_images_are_decoded_and_cropped():
    image = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    data = images.encode_png(image)
    assert (images.decode(data, "BGR") == image[..., ::-1]).all()
    with pytest.raises(FormatError, match="record 7 does not hold a whole image"):
        images.decode(data[:200], "RGB", "record 7")
    source = random.Random(0)
    for _ in range(20):
        height, width, _ = images.random_crop(image, source, (0.3, 0.5), (1, 2)).shape
        assert 0.25 < height * width / 600 < 0.55
        assert 1 <= width / height <= 2
