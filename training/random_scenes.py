"""Random intensity fields for training. All are generated from formulas, so no real image enters the network.

Each `make_*` function takes a `numpy.random.Generator` and the side length `size` of a square image.
"""

import numpy as np
from scipy import fft, ndimage, spatial

#: The upper bound of random angles, in radians. It only needs to exceed 2π.
MAX_ANGLE = 7


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_log_uniform(rng, low, high):
    """Return a Python float, which does not promote a float32 array."""
    return float(sample_log_uniform(rng, low, high))


def make_gaussian_field(rng, size, slope=None, blur_sigma=None):
    """Return a Gaussian field of unit variance, sometimes anisotropic, whose amplitude spectrum is f^−`slope`."""
    y, x = np.ix_(fft.fftfreq(size), fft.rfftfreq(size))
    angle = rng.uniform(0, np.pi)
    anisotropy = draw_log_uniform(rng, 1, 6) if rng.random() < 0.3 else 1
    along = y * np.cos(angle) + x * np.sin(angle)
    across = x * np.cos(angle) - y * np.sin(angle)
    frequency = np.hypot(along * anisotropy, across)
    slope = rng.uniform(0.6, 2.2) if slope is None else slope
    amplitude = (frequency + draw_log_uniform(rng, 0.004, 0.05)) ** -slope
    if blur_sigma:
        amplitude *= np.exp(-2 * (np.pi * frequency * blur_sigma) ** 2)
    amplitude[0, 0] = 0
    field = fft.irfft2(amplitude * fft.rfft2(rng.standard_normal((size, size), np.float32)), (size, size))
    return (field / (field.std() + 1e-30)).astype(np.float32)


def rasterize_points(size, points, weights):
    """Return an image in which each of `weights` is distributed bilinearly around its row of `points`."""
    image = np.zeros((size, size))
    corners = np.floor(points).astype(int)
    for offset in np.ndindex(2, 2):
        pixels = corners + offset
        is_inside = ((pixels >= 0) & (pixels < size)).all(1)
        values = np.prod(1 - abs(points - pixels), axis=1) * weights
        image += np.bincount(pixels[is_inside] @ [size, 1], values[is_inside], size * size).reshape(size, size)
    return image


