"""The Labels layers that the analyses take as their masks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
from napari.layers import Image, Labels, Layer
from psygnal import Signal

from ...analyses.base import MaskInput
from ...data.axes import Layout
from ..layers.count_layers import ImageReference, LayerData
from ..layers.data import FILE_KEY, Source, get_layer_data, is_result_layer
from ..layers.masks import align_mask, create_empty_mask, find_mask_images
from ..layers.result_layers import remove_layers
from ..layers.roi import DrawingTransform
from .counts import MaskRequest, OriginRequest
from .directory import read_paired_mask
from .status import Action

if TYPE_CHECKING:
    from .session import Session

#: The name of the mask that holds the regions to measure.
LABELS = "labels"
#: The largest distance between corresponding pixels of a mask and the counts, in pixels.
_MAX_MISALIGNMENT = 0.25
_NO_LABELS_MESSAGE = "There are no labels. Open a mask, add a Labels layer, or paint the regions."


class MaskSelection:
    """One layer, or none, for each name of a mask. All pages share it. `LABELS` defaults to the newest layer."""

    changed = Signal()

    def __init__(self, session: "Session") -> None:
        self.candidates: list[Labels] = []
        self.layers: dict[str, Labels | None] = defaultdict(lambda: None)
        self._session = session
        self._runner = session.queue.create_runner()
        self._edited_layers: WeakSet[Labels] = WeakSet()
        self._known_layers: WeakSet[Layer] = WeakSet()
        self._runner.failed.connect(self._on_failed)
        session.viewer.layers.events.inserted.connect(self._on_layer_inserted)
        session.selection.layers_changed.connect(self._on_layers_changed)
        session.selection.source_changed.connect(self._on_source_changed)
        session.navigator.image_replaced.connect(self._on_image_replaced)

    def close(self) -> None:
        self._session.viewer.layers.events.inserted.disconnect(self._on_layer_inserted)

    def select(self, name: str, layer: Labels | None) -> None:
        self.layers[name] = layer
        self.changed.emit()

    def start_painting(self, name: str) -> None:
        """Activate the brush in the layer of the mask `name`, which is created if there is none."""
        viewer = self._session.viewer
        if (source := self._session.source) is None:
            return
        self._session.display.leave_side_by_side()
        if (layer := self.layers[name]) is None:
            self.layers[name] = layer = create_empty_mask(source, self._get_axes(source), name)
            viewer.layers.append(layer)
        viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))  # above any maps
        layer.visible = True
        viewer.layers.selection.active = layer
        layer.mode = "paint"
        self.changed.emit()

    def _get_conversion_actions(self, on_selected: Callable[[], None] = lambda: None) -> list[Action]:
        """Return a button for the newest Image layer that holds labels, if there is one."""
        source = self._session.source
        images = find_mask_images(self._session.viewer.layers, source) if source else []
        return [
            Action(f"Use {layer.name} as labels", partial(self._convert_image, layer, on_selected))
            for layer in images[-1:]
        ]

    def open_paired_mask(self, on_selected: Callable[[], None]) -> None:
        """Open the mask that belongs to the source's file by name, and select it as `LABELS`."""
        reference = self._session.navigator.reference

        def select_mask(layer_data: LayerData | None) -> None:
            if layer_data is None:
                paint = Action("Paint the regions", partial(self.start_painting, LABELS))
                self._session.status.show_error(_NO_LABELS_MESSAGE, [*self._get_conversion_actions(on_selected), paint])
                return
            self._add_labels(Labels(layer_data[0], **layer_data[1]))
            on_selected()

        self._runner.start(lambda _: reference and read_paired_mask(reference), select_mask)

    def get_requests(self, source: Source, inputs: Sequence[MaskInput]) -> dict[str, MaskRequest]:
        """Return the selected masks among `inputs`. Raise `ValueError` if one is misaligned."""
        return {
            mask.name: MaskRequest(
                OriginRequest.from_source(Source.from_layer(layer)), self._find_axes(layer, source), layer.multiscale
            )
            for mask in inputs
            if (layer := self.layers[mask.name]) is not None
        }

    def _get_axes(self, source: Source) -> str:
        return Layout.from_shape(source.shape, self._session.selection.axes).axes

    def _find_axes(self, layer: Labels, source: Source) -> str:
        """Return the axes of the counts that `layer` has, after checking that their pixels coincide."""
        axes = self._get_axes(source)
        transform = DrawingTransform.from_layers(self._session.viewer, layer, source, axes)
        matched_axes = [axis for axis in transform.matched_axes if axis is not None]
        corners = np.vstack([np.zeros(layer.ndim), np.diag(get_layer_data(layer).shape)])
        if (
            len(matched_axes) < layer.ndim
            or abs(transform.to_counts(corners)[:, matched_axes] - corners).max() > _MAX_MISALIGNMENT
        ):
            raise ValueError(
                f"{layer.name} must lie on the pixels of {source.name}. Give it the same scale and position."
            )
        return "".join(axes[axis] for axis in matched_axes)

    def _align_layers(self, layers: Sequence[Labels]) -> None:
        if source := self._session.source:
            with suppress(ValueError):  # the typed axes are invalid, which a run reports
                for layer in layers:
                    align_mask(layer, source, self._get_axes(source))

    def _add_labels(self, layer: Labels) -> None:
        self._align_layers([layer])  # napari warns of inconsistent units as soon as a layer is inserted
        self._session.viewer.layers.append(layer)
        self.select(LABELS, layer)

    def _convert_image(self, image: Image, on_selected: Callable[[], None]) -> None:
        viewer = self._session.viewer
        if image in viewer.layers:
            layer = Labels(image.data, name=image.name)
            if reference := ImageReference.from_layer(image):
                layer.metadata[FILE_KEY] = vars(reference).copy()
            remove_layers(viewer, [image])
            self._add_labels(layer)
            viewer.reset_view()
            on_selected()

    def _on_failed(self, error: Exception) -> None:
        self._session.status.show_error(error)

    def _on_layer_inserted(self, event: Any) -> None:
        """Align a mask before the next repaint, which would show it at the wrong scale."""
        if isinstance(event.value, Labels):
            self._align_layers([event.value])

    def _on_painted(self, event: Any) -> None:
        self._edited_layers.add(event.source)

    def _on_source_changed(self) -> None:
        self._runner.cancel()
        self._on_layers_changed()

    def _on_image_replaced(self) -> None:
        """A mask from a file belongs to the previous image. It is removed or, if it was edited, hidden."""
        layer = self.layers[LABELS]
        if layer is None or ImageReference.from_layer(layer) is None:
            return
        self.select(LABELS, None)
        if layer in self._edited_layers:
            layer.visible = False
        else:
            remove_layers(self._session.viewer, [layer])
        self.open_paired_mask(lambda: None)

    def _on_layers_changed(self) -> None:
        source = self._session.source
        new_layers = [layer for layer in self._session.viewer.layers if layer not in self._known_layers]
        self._known_layers.update(new_layers)
        if source and (images := find_mask_images(new_layers, source)):
            self._session.status.show_message(f"{images[-1].name} looks like a mask.", self._get_conversion_actions())
        self.candidates = [
            layer
            for layer in self._session.viewer.layers
            if isinstance(layer, Labels) and not is_result_layer(layer) and not (source and layer in source.layers)
        ]
        for layer in self.candidates:
            if layer in new_layers:
                layer.events.paint.connect(self._on_painted)
        self._align_layers(self.candidates)
        for name, selected in self.layers.items():
            if selected not in self.candidates:
                self.layers[name] = None
        if self.layers[LABELS] is None:
            unused = [layer for layer in self.candidates if layer.visible and layer not in self.layers.values()]
            self.layers[LABELS] = unused[-1] if unused else None
        self.changed.emit()
