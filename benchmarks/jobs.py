"""The same job in Python, on the command line and in the dock. On Linux with no display, run it under `xvfb-run`."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import napari
import numpy as np
import tifffile
from common import ROOT, print_header, print_row, time_call
from interfaces import COMMAND, simulate_counts, time_command

import napari_retrodiction as nr

sys.path.insert(0, str(ROOT / "tests"))
from driver import Driver

CELL_SIZE = 32


class Job(NamedTuple):
    title: str
    axes: str
    shapes: tuple[tuple[int, ...], ...]
    #: It takes the image and the labels.
    function: Callable
    arguments: str
    #: The dock's tab, or the page of its Measure tab.
    page: str


JOBS = [
    Job(
        "Deconvolve",
        "YX",
        ((64, 64), (512, 512)),
        lambda image, _: nr.deconvolve(image, nr.GaussianWidth(1)).summary(),
        "deconvolve --psf gaussian --sigma 1 --output result.ome.tif",
        "Deconvolve",
    ),
    Job(
        "Spots",
        "ZYX",
        ((8, 64, 64), (16, 256, 256)),
        lambda image, _: nr.find_spots(image),
        "spots --output result.csv",
        "Spots",
    ),
    Job(
        "Labels",
        "ZYX",
        ((8, 64, 64), (32, 1024, 1024)),
        lambda image, labels: nr.measure_labels(image, labels),
        "measure --output result.csv",
        "Labels",
    ),
    Job(
        "Time courses",
        "TYX",
        ((10, 64, 64), (200, 512, 512)),
        lambda image, labels: nr.measure_traces(image, labels).table(),
        "traces --output result.csv",
        "Time courses",
    ),
    Job(
        "Ratio",
        "CYX",
        ((2, 64, 64), (2, 2048, 2048)),
        lambda image, _: nr.compute_ratio(image).summary(),
        "ratio --output result.ome.tif",
        "Ratio",
    ),
]


def write_inputs(directory, shape, axes):
    """Write an image and a mask of square cells beside it. Return their paths."""
    paths = directory / "image.tif", directory / "image_mask.tif"
    tifffile.imwrite(paths[0], simulate_counts(shape, 3).astype(np.uint16), metadata={"axes": axes})
    rows, columns = np.indices(shape[-2:]) // CELL_SIZE
    tifffile.imwrite(paths[1], (1 + rows * shape[-1] // CELL_SIZE + columns).astype(np.uint16))
    return paths


def time_dock(app, job, image_path):
    app.viewer.layers.clear()
    if job.page in ("Deconvolve", "Spots"):
        app.show_tab(job.page)
    else:
        app.show_measure_page(job.page)
    app.open_path(image_path)
    if job.page == "Deconvolve":
        app.set_values("psf", name="GaussianWidth", sigma=1)
    seconds = time_call(app.press_run)[1]
    assert not app.session.status.is_error, app.message
    return seconds


def time_job(app, job, shape, directory):
    """Return the seconds in Python, on the command line and in the dock."""
    image_path, mask_path = write_inputs(directory, shape, job.axes)
    command, *options, output_name = job.arguments.split()
    return (
        time_call(lambda: job.function(nr.read(image_path), tifffile.imread(mask_path)))[1],
        time_command([*COMMAND, command, image_path, *options, directory / output_name, "--overwrite"]),
        time_dock(app, job, image_path),
    )


def main():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    app = Driver(viewer, "Retrodict")
    print_header("Job", "Input", "Python, s", "Command, s", "Dock, s")
    for job in JOBS:
        for index, shape in enumerate((job.shapes[0], *job.shapes)):  # the first run loads the kernels
            with tempfile.TemporaryDirectory() as directory:
                seconds = time_job(app, job, shape, Path(directory))
                app.viewer.layers.clear()
            if index:
                print_row(job.title, f"{job.axes}, {'×'.join(map(str, shape))}", *(f"{item:.2f}" for item in seconds))
    viewer.close()


if __name__ == "__main__":
    main()
