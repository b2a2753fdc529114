"""Checkpoints, OFRecords and event files, as jobs use them."""

import json

import numpy as np
import pytest
from support.jobs import constant_rate, job_of, ones, run, variable

import refflow.eager
import refflow.lazy as flow
from refflow.core.errors import FormatError, RefflowError
from refflow.io import images, ofrecord

PIXELS = np.random.default_rng(0).integers(256, size=(2, 4, 6, 3), dtype=np.uint8)


def training_job(devices):
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)

    def body():
        with flow.scope.namespace("net"):
            loss = ones("a", 5, distribute=flow.distribute.split(0)) * ones("b", 5)
        flow.optimizer.Adam(flow.optimizer.CosineScheduler(0.1, 4)).minimize(loss)
        return loss

    return job_of(body, type="train")


def test_training_resumes_on_other_devices(tmp_path):
    job = training_job(2)
    job()
    flow.train.SimpleCheckPointManager(tmp_path / "my runs").save()
    expected = [job().tolist() for _ in range(2)]
    job = training_job(3)
    flow.train.SimpleCheckPointManager(tmp_path / "my runs").initialize_or_restore()
    assert [job().tolist() for _ in range(2)] == expected
    (folder,) = (tmp_path / "my runs").iterdir()
    state = {f"net-{name}{suffix}" for name in "ab" for suffix in ("", "-m", "-v")}
    assert {x.name for x in folder.iterdir()} == {
        *state,
        "System-Train-TrainStep-job",
        "snapshot_done",
    }


@pytest.mark.parametrize("has_meta", [True, False])
def test_a_truncated_checkpoint_changes_no_variable(tmp_path, has_meta):
    job = training_job(1)
    flow.checkpoint.save(tmp_path)
    job()
    before = variable("net-a")
    (tmp_path / "net-b/out").write_bytes(b"short")
    if not has_meta:
        (tmp_path / "net-b/meta").unlink()
    with pytest.raises(FormatError, match="net-b/out has 5 bytes"):
        flow.train.CheckPoint().load(tmp_path)
    assert variable("net-a").tolist() == before.tolist() != [1] * 5


def test_a_value_of_another_type_changes_no_variable():
    training_job(1)
    with pytest.raises(RefflowError, match=r"net-b is float32\[5\], not float32\[4\]"):
        flow.load_variables({"net-a": np.zeros(5, np.float32), "net-b": np.zeros(4, np.float32)})
    assert variable("net-a").tolist() == [1] * 5


def test_names_with_slashes_are_saved_again_and_read_by_both_apis(tmp_path):
    for number in (1, 2):
        flow.save({"dense/w": np.array([number])}, tmp_path)
    for load in (flow.load, refflow.eager.load):
        assert {name: x.numpy().tolist() for name, x in load(tmp_path).items()} == {"dense/w": [2]}