def make_spots(rng, size):
    """Return Gaussian spots of one width, sometimes in clusters."""
    count = 1 + int(size * size / draw_log_uniform(rng, 25, 4000))
    points = rng.uniform(0, size, (count, 2))
    if rng.random() < 0.15:
        cluster_centres = points[rng.integers(0, 1 + count // 6, count)]
        points = cluster_centres + rng.normal(0, draw_log_uniform(rng, 2, 10), (count, 2))
    if rng.random() < 0.4:
        points = np.round(points)
    image = rasterize_points(size, points, rng.lognormal(0, rng.uniform(0, 1.1), count))
    sigma = draw_log_uniform(rng, 0.6, 3)
    anisotropy = rng.uniform(0.6, 1.4, 2) if rng.random() < 0.2 else 1
    return ndimage.gaussian_filter(image, sigma * anisotropy)


def make_blobs(rng, size):
    """Return blobs of many sizes with diffuse halos, as in astronomical images."""
    image = np.zeros((size, size))
    for sigma in draw_log_uniform(rng, 0.5, 1) * 1.7 ** np.arange(rng.integers(3, 6)):
        count = 1 + rng.poisson(size * size / draw_log_uniform(rng, 200, 2000) / sigma**1.5)
        points = rasterize_points(size, rng.uniform(0, size, (count, 2)), rng.lognormal(0, 1, count) * sigma**2.5)
        image += ndimage.gaussian_filter(points, sigma * rng.uniform(0.7, 1.3, 2))
    image += 0.5 * rng.random() * ndimage.gaussian_filter(image, 3)
    return np.tanh(image / np.quantile(image, rng.uniform(0.99, 1)).clip(1e-9))


def make_filaments(rng, size):
    """Return curves whose direction and curvature follow random walks."""
    count = 1 + int(size / draw_log_uniform(rng, 3, 50))
    step_count = int(2 * size * draw_log_uniform(rng, 0.1, 2)) + 4
    initial_angles = rng.uniform(0, MAX_ANGLE) + rng.normal(0, draw_log_uniform(rng, 0.2, 20), (count, 1))
    angle_walk = rng.normal(0, draw_log_uniform(rng, 1e-4, 0.06), (count, step_count)).cumsum(1)
    curvatures = rng.normal(0, draw_log_uniform(rng, 1e-5, 2e-3), (count, step_count)).cumsum(1)
    angles = initial_angles + angle_walk + curvatures.cumsum(1)
    paths = rng.uniform(0, size, (count, 1, 2)) + 0.5 * np.stack([np.cos(angles), np.sin(angles)], -1).cumsum(1)
    weights = np.repeat(rng.lognormal(0, rng.uniform(0, 0.7), count), step_count)
    points = paths.reshape(-1, 2)
    if rng.random() < 0.2:
        points = np.floor(points)
    return ndimage.gaussian_filter(rasterize_points(size, points, weights), draw_log_uniform(rng, 0.5, 2.5))


def make_dead_leaves(rng, size):
    """Return a dead-leaves image: textured shapes that occlude each other, with the statistics of photographs."""
    canvas_size = 2 * size
    image = np.full((canvas_size, canvas_size), rng.random(), np.float32)
    upsampling = np.ones((2, 2), np.float32)
    textures = [np.kron(make_gaussian_field(rng, size, rng.uniform(0.3, 1.8)), upsampling) for _ in range(3)]
    min_radius = draw_log_uniform(rng, 2, 30)
    texture_contrast = draw_log_uniform(rng, 0.01, 0.35)
    rectangle_fraction = rng.random()
    relative_radii = rng.pareto(rng.uniform(1.2, 2), int(draw_log_uniform(rng, 15, 300)))
    radii = np.minimum(min_radius * relative_radii + min_radius, canvas_size / 2)
    dominant_angle = rng.uniform(0, MAX_ANGLE) if rng.random() < 0.5 else 0
    for radius in np.sort(np.r_[radii, rng.uniform(0.2, 0.6, 4) * canvas_size])[::-1]:
        centre = rng.uniform(0, canvas_size, 2)
        aspect_ratio = draw_log_uniform(rng, 1, 12 if rng.random() < 0.3 else 2)
        box = tuple(slice(max(int(c - 1.5 * radius), 0), min(int(c + 1.5 * radius) + 1, canvas_size)) for c in centre)
        y, x = (np.arange(s.start, s.stop, dtype=np.float32) - float(c) for s, c in zip(box, centre, strict=True))
        angle = dominant_angle + np.pi / 2 * rng.integers(2) if rng.random() < 0.4 else rng.uniform(0, MAX_ANGLE)
        cos = float(np.cos(angle) / radius)
        sin = float(np.sin(angle) / radius)
        u = y[:, None] * cos + x * sin
        v = (x * cos - y[:, None] * sin) * aspect_ratio
        is_inside = np.maximum(abs(u), abs(v)) < 1 if rng.random() < rectangle_fraction else u * u + v * v < 1
        shading = rng.normal(0, 0.2) * u[is_inside]
        texture = texture_contrast * rng.exponential() * textures[rng.integers(3)][box][is_inside]
        image[box][is_inside] = (rng.random() + 0.02) * np.exp((shading + texture).clip(-2, 1.5))
    return image.reshape(size, 2, size, 2).mean((1, 3)) ** rng.uniform(0.8, 2)


def make_clouds(rng, size):
    """Return a lognormal or a rectified Gaussian field."""
    field = make_gaussian_field(rng, size, blur_sigma=draw_log_uniform(rng, 0.2, 4))
    contrast = draw_log_uniform(rng, 0.05, 1.5)
    return np.exp(contrast * field) if rng.random() < 0.6 else np.maximum(1 + contrast * field, 0) ** rng.uniform(1, 2)


def make_cells(rng, size):
    """Return the contours of a smooth field, the regions within them, or the edges of a Voronoi tessellation."""
    kind = ("contours", "regions", "voronoi")[rng.integers(3)]
    if kind == "voronoi":
        centres = rng.uniform(0, size, (3 + int((size / draw_log_uniform(rng, 8, 50)) ** 2), 2))
        distances, _ = spatial.cKDTree(centres).query(np.indices((size, size)).reshape(2, -1).T, 2)
        edges = np.exp(-np.square(np.diff(distances).reshape(size, size) / draw_log_uniform(rng, 1, 6)))
        return edges if rng.random() < 0.7 else 1 - 0.9 * edges
    field = make_gaussian_field(rng, size, rng.uniform(0, 2), draw_log_uniform(rng, 1.5, 9))
    field = (field - rng.uniform(-0.5, 1.8)) * draw_log_uniform(rng, 2, 20)
    image = 1 + np.tanh(field) if kind == "regions" else np.exp(-np.square(field / 1.5))
    return image * np.exp(draw_log_uniform(rng, 0.02, 0.6) * make_gaussian_field(rng, size))


def make_periodic_pattern(rng, size):
    """Return warped stripes or a warped lattice, multiplied by another scene."""
    warp_amplitude = draw_log_uniform(rng, 0.02, 6)
    warp = np.stack([make_gaussian_field(rng, size, 2, 12) for _ in range(2)])
    y, x = np.indices((size, size)) + warp_amplitude * warp
    angle = rng.uniform(0, MAX_ANGLE) if rng.random() < 0.7 else 0
    period = draw_log_uniform(rng, 3.5, 30)
    image = np.ones((size, size))
    for _ in range(rng.integers(1, 3)):
        phase = 2 * np.pi * (y * np.cos(angle) + x * np.sin(angle)) / period + rng.uniform(0, MAX_ANGLE)
        wave = (0.5 + 0.5 * np.cos(phase)) ** draw_log_uniform(rng, 0.7, max(period**2 / 25, 1))
        waveforms = [wave, 1 - wave, 1 + np.tanh((wave - 0.5) * period / 2)]
        image *= waveforms[rng.integers(3)] + draw_log_uniform(rng, 0.01, 1.5)
        angle += rng.choice([np.pi / 2, np.pi / 3])
        period *= rng.choice([1, rng.uniform(1, 3)])
    return image * rng.choice([make_cells, make_filaments, make_smooth_field, make_smooth_field])(rng, size)


def make_smooth_field(rng, size):
    return np.exp(draw_log_uniform(rng, 0.005, 0.5) * make_gaussian_field(rng, size, 2.5, size / 10))


GENERATOR_PROBABILITIES = {
    make_dead_leaves: 0.27,
    make_spots: 0.16,
    make_filaments: 0.14,
    make_clouds: 0.11,
    make_cells: 0.12,
    make_blobs: 0.07,
    make_periodic_pattern: 0.08,
    make_smooth_field: 0.05,
}


def make_layer(rng, size):
    """Return an image of mean 1 from a random generator, sometimes masked, modulated or blurred."""
    generate = rng.choice(list(GENERATOR_PROBABILITIES), p=list(GENERATOR_PROBABILITIES.values()))
    image = np.maximum(generate(rng, size), 0) + 1e-12
    if rng.random() < 0.12:
        image = image * (0.05 + (make_gaussian_field(rng, size, 2, 8) > rng.normal()))
    if rng.random() < 0.15:
        image = image * np.exp(draw_log_uniform(rng, 0.1, 0.8) * make_gaussian_field(rng, size))
    if rng.random() < 0.4:
        image = ndimage.gaussian_filter(image, draw_log_uniform(rng, 0.4, 1.3))
    return image / image.mean()


def make_scene(rng, size, slice_count):
    """Return a sum of layers of shape (slice_count, size, size) and mean 1.

    Along the first axis the layers fade and drift, and transient spots may appear.
    """
    is_volume = slice_count > 1
    z = np.arange(slice_count) - slice_count // 2
    volume = np.zeros((slice_count, size, size))
    layer_count = rng.choice([1, 2, 3], p=[0.72, 0.22, 0.06]) + is_volume * rng.integers(3)
    axial_sigma = draw_log_uniform(rng, 0.3, 30)
    drift_speed = draw_log_uniform(rng, 0.02, 2) * (rng.random() < 0.5)
    layer_seed = rng.integers(2**32)
    reuses_layer = is_volume and rng.random() < 0.6
    for _ in range(layer_count):
        image = make_layer(np.random.default_rng(layer_seed) if reuses_layer else rng, size)
        image = np.rot90(image, rng.integers(4))
        shift = rng.integers(size, size=2)
        if reuses_layer and layer_count > 1:
            image = np.roll(image, shift, (0, 1))
        if not is_volume:
            volume += draw_log_uniform(rng, 0.2, 1) * image
            continue
        focal_surface = rng.normal(0, 1.5) + rng.choice([0, 2]) * make_gaussian_field(rng, size, 2, 6)
        envelope = np.exp(-0.5 * np.square((z[:, None, None] - focal_surface) / axial_sigma))
        velocity = rng.normal(0, drift_speed, 2)
        volume += envelope * [ndimage.shift(image, velocity * k, order=1, mode="mirror") for k in z]
    volume /= volume[slice_count // 2].mean() + 0.1 * volume.mean() + 1e-20
    if is_volume and rng.random() < 0.4:
        for frames in np.split(volume, np.sort(rng.integers(0, slice_count, 5))):
            transients = make_spots(rng, size) * (make_gaussian_field(rng, size, 2, 8) > rng.uniform(0, 2))
            frames += transients / (transients.max() + 1e-20) * draw_log_uniform(rng, 1, 40)
    if is_volume and rng.random() < 0.2:  # Flicker.
        volume *= rng.lognormal(0, draw_log_uniform(rng, 0.01, 0.5), (slice_count, 1, 1))
    volume += draw_log_uniform(rng, 0.003, 0.1) if rng.random() < 0.5 else draw_log_uniform(rng, 0.1, 3)
    if rng.random() < 0.2:  # Pixel-scale texture.
        volume *= rng.lognormal(0, draw_log_uniform(rng, 0.02, 0.6), volume.shape[rng.integers(2) :])
    return volume / volume.mean()
