"""Regions and lines of the counts, from Shapes, Labels and Points layers."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Labels, Layer, Points, Shapes
from skimage import measure

from ..._typing import Array
from ...data.axes import Layout
from ...data.box import Box
from ...measure.region import Region
from .data import ArrayReference, Source, get_layer_data, get_named_axes, get_unit_factor
from .transforms import Pixel, get_slider_pixel

_OPEN_SHAPE_TYPES = ("line", "path")
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)[:, None]
_TILE_SIZE = 1024
_MIN_POINT_RADIUS = 0.75

#: Maps coordinates of shape (n, ndim) in any thread.
CoordinateTransform = Callable[[Array], Array]


def match_axes(drawing: Layer, source: Source, axes: str) -> list[int | None]:
    """Return, for each axis of `drawing`, the axis of the counts that it refers to.

    napari aligns layers by their last axes, which puts a ZYX mask on C, Y and X of a ZCYX stack. So labelled axes are
    matched by name. Unlabelled ones prefer axes of equal size, then axes other than C, then the last axes.
    """
    names = get_named_axes(drawing)
    shape = get_layer_data(drawing).shape if isinstance(drawing, Labels) else None
    if names and "Q" not in names and set(names) <= set(axes):
        named_axes = [axes.index(name) for name in names]
        named_shape = tuple(source.shape[axis] for axis in named_axes)
        # The file of a mask may call its frames Z, or its slices T.
        if shape is None or shape == named_shape or shape[-2:] != named_shape[-2:]:
            return [*named_axes]
    if shape == source.shape:
        return list(range(len(axes)))
    layer_axes = source.drop_channel(range(len(axes)))
    if drawing.ndim >= len(layer_axes):
        return [*[None] * (drawing.ndim - len(layer_axes)), *layer_axes]

    def rank_match(match: tuple[int, ...]) -> tuple[Any, ...]:
        letters = {axes[axis] for axis in match}
        has_equal_sizes = shape == tuple(source.shape[axis] for axis in match)
        return letters >= {"Y", "X"}, has_equal_sizes, "C" not in letters, match[::-1]

    return list(max(itertools.combinations(layer_axes, drawing.ndim), key=rank_match))


@dataclass(frozen=True)
class DrawingTransform:
    """The mapping between the coordinates of a drawing layer and those of the counts."""

    to_counts: CoordinateTransform
    to_drawing: CoordinateTransform
    matched_axes: list[int | None]
    #: The position of the sliders, which selects the plane along the axes that the drawing lacks.
    slider_pixel: Pixel

    @classmethod
    def from_layers(cls, viewer: Any, drawing: Layer, source: Source, axes: str) -> "DrawingTransform":
        matched_axes = match_axes(drawing, source, axes)
        pairs = [(own, other) for own, other in enumerate(matched_axes) if other is not None]
        drawing_axes, counts_axes = map(list, zip(*pairs, strict=True))
        slider_pixel = get_slider_pixel(viewer, source)
        layer = source.layer
        units = source.insert_channel(layer.units, drawing.units[0])
        factors = np.array([get_unit_factor(drawing.units[own], units[other]) for own, other in pairs])
        # A mask with the image's shape and no scale of its own refers to the image's pixels.
        is_pixelwise = is_untransformed_mask(drawing, [source.shape[axis] for axis in counts_axes])

        def convert_counts_to_world(coordinates: Any) -> Array:
            world = layer.data_to_world(source.drop_channel(coordinates))
            return np.array(source.insert_channel(world, coordinates[source.channel_axis or 0]))

        def convert_to_counts(coordinates: Array) -> Any:
            if is_pixelwise:
                return _replace_items(slider_pixel, counts_axes, coordinates[drawing_axes])
            drawing_world = np.array(drawing.data_to_world(coordinates))[drawing_axes]
            world: Any = _replace_items(convert_counts_to_world(slider_pixel), counts_axes, drawing_world * factors)
            return source.insert_channel(
                layer.world_to_data(source.drop_channel(world)), world[source.channel_axis or 0]
            )

        def convert_to_drawing(coordinates: Array) -> Any:
            if is_pixelwise:
                return coordinates[counts_axes]
            world = convert_counts_to_world(coordinates)[counts_axes] / factors
            return drawing.world_to_data(_replace_items(viewer.dims.point[-drawing.ndim :], drawing_axes, world))

        to_counts = make_coordinate_transform(convert_to_counts, drawing.ndim)
        return cls(to_counts, make_coordinate_transform(convert_to_drawing, len(axes)), matched_axes, slider_pixel)

    def rasterize_region(
        self, layout: Layout, corners: Array, contains: CoordinateTransform, *, use_sliders: bool = False
    ) -> Region:
        """Return the pixels within the bounds of `corners` whose centres the drawing `contains`.

        A drawing without Z extends through all slices. With `use_sliders`, the sliders select the frame and channel.
        """
        coordinates = self.to_counts(corners)
        start = np.floor(coordinates.min(0) + 0.5).astype(int)
        stop = np.floor(coordinates.max(0) + 0.5).astype(int) + 1
        for axis, name in enumerate(layout.axes):
            if name == "Z" and axis not in self.matched_axes:
                start[axis] = 0
                stop[axis] = layout.shape[axis]
            elif name not in "ZYX" and use_sliders:
                start[axis] = self.slider_pixel[axis]
                stop[axis] = start[axis] + 1
        box = Box(tuple(start.tolist()), tuple(stop.tolist())) & Box.from_shape(layout.shape)
        mask = np.zeros(box.shape, bool)
        for tile in box.split([_TILE_SIZE if name in "YX" else 1 for name in layout.axes]):
            pixels = np.indices(tile.shape).reshape(len(tile.shape), -1).T + tile.start
            mask[tile.to_slices(box)] = contains(self.to_drawing(pixels)).reshape(tile.shape)
        return Region(box, mask)


@dataclass(frozen=True)
class Drawing:
    """The items of a drawing layer, copied in the GUI thread so that a worker can rasterize them.

    Shapes and points are numbered from 1 in the order of their creation, and labels by their value.
    """

    name: str
    #: "shape", "point" or "label".
    item_name: str
    #: Returns the numbers of the items, in the order in which they are preferred as region B.
    list_numbers: Callable[[], list[int]]
    rasterize_item: Callable[[int, Layout], Region]

    @classmethod
    def from_layer(cls, layer: Layer, transform: DrawingTransform) -> "Drawing":
        if isinstance(layer, Labels):
            return _copy_labels(layer, transform)
        return _copy_shapes(layer, transform) if isinstance(layer, Shapes) else _copy_points(layer, transform)


def make_coordinate_transform(function: Callable[[Array], Any], ndim: int) -> CoordinateTransform:
    """Sample the affine `function` of one point, so that the result no longer touches any layer."""
    origin = np.array(function(np.zeros(ndim)), float)
    matrix = np.array([function(unit_vector) for unit_vector in np.eye(ndim)], float) - origin
    return lambda coordinates: np.einsum("ni,ij->nj", coordinates, matrix) + origin


def get_line_ends(layer: Layer, transform: DrawingTransform) -> list[list[float]]:
    """Return the ends of the selected or the newest line, or the two newest points."""
    shape_types = layer.shape_type if isinstance(layer, Shapes) else ()
    line_indices = {index for index, shape_type in enumerate(shape_types) if shape_type in _OPEN_SHAPE_TYPES}
    if isinstance(layer, Points) and len(layer.data) >= 2:
        ends = layer.data[-2:]
    elif line_indices:
        ends = layer.data[max(line_indices & set(layer.selected_data) or line_indices)][[0, -1]]
    else:
        raise ValueError(f"{layer.name} has no line. Press Draw, and drag one on the image.")
    return transform.to_counts(np.array(ends, float)).tolist()


def _replace_items(values: Any, indices: list[int], replacements: Array) -> Array:
    result = np.array(values, float)
    result[indices] = replacements
    return result


def is_untransformed_mask(layer: Layer, shape: list[int]) -> bool:
    """Return whether `layer` is a Labels layer of `shape` with the identity transform."""
    if not isinstance(layer, Labels) or list(get_layer_data(layer).shape) != shape:
        return False
    probes = np.vstack([np.zeros(layer.ndim), np.eye(layer.ndim)])
    return np.allclose([layer.data_to_world(probe) for probe in probes], probes)


def _get_item(items: list[Any], number: int, layer_name: str, item_name: str) -> Any:
    if not 1 <= number <= len(items):
        raise ValueError(f"{layer_name} has no {item_name} {number}. Press Draw, or choose another number.")
    return items[number - 1]


def _copy_shapes(layer: Shapes, transform: DrawingTransform) -> Drawing:
    name = layer.name
    shapes = [
        (np.array(vertices, float), shape_type)
        for vertices, shape_type in zip(layer.data, layer.shape_type, strict=True)
        if shape_type not in _OPEN_SHAPE_TYPES
    ]

    def rasterize_shape(number: int, layout: Layout) -> Region:
        vertices, shape_type = _get_item(shapes, number, name, "closed shape")
        if shape_type == "ellipse":  # napari stores its bounding box
            first_axis, second_axis = (vertices[[1, 3]] - vertices[0]) / 2
            vertices = vertices.mean(0) + np.cos(_ELLIPSE_ANGLES) * first_axis + np.sin(_ELLIPSE_ANGLES) * second_axis
        plane = np.sort(np.argsort(np.ptp(vertices, axis=0), kind="stable")[-2:])
        return transform.rasterize_region(
            layout, vertices, lambda at: measure.points_in_poly(at[:, plane], vertices[:, plane])
        )

    return Drawing(name, "shape", lambda: list(range(len(shapes), 0, -1)), rasterize_shape)


def _copy_points(layer: Points, transform: DrawingTransform) -> Drawing:
    name = layer.name
    points = list(zip(np.array(layer.data, float), np.array(layer.size), strict=True))

    def rasterize_point(number: int, layout: Layout) -> Region:
        """Return a disc or a ball with the point's diameter."""
        point, diameter = _get_item(points, number, name, "point")
        center, rim = transform.to_counts(np.array([point, point + np.eye(len(point))[-1] * diameter / 2]))
        return Region.from_ball(layout, center.tolist(), max(float(np.linalg.norm(rim - center)), _MIN_POINT_RADIUS))

    return Drawing(name, "point", lambda: list(range(len(points), 0, -1)), rasterize_point)


def _copy_labels(layer: Labels, transform: DrawingTransform) -> Drawing:
    name = layer.name
    labels = ArrayReference((get_layer_data(layer),))

    def list_labels() -> list[int]:
        values = labels.load()
        return np.unique(values[values != 0]).tolist()

    def rasterize_label(number: int, layout: Layout) -> Region:
        mask = labels.load() == number
        region = Region(Box.from_shape(mask.shape), mask).trim()
        box = region.box
        if not region.size:
            raise ValueError(f"{name} has no label {number}. Paint it, or choose another number.")

        def contains_points(coordinates: Array) -> Array:
            indices = np.floor(coordinates + 0.5).astype(int) - box.start
            is_in_box = ((indices >= 0) & (indices < box.shape)).all(1)
            return is_in_box & region.mask.take(np.ravel_multi_index(tuple(indices.T), box.shape, "clip"))

        corners = np.array(list(itertools.product(*zip(box.start, box.stop, strict=True)))) - 0.5
        return transform.rasterize_region(layout, corners, contains_points, use_sliders=True)

    return Drawing(name, "label", list_labels, rasterize_label)
