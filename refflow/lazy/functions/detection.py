"""`flow.detection`: keeps boxes and polygons in step with their images."""

from typing import Any

from refflow.io import images
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.host import each_item
from refflow.lazy.functions.image import flip_codes


def object_bbox_flip(
    bbox: Blob, image_size: Blob, flip_code: int | Blob, name: str | None = None
) -> Any:
    codes = flip_codes(flip_code, bbox)
    return each_item("object_bbox_flip", images.flip_boxes, bbox, image_size, codes)


def object_bbox_scale(bbox: Blob, scale: Blob, name: str | None = None) -> Any:
    return each_item("object_bbox_scale", images.scale_points, bbox, scale)


def object_segmentation_polygon_flip(
    poly: Blob, image_size: Blob, flip_code: int | Blob, name: str | None = None
) -> Any:
    return each_item(
        "polygon_flip", images.flip_points, poly, image_size, flip_codes(flip_code, poly)
    )


def object_segmentation_polygon_scale(poly: Blob, scale: Blob, name: str | None = None) -> Any:
    return each_item("polygon_scale", images.scale_points, poly, scale)
