"""Labels layers that lie on the pixels of the counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from ...io.mask_files import has_label_values
from .data import FILE_KEY, Source, get_layer_data, is_result_layer
from .roi import is_untransformed_mask, match_axes
from .transforms import apply_transform, get_transform


def create_empty_mask(source: Source, axes: str, name: str) -> Labels:
    """Return a layer with the spatial axes of `source`, whose counts have `axes`."""
    spatial_axes = [axis for axis, letter in enumerate(axes) if letter in "ZYX"]
    data = np.zeros(np.take(source.shape, spatial_axes), np.uint16)
    return Labels(data, name=name, **_get_mask_transform(source, axes, spatial_axes))


def align_mask(layer: Labels, source: Source, axes: str) -> None:
    """Give `layer` the transform of `source` if their shapes match, and `layer` is a mask file or has no transform."""
    matched_axes = [axis for axis in match_axes(layer, source, axes) if axis not in (None, source.channel_axis)]
    shape = [source.shape[axis] for axis in matched_axes if axis is not None]
    is_mask_file = FILE_KEY in layer.metadata and list(get_layer_data(layer).shape) == shape
    if is_mask_file or is_untransformed_mask(layer, shape):
        apply_transform(layer, _get_mask_transform(source, axes, matched_axes))


def find_mask_images(layers: Sequence[Any], source: Source) -> list[Image]:
    """Return the Image layers that hold labels for `source`. napari opens 8- and 16-bit masks as images."""
    return [
        layer
        for layer in layers
        if isinstance(layer, Image)
        and not (layer in source.layers or is_result_layer(layer) or layer.rgb or layer.multiscale)
        and isinstance(layer.data, np.ndarray)
        and layer.data.shape[-2:] == source.drop_channel(source.shape)[-2:]
        and has_label_values(layer.data)
        and layer.data.any()
    ]


def _get_mask_transform(source: Source, axes: str, mask_axes: Sequence[Any]) -> dict[str, Any]:
    """Return the attributes of a layer that has the axes of the counts with the indices `mask_axes`."""
    transform = get_transform(source)
    layer_axes = source.drop_channel(range(len(axes)))
    kept = [layer_axes.index(axis) for axis in mask_axes]
    if kept != list(range(len(layer_axes))):
        transform = {key: [transform[key][axis] for axis in kept] for key in ("scale", "translate", "units")}
    return transform | {"axis_labels": [axes[axis].lower() for axis in mask_axes]}