def test_a_name_cannot_leave_the_checkpoint(tmp_path):
    with pytest.raises(RefflowError, match="cannot name a folder"):
        flow.save({"../w": np.ones(1)}, tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def records(tmp_path):
    rows = [{"image": images.encode_png(x), "label": np.int32(n)} for n, x in enumerate(PIXELS)]
    ofrecord.write_records(tmp_path / "part-00", rows)
    return tmp_path


def test_images_are_cropped_mirrored_and_normalised(records):
    flow.config.gpu_device_num(2)

    def body(mirrors):
        decoded, labels = flow.data.ofrecord_image_classification_reader(
            records, "image", "label", 2, part_name_suffix_length=2
        )
        window = {"crop_h": 2, "crop_w": 4, "crop_pos_y": 1.0, "mean": [1, 2, 3], "std": [2]}
        return flow.image.crop_mirror_normalize(decoded, mirrors, **window), labels

    batch, labels = run(body, np.int8([0, 1]))
    expected = (PIXELS[:, 2:, 1:5, ::-1] - np.float32([1, 2, 3])) / 2
    expected[1] = expected[1, :, ::-1]
    assert batch.tolist() == expected.transpose(0, 3, 1, 2).tolist()
    assert labels.tolist() == [0, 1]


def test_the_older_codecs_decode(records):
    data = flow.data
    codec = data.ImageCodec([data.ImagePreprocessor("bgr2rgb")])
    image = data.BlobConf(
        "image", (4, 6, 3), flow.float, codec, [data.NormByChannelPreprocessor([8])]
    )
    label = data.BlobConf("label", (), flow.int64, data.RawCodec())
    batch, labels = run(lambda: data.decode_ofrecord(records, [image, label], 2, 1, "part-", 2))
    assert (batch.tolist(), labels.tolist()) == ((PIXELS - 8.0).tolist(), [0, 1])


def test_images_keep_their_aspect_and_are_aligned(records):
    @flow.global_function()
    def job():
        rows = flow.data.ofrecord_reader(records, 2, part_name_suffix_length=2)
        decoded = flow.image.decode(
            flow.data.ofrecord_bytes_decoder(rows, "image"), color_space="RGB"
        )
        resized, sizes, scales = flow.image.target_resize(decoded, 8, interpolation_type="nn")
        return (
            flow.image.batch_align(flow.image.flip(resized, 2), (20, 20, 3), flow.uint8, 5),
            sizes,
            scales,
        )

    batch, sizes, scales = (blob.numpy() for blob in job().get())
    assert (batch.shape, sizes.tolist(), scales.tolist()) == (
        (2, 10, 15, 3),
        [[12, 8]] * 2,
        [[2, 2]] * 2,
    )
    assert batch[:, :8, :12].tolist() == PIXELS.repeat(2, 1).repeat(2, 2)[:, ::-1].tolist()
    assert batch.sum() == 4 * PIXELS.sum()


def test_coco_annotations_are_read(tmp_path):
    (tmp_path / "a.png").write_bytes(images.encode_png(PIXELS[0]))
    listed = {
        "images": [{"id": 9, "file_name": "a.png", "height": 4, "width": 6}],
        "categories": [{"id": 30}, {"id": 20}],
        "annotations": [{"image_id": 9, "category_id": 30, "bbox": [1, 0, 3, 2]}],
    }
    (tmp_path / "list.json").write_text(json.dumps(listed))

    def body():
        image, id, size, boxes, labels, *_ = flow.data.coco_reader(
            tmp_path / "list.json", tmp_path, 1
        )
        decoded = flow.image.decode(image, color_space="RGB")
        kinds = (
            (decoded, flow.uint8, (4, 6, 3)),
            (boxes, flow.float, (4,)),
            (labels, flow.int32, ()),
        )
        return id, size, *(flow.tensor_buffer_to_tensor(*kind) for kind in kinds)

    assert [x[0].tolist() for x in run(body)] == [9, [4, 6], PIXELS[0].tolist(), [1, 0, 3, 1], 2]


def test_boxes_and_polygons_follow_their_images():
    def body(boxes, sizes, scales):
        items = flow.tensor_to_tensor_buffer(boxes, 2)
        points = flow.tensor_to_tensor_buffer(flow.reshape(boxes, (1, 2, 2)), 2)
        moved = [
            flow.object_bbox_scale(flow.object_bbox_flip(items, sizes, 1), scales),
            flow.object_segmentation_polygon_flip(points, sizes, 2),
        ]
        return [flow.tensor_buffer_to_tensor(x, flow.float, (4,)) for x in moved]

    boxes, points = run(
        body, np.float32([[[1, 2, 3, 5]]]), np.int32([[10, 20]]), np.float32([[2, 3]])
    )
    assert (boxes.tolist(), points.tolist()) == ([[12, 6, 16, 15]], [[1, 18, 3, 15]])


def test_a_truncated_record_stops_the_step_before_any_update(records):
    part = records / "part-00"
    part.write_bytes(part.read_bytes()[:-3])

    def body():
        rows = flow.data.ofrecord_reader(records, 2, part_name_suffix_length=2)
        labels = flow.data.ofrecord_raw_decoder(rows, "label", (), flow.float)
        flow.optimizer.SGD(constant_rate(1)).minimize(labels + ones("w", 1))

    with pytest.raises(FormatError, match=r"record 1 of .*part-00 is cut short"):
        run(body, type="train")
    assert variable("w") == 1


def test_tensorflow_reads_the_events(tmp_path):
    import tensorflow as tf

    def as_bytes(text):
        return np.frombuffer(str(text).encode(), np.int8)

    def body(x, pictures, step, tag, *summaries):
        flow.summary.create_summary_writer(tmp_path)
        flow.summary.scalar(flow.math.reduce_sum(x), step, tag)
        flow.summary.histogram(x, step, "spread")
        flow.summary.image(pictures, step)
        for summary in summaries:
            flow.summary.pb(summary, step)
        flow.summary.flush_summary_writer()

    text = flow.summary.text(["naïve", "<b>"])
    rate = flow.summary.HParam("rate", flow.summary.RealRange(0.0, 1.0))
    hparams = flow.summary.hparams({rate: 0.5, "kind": "adam"})
    run(body, np.float32([1, 2, 4]), PIXELS, [7], *map(as_bytes, ("loss", text, hparams)))
    (file,) = tmp_path.glob("event/*tfevents*")
    version, *events = tf.compat.v1.train.summary_iterator(str(file))
    items = {item.tag: item for event in events for item in event.summary.value}
    assert (version.file_version, {event.step for event in events}) == ("brain.Event:2", {7})
    assert items["loss"].simple_value == 7
    histogram = items["spread"].histo
    assert (histogram.max, histogram.sum_squares, sum(histogram.bucket)) == (4, 21, 3)
    assert (
        (tf.io.decode_png(items["image/image/1"].image.encoded_image_string) == PIXELS[1])
        .numpy()
        .all()
    )
    assert tf.make_ndarray(items["text"].tensor).tolist() == ["naïve".encode(), b"<b>"]
    assert b"adam" in items["_hparams_/session_start_info"].metadata.plugin_data.content

    graph = flow.summary.Graph(tmp_path)
    graph.write_structure_graph()
    steps = json.loads((tmp_path / "graph/structure_graph.json").read_text())["job"]
    assert steps[1]["op"] == "reduce_sum"
