"""Running the estimator on a `Problem`, with its network in onnxruntime."""

import functools
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft

from ..._typing import Array
from ..._utils.parallel import Executor, Progress, scale_progress
from ..problem import Problem
from .denoising import denoise_counts
from .estimator import STAGE_COUNT, Estimate, Estimator, Measurement

#: The U-Net halves the image three times, so its input's sizes are multiples of this.
_SIZE_MULTIPLE = 8
#: With the periodic boundary, the network sees this many pixels beyond each edge.
_PERIODIC_MARGIN = 16
#: The estimate averages runs on rotated images, as many as fit in this number of pixels.
_MAX_ENSEMBLE_PIXEL_COUNT = 2**19
_MAX_RUN_COUNT = 4


def get_model_path(version: str) -> Path:
    """Return the path of the file that training/train_deconvolution.py writes for this `version`."""
    return Path(__file__).with_name(f"estimator_{version}.onnx")


@functools.cache
def _load_session(version: str, thread_count: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.enable_cpu_mem_arena = False  # the arena would hold its peak memory while the draws accumulate
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(get_model_path(version), options, ["CPUExecutionProvider"])


def _run_network(session: Any, inputs: list[Array], orientation: int, progress: Progress) -> list[Array]:
    """Return the network's outputs for each slice, which it sees rotated by `orientation` quarter turns."""
    channels = np.broadcast_arrays(*inputs)
    depth = len(channels[0])
    slices = []
    for z in range(depth):
        batch = np.array([[np.rot90(channel[z], orientation) for channel in channels]], np.float32)
        (outputs,) = session.run(None, {"inputs": batch})
        slices.append(np.rot90(outputs[0], -orientation, (1, 2)))
        progress((z + 1) / depth)
    return list(np.stack(slices, 1))


def _make_measurement(problem: Problem, axis_order: Array, executor: Executor) -> tuple[Measurement, tuple[slice, ...]]:
    """Return `problem` on a transposed domain whose planes suit the network, and the original bounds within it."""
    psf = problem.psf.transpose(axis_order)
    wrapped_margins = [(0, 0)]
    empty_margins = [(0, 0)]
    bounds = [slice(None)]
    for size, psf_size in zip(np.take(problem.shape, axis_order[1:]), psf.shape[1:], strict=True):
        is_periodic = not problem.is_open and size > 1
        wrapped = _PERIODIC_MARGIN * is_periodic
        min_size = size + 2 * wrapped + psf_size * is_periodic
        block_count = fft.next_fast_len(-(-int(min_size) // _SIZE_MULTIPLE), real=True)
        empty = _SIZE_MULTIPLE * max(block_count, 2) - size - 2 * wrapped
        wrapped_margins.append((wrapped, wrapped))
        empty_margins.append((empty // 2, empty - empty // 2))
        bounds.append(slice(empty // 2 + wrapped, empty // 2 + wrapped + size))
    counts, exposure, dark, is_censored = (
        array.transpose(axis_order) for array in (problem.counts, problem.exposure, problem.dark, problem.is_censored)
    )
    counts, exposure, dark, is_censored, denoised = (
        np.pad(np.pad(array, wrapped_margins, "wrap"), empty_margins).astype(np.float32)
        for array in (counts, exposure, dark, is_censored, denoise_counts(counts, exposure, dark, executor))
    )
    transfer_function = replace(problem, counts=counts, psf=psf).transfer_function.astype(np.complex64)
    return Measurement(counts, exposure, dark, is_censored > 0, denoised, transfer_function), tuple(bounds)


def estimate_image(problem: Problem, version: str, executor: Executor, progress: Progress) -> Estimate:
    """Return the network's estimate over the domain of `problem`. An XZ scan is a plane to it, and a line one row."""
    axis_order = np.argsort(np.array(problem.shape) > 1, stable=True)
    measurement, bounds = _make_measurement(problem, axis_order, executor)
    session = _load_session(version, executor.thread_count)
    estimator = Estimator(measurement, np, fft)
    run_count = int(np.clip(_MAX_ENSEMBLE_PIXEL_COUNT // measurement.counts.size, 1, _MAX_RUN_COUNT))
    fractions = itertools.pairwise(np.linspace(0, 1, run_count * STAGE_COUNT + 1))

    def run_stage(orientation: int, inputs: list[Array]) -> list[Array]:
        executor.check_cancelled()
        return _run_network(session, inputs, orientation, scale_progress(progress, *next(fractions)))

    runs = [list(estimator.run_stages(functools.partial(run_stage, index)))[-1] for index in range(run_count)]
    roots, stds = np.array(runs, float)[:, :, *bounds].swapaxes(0, 1)
    variances = np.mean(roots**2, 0), np.mean(stds**2, 0) + roots.var(0)
    return Estimate(*(np.sqrt(array).transpose(np.argsort(axis_order)) for array in variances))
