"""Images with COCO's annotations of objects, in the form that OneFlow's reader gives."""

import itertools
import json
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError
from refflow.io.ofrecord import check_count
from refflow.io.writing import PathLike

_ENOUGH_KEYPOINTS = 10
_MAX_COORDINATE = 2**31 - 1


class Sample(NamedTuple):
    encoded: Array
    id: int
    size: tuple[int, int]
    """Height, then width."""
    boxes: Array
    """Rows of (left, top, right, bottom), as numbers of pixels within the image."""
    labels: Array
    """The categories in the order of their ids, counted from one."""
    points: Array
    point_places: Array
    """For each corner of an outline: its number, its polygon's and its object's."""


class _Object(NamedTuple):
    box: list[float]
    label: int
    polygons: list[Array]
    visible_keypoints: int | None


class Image(NamedTuple):
    id: int
    file_name: str
    height: int
    width: int
    objects: list[_Object]

    @property
    def is_annotated(self) -> bool:
        if not any(min(found.box[2:]) > 1 for found in self.objects):
            return False
        seen = sum(found.visible_keypoints or 0 for found in self.objects)
        return self.objects[0].visible_keypoints is None or seen >= _ENOUGH_KEYPOINTS


def read_annotations(file: PathLike, only_annotated: bool) -> list[Image]:
    """The images in the order of their ids. Crowds are left out."""
    with _naming(f"{file} does not hold COCO annotations"):
        listed = json.loads(Path(file).read_bytes())
        categories = sorted({_integer(category, "id") for category in listed["categories"]})
        entries, annotations = list(listed["images"]), list(listed["annotations"])
    labels = {id: number for number, id in enumerate(categories, 1)}
    images: dict[int, Image] = {}
    for number, entry in enumerate(entries):
        with _naming(f"{file}: images[{number}]"):
            image = _image(entry)
            if images.setdefault(image.id, image) is not image:
                raise ValueError(f"another image has the id {image.id}")
    for number, entry in enumerate(annotations):
        with _naming(f"{file}: annotations[{number}]"):
            is_crowd = "iscrowd" in entry and _integer(entry, "iscrowd", 0, 1)
            if (id := _integer(entry, "image_id")) in images and not is_crowd:
                images[id].objects.append(_object(entry, labels))
    kept = [images[id] for id in sorted(images) if not only_annotated or images[id].is_annotated]
    if not kept:
        raise FormatError(f"{file} lists no {'annotated ' * only_annotated}image to read")
    return kept


@contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise FormatError(f"{where}: there is no {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"{where}: {error}") from None


def _integer(entry: Any, name: str, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    """Some tools write a whole number as 640.0."""
    number = entry[name]
    if not isinstance(number, int | float) or not least <= number <= most or number % 1:
        raise ValueError(f"{name} is {number!r:.60}, not a whole number from {least} to {most}")
    return int(number)


def _numbers(listed: Any, name: str, group: int) -> Array:
    """In rows of `group`."""
    array = np.asarray(listed)
    is_flat = array.dtype.kind in "iuf" and array.ndim == 1 and array.size % group == 0
    if not is_flat or not (np.abs(array) <= _MAX_COORDINATE).all():
        raise ValueError(f"{name} is {listed!r:.60}, not coordinates in groups of {group}")
    return array.reshape(-1, group)


def _image(entry: Any) -> Image:
    height, width = (_integer(entry, side, 1, _MAX_COORDINATE) for side in ("height", "width"))
    if not isinstance(name := entry["file_name"], str):
        raise ValueError(f"file_name is {name!r:.60}, not text")
    return Image(_integer(entry, "id"), name, height, width, [])


def _object(entry: Any, labels: dict[int, int]) -> _Object:
    if len(boxes := _numbers(entry["bbox"], "bbox", 4)) != 1:
        raise ValueError(f"bbox has {boxes.size} numbers, not 4")
    if (category := _integer(entry, "category_id")) not in labels:
        raise ValueError(f"no category has the id {category}")
    outline = entry.get("segmentation")
    polygons = outline if isinstance(outline, list) else []  # otherwise it is a mask
    corners = [_numbers(polygon, "a polygon", 2).astype(np.float32) for polygon in polygons]
    visible = None
    if "keypoints" in entry:
        visible = int((_numbers(entry["keypoints"], "keypoints", 3)[:, 2] > 0).sum())
    return _Object(boxes[0].tolist(), labels[category], corners, visible)


def _sample(image: Image, folder: PathLike) -> Sample:
    """An object whose box is empty is left out, with its label and outline."""
    corner, extent = np.hsplit(np.reshape([x.box for x in image.objects], (-1, 4)), 2)
    last = [image.width - 1, image.height - 1] * 2
    boxes = np.hstack([corner, corner + np.maximum(extent - 1, 0)]).clip(0, last)
    is_kept: Any = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    objects = [found for found, keeps in zip(image.objects, is_kept, strict=True) if keeps]
    polygons = [
        (corners, number, owner)
        for owner, found in enumerate(objects)
        for number, corners in enumerate(found.polygons)
    ]
    places = [(at, *place) for corners, *place in polygons for at in range(len(corners))]
    path = Path(folder, image.file_name)
    if not os.path.isfile(path):
        raise FormatError(f"the file of image {image.id}, {str(path)!r}, is missing")
    return Sample(
        np.fromfile(path, np.uint8),
        image.id,
        (image.height, image.width),
        boxes[is_kept].astype(np.float32),
        np.array([found.label for found in objects], np.int32),
        np.vstack([np.empty((0, 2), np.float32), *(corners for corners, _, _ in polygons)]),
        np.array(places, np.int32).reshape(-1, 3),
    )


class Reader:
    """Batches, epoch after epoch. With `by_aspect`, a batch's images have one height // width."""

    def __init__(
        self,
        images: Sequence[Image],
        folder: PathLike,
        batch_size: int,
        *,
        by_aspect: bool,
        shuffle: bool,
        seed: int,
        share: tuple[int, int] = (0, 1),
        strided: bool = True,
    ) -> None:
        """`share` numbers this reader among those that take turns, image by image if strided."""
        check_count("batch_size", batch_size)
        self._folder, self._batch_size, self._by_aspect = folder, batch_size, by_aspect
        (own, count), epochs = (
            share,
            _epochs(list(images), random.Random(seed) if shuffle else None),
        )
        turn = 1 if strided else -(-len(images) // count)
        self._images = (x for place, x in enumerate(epochs) if place // turn % count == own)
        self._waiting: list[tuple[int, Image]] = []

    def next_fields(self) -> list[Any]:
        """For each field of `Sample`, its values in the next batch."""
        samples = (_sample(image, self._folder) for image in self._next_batch())
        return list(zip(*samples, strict=True))

    def _next_batch(self) -> list[Image]:
        """The image that has waited longest, and the next ones of its group."""
        batch: list[Image] = []
        earlier, others = iter(self._waiting), []
        fresh = ((x.height // x.width if self._by_aspect else 0, x) for x in self._images)
        for group, image in itertools.chain(earlier, fresh):
            if not batch:
                wanted = group
            if group == wanted:
                batch.append(image)
            else:
                others.append((group, image))
            if len(batch) == self._batch_size:
                break
        self._waiting = [*others, *earlier]
        return batch


def _epochs(images: list[Image], source: random.Random | None) -> Iterator[Image]:
    while True:
        if source:
            source.shuffle(images)
        yield from images
