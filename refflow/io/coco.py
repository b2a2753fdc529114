"""Images with COCO's annotations of objects, in the form that OneFlow's reader gives."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError
from refflow.io.tensor_folders import PathLike

_ENOUGH_KEYPOINTS = 10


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


class Annotations:
    """Crowds are left out. So is an object whose box is empty, with its label and outline."""

    def __init__(self, file: PathLike, image_folder: PathLike, only_annotated: bool) -> None:
        self._folder = Path(image_folder)
        self._objects: dict[int, list[Any]] = defaultdict(list)
        try:
            listed = json.loads(Path(file).read_bytes())
            categories = sorted(category["id"] for category in listed["categories"])
            self._labels = {id: number for number, id in enumerate(categories, 1)}
            for found in listed["annotations"]:
                if not found.get("iscrowd"):
                    self._objects[found["image_id"]].append(found)
            images = sorted(listed["images"], key=lambda image: image["id"])
            self.images = [x for x in images if not only_annotated or self._is_of_use(x["id"])]
        except (ValueError, LookupError, TypeError) as error:
            raise FormatError(f"{file} does not hold COCO annotations: {error!r}") from None
        if not self.images:
            raise FormatError(f"{file} lists no image to read")

    def _is_of_use(self, image_id: int) -> bool:
        objects = self._objects[image_id]
        if not any(min(found["bbox"][2:]) > 1 for found in objects):
            return False
        seen = sum(flag > 0 for found in objects for flag in found.get("keypoints", ())[2::3])
        return "keypoints" not in objects[0] or seen >= _ENOUGH_KEYPOINTS

    def sample(self, image: Any) -> Sample:
        objects = self._objects[image["id"]]
        corner, extent = np.hsplit(np.reshape([x["bbox"] for x in objects], (-1, 4)), 2)
        last = [image["width"] - 1, image["height"] - 1] * 2
        boxes = np.hstack([corner, corner + np.maximum(extent - 1, 0)]).clip(0, last)
        is_kept: Any = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        objects = [found for found, keeps in zip(objects, is_kept, strict=True) if keeps]
        polygons = [
            (np.reshape(polygon, (-1, 2)), number, owner)
            for owner, found in enumerate(objects)
            if isinstance(found.get("segmentation"), list)
            for number, polygon in enumerate(found["segmentation"])
        ]
        places = [(at, *place) for corners, *place in polygons for at in range(len(corners))]
        return Sample(
            np.fromfile(self._folder / image["file_name"], np.uint8),
            image["id"],
            (image["height"], image["width"]),
            boxes[is_kept].astype(np.float32),
            np.array([self._labels[found["category_id"]] for found in objects], np.int32),
            np.vstack([np.empty((0, 2)), *(x for x, _, _ in polygons)]).astype(np.float32),
            np.array(places, np.int32).reshape(-1, 3),
        )


def batches(images: Iterable[Any], size: int, by_aspect: bool) -> Iterator[list[Any]]:
    """With `by_aspect`, the images of a batch have one height // width."""
    waiting: dict[int, list[Any]] = defaultdict(list)
    for image in images:
        group = image["height"] // image["width"] if by_aspect else 0
        waiting[group].append(image)
        if len(waiting[group]) == size:
            yield waiting.pop(group)
