"""The napari panels. Only this package imports Qt or napari, and it holds no mathematics."""
