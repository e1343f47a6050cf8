"""Simulated spots on structured backgrounds, in 2-D and 3-D. No real image enters the classifier."""

from dataclasses import dataclass

import numpy as np
from random_scenes import sample_log_uniform
from scipy import fft, ndimage, special

from napari_retrodiction.measure.spots.classifier import Alternative
from napari_retrodiction.measure.spots.scale_space import blur_slices, make_gaussian_kernel


@dataclass(frozen=True)
class Grid:
    """A scene's (Z, Y, X) shape, and the spots' width along each axis. A plane has one slice."""

    shape: tuple
    sigma: np.ndarray

    @property
    def is_volume(self):
        return self.shape[0] > 1

    @property
    def cell_count(self):
        """The size in units of σ along each axis."""
        return np.prod(np.divide(self.shape, self.sigma))

    def get_coordinates(self, rng):
        """Return open grids of the distance from a random point, in units of σ."""
        lines = [(np.arange(n) - rng.uniform(0, n - 1)) / s for n, s in zip(self.shape, self.sigma, strict=True)]
        return np.ix_(*(line.astype(np.float32) for line in lines))

    def sample_positions(self, rng, count):
        positions = rng.uniform(-0.5, np.subtract(self.shape, 0.5), (count, 3))
        return positions * [self.is_volume, 1, 1]

    def sample_direction(self, rng):
        direction = rng.normal(size=3) * [self.is_volume * rng.choice([0.2, 1, 3]), 1, 1]
        if rng.random() < 0.15:
            direction[rng.integers(1, 3)] *= 0.01
        return direction / np.linalg.norm(direction)

    def project(self, coordinates, direction):
        return sum(axis * float(component) for axis, component in zip(coordinates, direction, strict=True))

    def sample_field(self, rng, length):
        """Return a Gaussian field of unit variance with a correlation length of about `length` σ."""
        frequencies = np.ix_(fft.fftfreq(self.shape[0]), fft.fftfreq(self.shape[1]), fft.rfftfreq(self.shape[2]))
        frequencies = [(2 * np.pi * length * s * f).astype("f4") for s, f in zip(self.sigma, frequencies, strict=True)]
        squared = sum(np.square(f) for f in frequencies)
        if rng.random() < 0.25:
            squared = squared + np.square(rng.uniform(0, 4) * self.project(frequencies, self.sample_direction(rng)))
        amplitude = np.exp(-squared / 2) if rng.random() < 0.7 else (1 + squared) ** -rng.uniform(1.3, 2.5)
        field = fft.irfftn(amplitude * fft.rfftn(rng.standard_normal(self.shape, np.float32)), self.shape)
        return (field - field.mean()) / (field.std() + 1e-20)

    def blur(self, image, factor):
        """Return `image` blurred by `factor` σ, with reflected borders."""
        weights = make_gaussian_kernel(factor * self.sigma[-1])
        halo = len(weights) // 2
        padded = np.pad(image.astype(np.float32), [(0, 0), (halo, halo), (halo, halo)], "symmetric")
        image = blur_slices(padded, weights)[:, halo:-halo, halo:-halo]
        return ndimage.gaussian_filter1d(image, factor * self.sigma[0], 0) if self.is_volume else image


def make_cells(rng, grid):
    field = grid.sample_field(rng, sample_log_uniform(rng, 3.5, 14)) - rng.uniform(-1, 1)
    return field > 0 if rng.random() < 0.6 else special.expit(field * sample_log_uniform(rng, 4, 30))


def make_polygons(rng, grid):
    """Half-planes, wedges, bars and discs that add up or occlude each other."""
    image = np.zeros(grid.shape, np.float32)
    is_additive = rng.random() < 0.3
    for _ in range(int(sample_log_uniform(rng, 1, 6 if grid.is_volume else 25))):
        coordinates = grid.get_coordinates(rng)
        first = grid.sample_direction(rng)
        second = np.array([first[0], -first[2], first[1]]) if rng.random() < 0.6 else grid.sample_direction(rng)
        u, v = (grid.project(coordinates, direction) for direction in (first, second))
        length = sample_log_uniform(rng, 4, 60)
        if rng.random() < 0.3:
            mask = sum(np.square(axis) for axis in coordinates) < length**2
        else:
            mask = (abs(u) < length) & (abs(v) < sample_log_uniform(rng, 2.5, 60))
        image[mask] = image[mask] * is_additive + rng.random()
    return image


