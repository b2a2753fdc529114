"""Readers and loaders. The expected values follow from OneFlow's source at v0.6.0."""

import json

import numpy as np
import pytest
from support.corpora import write_megatron
from support.jobs import job_of, run, variable

import refflow.lazy as flow
from refflow.core.errors import FormatError, OpError, RefflowError
from refflow.io import ofrecord, protos


def test_synthetic_labels_include_the_upper_end_and_are_drawn_once():
    def body():
        law = flow.random_uniform_initializer(0, 1, flow.int32)
        flow.get_variable("w", (64,), flow.int32, law)
        return flow.data.decode_random((1,), flow.int32, 64, law), flow.data.decode_random(
            (3,), flow.float32, 2
        )

    job = job_of(body)
    (labels, images), again = job(), job()
    assert set(labels.flat) == {0, 1}
    assert len(set(images.flat)) == 6
    np.testing.assert_equal(again, (labels, images))
    assert not variable("w").any()


def test_the_older_model_io_also_draws_the_upper_end():
    flow.config.enable_legacy_model_io()
    law = flow.random_uniform_initializer(0, 1, flow.int32)
    assert set(run(lambda: flow.get_variable("w", (64,), flow.int32, law))) == {0, 1}


def test_mnist_comes_from_a_local_file(tmp_path):
    with pytest.raises(RefflowError, match=f"downloads nothing: put .* at {tmp_path}/mnist.npz"):
        flow.data.load_mnist(out_dir=tmp_path)
    pixels, digits = np.arange(36, dtype=np.uint8).reshape(6, 2, 3), np.arange(6, dtype=np.uint8)
    file = tmp_path / "mnist.npz"
    np.savez(file, x_train=pixels, y_train=digits, x_test=pixels[:2], y_test=digits[:2])
    (images, labels), (test_images, _) = flow.data.load_mnist(3, 1, out_dir=tmp_path)
    assert (images.shape, test_images.shape) == ((2, 3, 1, 2, 3), (2, 1, 1, 2, 3))
    assert (images[1, 0, 0, 0, 0], labels.dtype) == (np.float32(18 / 255), np.int32)
    assert flow.data.load_mnist(3, 1, "NHWC", out_dir=tmp_path)[0][0].shape == (2, 3, 2, 3, 1)
    with pytest.raises(RefflowError, match="6 images do not make whole batches of 4"):
        flow.data.load_mnist(4, 1, out_dir=tmp_path)
    with pytest.raises(FormatError, match="SHA-256"):
        flow.data.load_mnist(3, 1, hash_check="00", out_dir=tmp_path)
    file.write_bytes(file.read_bytes()[:99])
    with pytest.raises(FormatError, match=r"mnist\.npz does not hold x_train"):
        flow.data.load_mnist(3, 1, out_dir=tmp_path)


def test_the_gpt_loader_resumes_from_its_saved_progress(tmp_path):
    prefix = write_megatron(tmp_path / "text", [np.arange(50)])

    def loader():
        flow.clear_default_session()
        flow.config.gpu_device_num(4)

        def body():
            with flow.scope.placement("cpu", "0:0-3", (2, 2)):
                options = {"nd_sbp": ["S(0)", "B"], "start_from_saved_progress": True}
                return flow.data.megatron_gpt_mmap_data_loader(
                    prefix, 2, 8, 2, flow.int32, False, 7, **options
                )

        return job_of(body)

    assert loader()().tolist() == [[0, 1, 2], [2, 3, 4]]
    flow.checkpoint.save(tmp_path / "model")
    assert variable("gpt_data_loader-iteration-sq2-sa8-bs2-sd7-sp1-spi0-S0_B") == 1
    job = loader()
    flow.load_variables(flow.checkpoint.get(tmp_path / "model"))
    assert job().tolist() == [[4, 5, 6], [6, 7, 8]]


def coco_ids(folder, heights, batch_size, **options):
    (folder / "image").touch()
    images = [
        {"id": n, "file_name": "image", "height": h, "width": 2} for n, h in enumerate(heights)
    ]
    file = folder / "list.json"
    file.write_text(json.dumps({"images": images, "annotations": [], "categories": []}))
    options |= {"shuffle": False, "remove_images_without_annotations": False}
    job = job_of(lambda: flow.data.coco_reader(file, folder, batch_size, **options)[1])
    return [job().tolist() for _ in range(2)]


@pytest.mark.parametrize(
    ("strided", "expected"),
    [(True, [[0, 2, 1, 3], [4, 1, 0, 2]]), (False, [[0, 1, 3, 4], [2, 1, 0, 4]])],
)
def test_devices_partition_coco(tmp_path, strided, expected):
    flow.config.gpu_device_num(2)
    assert coco_ids(tmp_path, [1] * 5, 4, stride_partition=strided) == expected


def test_the_image_that_has_waited_longest_leads_the_batch(tmp_path):
    assert coco_ids(tmp_path, [2, 1, 1, 1, 2], 2) == [[0, 4], [1, 2]]


def resized(pixels, *args, **options):
    def body(x):
        return flow.image.resize(flow.tensor_to_tensor_buffer(x, 3), *args, **options)[:2]

    return run(lambda x: body(x)[bool(options.get("keep_aspect_ratio"))], pixels)


def test_resizing_to_bytes_rounds_and_saturates():
    assert resized(np.float32([[[[1.7, 300, -4]]]]), (1, 1)).ravel().tolist() == [2, 255, 0]


@pytest.mark.parametrize("options", [{"dtype": flow.float32}, {"min_size": 3}, {"max_size": 1}])
def test_resizing_refuses_what_it_cannot_honour(options):
    with pytest.raises(OpError, match=r"keep their dtype|outside min_size and max_size"):
        resized(np.zeros((1, 4, 4, 3), np.uint8), 2, keep_aspect_ratio=True, **options)


def test_a_crops_position_is_rounded_in_float32():
    row = np.arange(101, dtype=np.uint8).reshape(1, 1, 101, 1)
    options = {"color_space": "GRAY", "crop_h": 1, "crop_w": 1, "crop_pos_x": 0.29}
    assert run(lambda x: flow.image.crop_mirror_normalize(x, **options), row).item() == 29


def test_programs_build_records_with_oneflows_messages(tmp_path):
    names = protos.PATHS["core.record.record_pb2"]()
    label = names["Feature"](int32_list=names["Int32List"](value=[3, 4]))
    data = names["OFRecord"](feature={"label": label}).SerializeToString()
    assert data == b"\n\x0f\n\x05label\x12\x06\x22\x04\n\x02\x03\x04"
    assert names["OFRecord"].FromString(data).feature["label"].WhichOneof("kind") == "int32_list"
    (tmp_path / "part").write_bytes(len(data).to_bytes(8, "little") + data)
    (record,) = ofrecord.read_records(tmp_path / "part")
    assert record.feature("label").tolist() == [3, 4]
