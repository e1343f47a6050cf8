"""`deconvolve` at its defaults: accuracy on scenes that it was not trained on, time and memory."""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import PeakMemory, compute_coverage, make_intensity_field, print_header, print_row
from scipy import ndimage, special
from skimage import data, restoration

import napari_retrodiction as nr
from napari_retrodiction import datasets

CASES = [((256, 256), 0.5), ((256, 256), 5), ((256, 256), 100), ((512, 512), 5), ((32, 128, 128), 5)]
#: The PSF's σ and the mean count.
CONDITIONS = [(1.0, 0.4), (1.3, 5), (2.0, 100)]
MARGIN = 16
CROP = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]


def make_scenes(size=160):
    """Return intensity fields of mean 1, by name."""
    images = {name: getattr(data, name)() for name in ("chelsea", "coffee", "moon", "cell")}
    images |= {"retina": data.retina()[350:1050, 350:1050, 1], "cells": datasets.make_cells(size, 101)}
    simulated = {"spots": datasets.make_spots(size, 101), "filaments": datasets.make_filaments(size, 101)}
    return {name: make_intensity_field(image, size) for name, image in images.items()} | simulated


def compute_interval_score(truth, maps):
    """Return the mean width of the 95% intervals, plus 40 times their mean miss."""
    return np.mean(maps.width + 40 * (np.maximum(maps.lower - truth, 0) + np.maximum(truth - maps.upper, 0)))


def score_scene(scene, sigma, rng):
    psf = nr.gaussian_psf(sigma)
    counts = rng.poisson(ndimage.convolve(scene, psf))[CROP]
    truth = scene[CROP]
    learned, curvature = (nr.deconvolve(counts, psf, prior).summary() for prior in (None, nr.Curvature()))
    padded = np.pad(counts.astype(float), MARGIN, "reflect")
    iterates = (restoration.richardson_lucy(padded, psf, 2**power, clip=False)[CROP] for power in range(7))
    baselines = max(nr.psnr(truth, image) for image in iterates), nr.psnr(truth, curvature.mean)
    score_ratio = compute_interval_score(truth, learned) / compute_interval_score(truth, curvature)
    return *(nr.psnr(truth, learned.mean) - np.array(baselines)), score_ratio, *compute_coverage(truth, learned)


def report_accuracy():
    rng = np.random.default_rng(0)
    print_header(
        "σ, counts a pixel", "Over Richardson–Lucy, dB", "Over `Curvature`, dB", "Interval score", "Coverage", "Bright"
    )
    for sigma, level in CONDITIONS:
        columns = np.transpose([score_scene(level * scene, sigma, rng) for scene in make_scenes().values()])
        gains = (f"{column.mean():+.1f} ({column.min():+.1f})" for column in columns[:2])
        coverages = (f"{column.mean():.2f} ({column.min():.2f})" for column in columns[3:])
        print_row(f"{sigma:g}, {level:g}", *gains, f"{np.exp(np.log(columns[2]).mean()):.2f}", *coverages)


def report_held_out_scores(paths):
    """Deconvolve a binomial half of each image, and score the reblurred mean on the other half."""
    rng = np.random.default_rng(0)
    print_header("Image", "σ", "Log likelihood over `Curvature`, dB")
    for path in paths:
        counts = np.asarray(nr.read(path))
        half = rng.binomial(counts, 0.5)
        for sigma in 1.0, 1.5:
            psf = nr.gaussian_psf(sigma)
            means = (nr.deconvolve(half, psf, prior, check_psf=False).mean() for prior in (None, nr.Curvature()))
            rates = np.array([ndimage.convolve(mean, psf) for mean in means])
            gains = -10 / np.log(10) * np.diff(special.xlogy(counts - half, rates) - rates, axis=0)
            print_row(path, sigma, f"{gains.sum():+.0f} ± {gains.std() * np.sqrt(gains.size):.0f}")


def measure_cost(shape, level):
    warnings.simplefilter("ignore", nr.ConvergenceWarning)
    rng = np.random.default_rng(0)
    nr.deconvolve(rng.poisson(3, (24, 24)), nr.gaussian_psf(1)).summary()  # loads the kernels and the network
    truth = level * datasets.make_filaments(shape[-1], 201)
    if len(shape) == 3:
        truth = ndimage.gaussian_filter1d([np.roll(truth, z // 2, 1) for z in range(shape[0])], 1, 0)
    psf = nr.gaussian_psf((2, 1.3, 1.3)[-len(shape) :])
    counts = rng.poisson(ndimage.convolve(truth, psf))
    preview_seconds = []

    def record_first_preview(_):
        if not preview_seconds:
            posterior.get_state()
            preview_seconds.append(time.perf_counter() - start_time)

    with PeakMemory() as memory:
        start_time = time.perf_counter()
        posterior = nr.deconvolve(counts, psf, defer=True)
        maps = posterior.resume(record_first_preview).summary()
        seconds = time.perf_counter() - start_time
    costs = f"{preview_seconds[0]:.2f}", f"{seconds:.1f}", f"{memory.peak / 1e9:.2f}"
    coverages = (f"{fraction:.2f}" for fraction in compute_coverage(truth, maps))
    return *costs, "yes" if posterior.converged else "no", *coverages


def report_costs():
    """Each size runs in a new process."""
    print_header(
        "Size", "Counts a pixel", "First picture, s", "Total, s", "Memory, GB", "Converged", "Coverage", "Bright"
    )
    for shape, level in CASES:
        with ProcessPoolExecutor(1) as pool:
            print_row("×".join(map(str, shape)), level, *pool.submit(measure_cost, shape, level).result())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="real images of photon counts, to score on held-out photons")
    paths = parser.parse_args().paths
    report_costs()
    report_accuracy()
    if paths:
        report_held_out_scores(paths)