def make_filaments(rng, grid):
    extent = grid.shape[-1] / grid.sigma[-1]
    count = 1 + int(extent / sample_log_uniform(rng, 3, 50))
    step = 0.5 / grid.sigma[-1]
    step_count = int(max(extent * sample_log_uniform(rng, 0.25, 2), 15) / step)
    size = count, step_count
    heading = rng.uniform(0, 7) + rng.normal(0, sample_log_uniform(rng, 0.3, 50), (count, 1))
    heading = heading + rng.normal(0, sample_log_uniform(rng, 1e-4, 0.06), size).cumsum(1)
    heading += rng.normal(0, sample_log_uniform(rng, 1e-5, 2e-3), size).cumsum(1).cumsum(1)
    tilt = grid.is_volume * (rng.normal(0, rng.choice([0.1, 1]), (count, 1)) + rng.normal(0, 0.01, size).cumsum(1))
    steps = np.stack([np.sin(tilt), np.cos(tilt) * np.sin(heading), np.cos(tilt) * np.cos(heading)], -1)
    paths = (step * grid.sigma * steps).cumsum(1)
    paths += grid.sample_positions(rng, count)[:, None] - paths[:, [rng.choice([0, step_count // 2])]]
    if rng.random() < 0.25:  # branches start on the first filament
        paths[1::2] += paths[0, rng.integers(step_count, size=count // 2), None] - paths[1::2, :1]
    weights = np.repeat(rng.lognormal(0, rng.uniform(0, 0.7), count), step_count)
    points = paths.reshape(-1, 3)
    return splat_points(grid.shape, np.rint(points) if rng.random() < 0.35 else points, weights)


def make_membranes(rng, grid):
    length = sample_log_uniform(rng, 4, 14)
    field = grid.sample_field(rng, length) - rng.uniform(-1, 1)
    outline = np.exp(-np.square(field * length / sample_log_uniform(rng, 0.6, 2)))
    return outline + (field > 0) * rng.choice([0, rng.uniform(0, 0.7)])


def make_stripes(rng, grid):
    image = 0
    period = sample_log_uniform(rng, 5, 30)
    for _ in range(rng.integers(1, 3)):
        distance = grid.project(grid.get_coordinates(rng), grid.sample_direction(rng))
        distance = distance + sample_log_uniform(rng, 0.02, 3) * grid.sample_field(rng, 12)
        wave = 0.5 + 0.5 * np.cos(2 * np.pi * distance / period)
        image = np.maximum(image, wave ** sample_log_uniform(rng, 1, period**2 / 8))
        period *= rng.uniform(1.3, 3)
    return image


def make_clouds(rng, grid):
    field = grid.sample_field(rng, sample_log_uniform(rng, 2, 20)) * sample_log_uniform(rng, 0.1, 1)
    return np.exp(field) if rng.random() < 0.6 else np.maximum(1 + field, 0)


def make_domes(rng, grid):
    image = 0
    for _ in range(rng.integers(1, 8)):
        widths = sample_log_uniform(rng, 2.2, 25) * rng.lognormal(0, 0.2, 3)
        z, y, x = (np.exp(-0.5 * np.square(a / w)) for a, w in zip(grid.get_coordinates(rng), widths, strict=True))
        image = image + rng.lognormal(0, 0.5) * z * y * x
    return image


def make_other_spots(rng, grid):
    """Spots that are too narrow or too wide for the searched scale, some of them in clusters."""
    factor = sample_log_uniform(rng, 1.6, 3) if rng.random() < 0.4 else sample_log_uniform(rng, 0.25, 0.62)
    count = 1 + int(grid.cell_count / sample_log_uniform(rng, 60, 2000) / max(factor, 1) ** 2)
    positions = grid.sample_positions(rng, min(count, 150))
    if factor < 1 and rng.random() < 0.5:
        positions = np.r_[positions, positions + sample_separations(rng, grid, len(positions)) * factor]
    widths = np.tile(factor * grid.sigma, (len(positions), 1))
    return render_spots(grid.shape, positions, rng.lognormal(0, rng.uniform(0, 0.7), len(positions)), widths)


#: Each kind of background, with its probability and its class.
BACKGROUNDS = {
    make_cells: (0.18, Alternative.EDGE),
    make_polygons: (0.12, Alternative.EDGE),
    make_filaments: (0.32, Alternative.FILAMENT),
    make_membranes: (0.08, Alternative.FILAMENT),
    make_stripes: (0.04, Alternative.FILAMENT),
    make_clouds: (0.11, Alternative.DOME),
    make_domes: (0.05, Alternative.DOME),
    make_other_spots: (0.10, Alternative.OTHER_SPOTS),
}


def splat_points(shape, points, weights):
    """Return the image of weighted points, interpolated linearly."""
    image = np.zeros(np.prod(shape))
    is_near = ((points > -1) & (points < shape)).all(1)
    points = points[is_near]
    weights = weights[is_near]
    for step in np.ndindex(min(shape[0], 2), 2, 2):
        corners = np.floor(points).astype(int) + step
        inside = ((corners >= 0) & (corners < shape)).all(1)
        fractions = weights * np.prod(1 - abs(points - corners), axis=1)
        image += np.bincount(np.ravel_multi_index(corners[inside].T, shape), fractions[inside], image.size)
    return image.reshape(shape)


def sample_separations(rng, grid, count):
    directions = rng.normal(size=(count, 3)) * [grid.is_volume, 1, 1]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions * rng.uniform(1.5, 5.5, (count, 1)) * grid.sigma


def render_spots(shape, positions, photons, widths):
    """Return Gaussian spots integrated over each pixel. `widths` has the shape (spot, axis)."""
    z, y, x = (
        np.diff(special.ndtr((np.arange(size + 1, dtype="f4") - 0.5 - centre[:, None]) / width[:, None]))
        for size, centre, width in zip(shape, positions.T.astype("f4"), widths.T.astype("f4"), strict=True)
    )
    z = photons[:, None].astype("f4") * (z if shape[0] > 1 else 1)
    return ((z[:, :, None] * y[:, None]).reshape(len(x), shape[0] * shape[1]).T @ x).reshape(shape)


def render_aberrated_spots(rng, grid, positions, photons, widths):
    """Return spots with a Gaussian, elliptical, comatic, haloed or Airy profile. `photons` are those of the core."""
    kind = rng.choice(["gaussian", "elliptical", "coma", "halo", "airy"], p=[0.62, 0.1, 0.1, 0.09, 0.09])
    if kind == "airy" and not grid.is_volume:
        image = np.zeros(grid.shape, np.float32)
        y, x = np.indices(grid.shape[1:])
        for position, total, width in zip(positions, photons, widths[:, -1], strict=True):
            box = tuple(slice(max(int(c - 12 * width), 0), max(int(c + 12 * width) + 2, 0)) for c in position[1:])
            wavenumber = 1.33 / np.hypot(width, 0.29)
            radius = wavenumber * np.hypot(y[box] - position[1], x[box] - position[2]) + 1e-6
            image[0][box] += 1.17 * total * wavenumber**2 / np.pi * (special.j1(radius) / radius) ** 2
        return image
    if kind == "elliptical":
        offset = grid.sample_direction(rng) * widths * rng.uniform(0.3, 0.68)
        parts = [(offset, 0.5, 0.88), (-offset, 0.5, 0.88)]
    elif kind == "coma":
        fraction = rng.uniform(0.1, 0.35)
        offset = grid.sample_direction(rng) * widths * rng.uniform(0.4, 1.3)
        parts = [(-0.5 * fraction * offset, 1.05 - fraction, 0.93), (offset, fraction, 1.3)]
    elif kind == "gaussian":
        parts = [(0, 1, 1)]
    else:
        parts = [(0, 0.92, 0.96), (0, rng.uniform(0.1, 0.6), rng.uniform(1.8, 3.5))]
    return sum(render_spots(grid.shape, positions + d, photons * f, widths * w) for d, f, w in parts)


def sample_grid(rng, is_volume):
    sigma = sample_log_uniform(rng, 0.5, 1) if rng.random() < 0.25 else sample_log_uniform(rng, 1, 1.999)
    if not is_volume:
        size = fft.next_fast_len(int(sigma * rng.choice([30, 100, 130], p=[0.1, 0.45, 0.45])), real=True)
        return Grid((1, size, size), np.array([1, sigma, sigma]))
    sigma_z = sample_log_uniform(rng, 0.5, 3.5)
    size = fft.next_fast_len(int(sigma * 42), real=True)
    return Grid((max(round(sigma_z * rng.uniform(2, 13)), 2), size, size), np.array([sigma_z, sigma, sigma]))


def sample_layers(rng, grid, is_hard):
    """Return the background's layers as (kind, image). Their sum has a mean of about 1, and the first is smooth."""
    slope = grid.project(grid.get_coordinates(rng), grid.sample_direction(rng))
    layers = [(None, np.exp(slope * rng.choice([0, sample_log_uniform(rng, 0.001, 0.03)])).astype("f4"))]
    blur = 1 if rng.random() < 0.6 else sample_log_uniform(rng, 0.4, 1.8)
    count_probabilities = [0, 0.8, 0.17, 0.03] if is_hard else [0.2, 0.62, 0.15, 0.03]
    probabilities = [probability for probability, _ in BACKGROUNDS.values()]
    for kind in rng.choice(list(BACKGROUNDS), rng.choice(4, p=count_probabilities), p=probabilities):
        image = kind(rng, grid)
        if kind is not make_other_spots:
            if rng.random() < 0.3:
                texture = grid.sample_field(rng, sample_log_uniform(rng, 1.5, 15))
                image = image * np.exp(sample_log_uniform(rng, 0.03, 0.4) * texture)
            image = grid.blur(image, blur)
        contrast = sample_log_uniform(rng, 0.5, 300 if kind in (make_filaments, make_other_spots) else 30)
        layers.append(
            (kind, image * (contrast / (np.quantile(image[..., ::2, ::2], 0.995) + 0.05 * image.max() + 1e-9)))
        )
    total = sum(image.mean() for _, image in layers)
    return [(kind, np.maximum(image / total, 0)) for kind, image in layers]


def sample_spots(rng, grid, background, is_hard):
    """Return the positions, photons and widths of spots on `background`, which is in counts.

    With `is_hard`, more spots lie on the brightest structures, and they are bright enough to show there.
    """
    volume = 4 * np.pi * (grid.sigma[-1] ** 2 + 1 / 12) * (3.5 * grid.sigma[0] if grid.is_volume else 1)
    spacing = sample_log_uniform(rng, 70, 2500) * (5 if grid.is_volume else 1)
    count = rng.poisson(grid.cell_count / spacing) * (rng.random() < 0.8)
    positions = grid.sample_positions(rng, count)
    if rng.random() < (0.5 if is_hard else 0.2):  # on the structures
        cumulative = np.cumsum(background.astype(float) ** (rng.choice([1, 3]) if is_hard else 1))
        indices = np.searchsorted(cumulative, rng.uniform(0, cumulative[-1], count))
        jitter = rng.uniform(-0.5, 0.5, (count, 3)) * [grid.is_volume, 1, 1]
        positions = np.transpose(np.unravel_index(indices, grid.shape)) + jitter
    if rng.random() < 0.2:
        paired = positions[: rng.integers(count + 1)]
        positions = np.r_[positions, paired + sample_separations(rng, grid, len(paired))]
    count = len(positions)
    score = sample_log_uniform(rng, 3, 14) if rng.random() < 0.65 else sample_log_uniform(rng, 14, 250)
    level = np.quantile(background, rng.choice([0.6, 0.95, 0.995])) if is_hard else background.mean()
    photons = score * np.sqrt(level * volume) + score**2 / 3
    photons = photons * rng.lognormal(0, rng.choice([0, 0.3, 0.6, 1.2]), count)
    mismatch = rng.choice([0, 0.08, 0.18], p=[0.45, 0.25, 0.3])
    log_widths = rng.uniform(-mismatch, mismatch) + rng.normal(0, mismatch / 2, (count, 1))
    widths = grid.sigma * np.exp(log_widths.clip(-0.3, 0.3))
    widths[:, 0] *= rng.lognormal(0, rng.choice([0.05, 0.4]))
    return positions, photons, widths
