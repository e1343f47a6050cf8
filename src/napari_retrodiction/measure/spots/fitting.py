"""Fisher scoring for groups of pixel-integrated Gaussians on a log-linear background, with censored Poisson noise."""

import math

import numba
import numpy as np

from ..._numerics.simd import kernel, routine
from ..._typing import Array

#: A spot's parameters. A plane has only the first four.
PHOTONS, Y, X, LOG_SIGMA, Z, LOG_SIGMA_Z = range(6)
_MAX_ITERATIONS = 25
#: A profile is zero beyond this many σ, which keeps slow subnormal numbers out of the products.
_MAX_EDGE = 7.0
#: Iteration stops when the expected gain in log likelihood is below this.
_TOLERANCE = 0.02
#: The degrees of freedom of every parameter's Student's t prior.
_PRIOR_DEGREES = 4
#: The shape of the background's gamma prior, which keeps it positive in a window without counts.
_BACKGROUND_SHAPE = 0.5
_MIN_LOG_SIGMA = math.log(0.3)
#: As `routine`, but sums may be reordered, which lets them be vectorised.
_vectorized = numba.njit(
    error_model="numpy", fastmath={"reassoc", "contract", "arcp"}, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@_vectorized
def _add_product(target: Array, factor: float, lines: Array, y_row: int, x_row: int, shape: tuple[int, ...]) -> None:
    """Add `factor` times the outer product of one row of `lines` for each axis to the flat window `target`."""
    for z in range(shape[0]):
        for y in range(shape[1]):
            scale = factor * lines[0, 0, z] * lines[1, y_row, y]
            start = (z * shape[1] + y) * shape[2]
            for x in range(shape[2]):
                target[np.uintp(start + x)] += scale * lines[2, x_row, x]


@_vectorized
def _add_scaled(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@routine
def _fill_spot_lines(lines: Array, spot: Array, start: Array, shape: Array, is_volume: bool) -> None:
    """Set the rows of `lines` to the spot's profile and its derivatives by the position and by log σ."""
    lines[0, 0, 0] = 1.0
    for axis in range(0 if is_volume else 1, 3):
        centre = spot[Z if axis == 0 else axis]
        sigma = math.exp(spot[LOG_SIGMA_Z if axis == 0 else LOG_SIGMA])
        previous_cdf = previous_pdf = previous_edge = 0.0
        for i in range(-1, shape[axis]):
            edge = min(max((start[axis] + i + 0.5 - centre) / sigma, -_MAX_EDGE), _MAX_EDGE)
            cdf = 0.5 * math.erf(edge / math.sqrt(2))
            pdf = math.exp(-0.5 * edge * edge) / math.sqrt(2 * math.pi)
            if i >= 0:
                lines[axis, 0, i] = cdf - previous_cdf
                lines[axis, 1, i] = (previous_pdf - pdf) / sigma
                lines[axis, 2, i] = previous_edge * previous_pdf - edge * pdf
            previous_cdf, previous_pdf, previous_edge = cdf, pdf, edge


@routine
def _fill_jacobian(
    planes: Array, columns: Array, parameters: Array, size: int, lines: Array, start: Array, shape: Array
) -> None:
    """Differentiate the intensity by `parameters`: `size` for each spot, and then those of the background.

    Each derivative is the outer product of its row of `planes`, over (Y, X), and a row of `columns`, over Z.
    `_get_column_index` gives that row. The logarithm of the background has a constant, slopes along Y and X and, in a
    volume, a parabola along Z.
    """
    is_volume = size > Z
    offset = len(parameters) - size + 1
    plane_shape = (1, shape[1], shape[2])
    planes.fill(0.0)
    for row in range(0, offset, size):
        photons = parameters[row]
        _fill_spot_lines(lines, parameters[row:], start, shape, is_volume)
        _move_columns(lines, columns, _get_column_index(row, offset, size))
        _add_product(planes[row + PHOTONS], 1.0, lines, 0, 0, plane_shape)
        _add_product(planes[row + Y], photons, lines, 1, 0, plane_shape)
        _add_product(planes[row + X], photons, lines, 0, 1, plane_shape)
        _add_product(planes[row + LOG_SIGMA], photons, lines, 2, 0, plane_shape)
        _add_product(planes[row + LOG_SIGMA], photons, lines, 0, 2, plane_shape)
        for k in range(Z, size):
            _add_product(planes[row + k], photons, lines, 0, 0, plane_shape)
    for axis in range(3):
        for i in range(shape[axis]):
            u = (2 * i + 1) / shape[axis] - 1
            exponent = parameters[offset + axis] * u if axis else 0.0
            if axis == 0 and is_volume:
                exponent = (parameters[offset + 3] + parameters[offset + 4] * u) * u
            lines[axis, 0, i] = math.exp(exponent)
            lines[axis, 1, i] = lines[axis, 0, i] * u
            lines[axis, 2, i] = lines[axis, 1, i] * u
    _move_columns(lines, columns, _get_column_index(offset, offset, size))
    for k in range(size - 1):
        _add_product(planes[offset + k], math.exp(parameters[offset]), lines, int(k == 1), int(k == 2), plane_shape)


@routine
def _get_column_index(index: int, offset: int, size: int) -> int:
    """Return the axial factor of parameter `index`. Each spot of a volume has three, as has its background."""
    if size <= Z:
        return 0
    return 3 * (index // size) + max(index % size - (3 if index < offset else 2), 0)


@routine
def _move_columns(lines: Array, columns: Array, first_index: int) -> None:
    """Copy the axial rows of `lines` into `columns`, and leave a factor of 1 in their place."""
    for k in range(min(len(columns), 3)):
        for z in range(columns.shape[1]):
            columns[first_index + k, z] = lines[0, k, z]
    lines[0, 0, 0] = 1.0


@routine
def _evaluate_pixel(count: float, mean: float, is_clipped: bool) -> tuple[float, float, float]:
    """Return the log likelihood, its derivative by `mean`, and the information about `mean`."""
    if not is_clipped:
        return (count * math.log(mean / count) if count > 0 else 0.0) + count - mean, count / mean - 1, 1 / mean
    # The probability of `count` or more, from the normal approximation to the square root of a count.
    z = 2 * (math.sqrt(mean) - math.sqrt(count))
    if z < -20:
        return -0.5 * z * z - 3.915, -z / math.sqrt(mean), 1 / mean
    probability = 0.5 * math.erfc(-z / math.sqrt(2))
    hazard = math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) / probability
    return math.log(probability), hazard / math.sqrt(mean), hazard * (hazard + z) / mean


@_vectorized
def _accumulate_normal_equations(
    planes: Array, columns: Array, column_indices: Array, scores: Array, weights: Array, system: Array
) -> None:
    """Set `system` to the information matrix, with the gradient as its last column.

    `scores` and `weights` are (Z, pixel). Parameters share their axial factors, so the sum over Z is taken first.
    """
    projection = np.empty(planes.shape[1])
    for j in range(len(columns)):
        projection.fill(0.0)
        for z in range(len(scores)):
            _add_scaled(projection, columns[j, z], scores[z])
        for a in range(len(planes)):
            if column_indices[a] == j:
                total = 0.0
                for i in range(len(projection)):
                    total += planes[a, i] * projection[i]
                system[a, -1] = total
        for k in range(j + 1):
            projection.fill(0.0)
            for z in range(len(weights)):
                _add_scaled(projection, columns[j, z] * columns[k, z], weights[z])
            for a in range(len(planes)):
                for b in range(a + 1 if column_indices[a] == j else 0):
                    if column_indices[b] == k:
                        total = 0.0
                        for i in range(len(projection)):
                            total += planes[a, i] * planes[b, i] * projection[i]
                        system[a, b] = system[b, a] = total


@routine
def _solve_in_place(system: Array) -> None:
    """Replace the positive definite [A | b] by [A⁻¹ | A⁻¹b], by Gauss–Jordan elimination."""
    for a in range(system.shape[0]):
        pivot = 1 / system[a, a]
        system[a, a] = 1.0
        for c in range(system.shape[1]):
            system[a, c] *= pivot
        for b in range(system.shape[0]):
            if b != a:
                factor = system[b, a]
                system[b, a] = 0.0
                for c in range(system.shape[1]):
                    system[b, c] -= factor * system[a, c]


@routine
def _fit_window(
    window: Array, parameters: Array, errors: Array, prior: Array, size: int, lines: Array, start: Array, shape: Array
) -> float:
    """Maximise the posterior density in place, and return the log likelihood.

    The rows of `window` are the counts, the exposure, the fixed part of the mean, and the clipped flags. The rows of
    `prior` are the locations and the scales.
    """
    parameter_count = len(parameters)
    offset = parameter_count - size + 1
    column_indices = np.empty(parameter_count, np.intp)
    for a in range(parameter_count):
        column_indices[a] = _get_column_index(a, offset, size)
    plane_size = shape[1] * shape[2]
    planes = np.empty((parameter_count, plane_size))
    columns = np.empty((column_indices[-1] + 1, shape[0]))
    intensities = np.empty(plane_size)
    scores = np.empty((shape[0], plane_size))
    weights = np.empty((shape[0], plane_size))
    system = np.empty((parameter_count, parameter_count + 1))
    gradient = np.empty(parameter_count)
    step = np.zeros(parameter_count)
    best_density = best_likelihood = -np.inf
    for iteration in range(_MAX_ITERATIONS):
        _fill_jacobian(planes, columns, parameters, size, lines, start, shape)
        likelihood = 0.0
        for z in range(shape[0]):
            intensities.fill(0.0)
            for row in range(0, offset + 1, size):
                factor = parameters[row] if row < offset else 1.0
                _add_scaled(intensities, factor * columns[column_indices[row], z], planes[row])
            for i in range(plane_size):
                index = np.uintp(z * plane_size + i)
                exposure = window[1, index]
                mean = exposure * intensities[i] + window[2, index] + 1e-12
                term, score, information = _evaluate_pixel(window[0, index], mean, window[3, index] > 0)
                likelihood += term
                scores[z, i] = score * exposure
                weights[z, i] = information * exposure**2
        density = likelihood + _BACKGROUND_SHAPE * parameters[offset]
        for a in range(parameter_count):
            residual = (parameters[a] - prior[0, a]) / prior[1, a]
            density -= 0.5 * (_PRIOR_DEGREES + 1) * math.log1p(residual**2 / _PRIOR_DEGREES)
        is_last = iteration == _MAX_ITERATIONS - 1
        if not density >= best_density - 1e-9:
            for a in range(parameter_count):
                step[a] *= 1 if is_last else 0.5
                parameters[a] -= step[a]
            continue
        best_density = density
        best_likelihood = likelihood
        _accumulate_normal_equations(planes, columns, column_indices, scores, weights, system)
        system[offset, -1] += _BACKGROUND_SHAPE
        for a in range(parameter_count):
            residual = (parameters[a] - prior[0, a]) / prior[1, a]
            weight = (_PRIOR_DEGREES + 1) / (_PRIOR_DEGREES + residual**2) / prior[1, a]
            system[a, a] += weight / prior[1, a]
            gradient[a] = system[a, -1] - weight * residual
            system[a, -1] = gradient[a]
        _solve_in_place(system)
        gain = 0.0
        excess = 1.0
        for a in range(parameter_count):
            errors[a] = math.sqrt(abs(system[a, a]))
            gain += 0.5 * gradient[a] * system[a, -1]
            is_position = a < offset and a % size in (Y, X, Z)
            limit = math.exp(parameters[a - a % size + LOG_SIGMA]) if is_position else 1.0 if a >= offset else 0.5
            if a >= offset or a % size != PHOTONS:
                excess = max(excess, abs(system[a, -1]) / limit)
        if is_last or not gain > _TOLERANCE:
            break
        for a in range(parameter_count):
            step[a] = system[a, -1] / excess
            if a < offset and a % size == PHOTONS:
                step[a] = max(step[a], -0.8 * parameters[a])
            elif a < offset and a % size in (LOG_SIGMA, LOG_SIGMA_Z):
                step[a] = max(step[a], _MIN_LOG_SIGMA - parameters[a])
            parameters[a] += step[a]
    return best_likelihood


@kernel
def fit_groups(
    tile: tuple[Array, Array, Array, Array],
    spots: Array,
    priors: Array,
    groups: Array,
    free_counts: Array,
    boxes: Array,
) -> tuple[Array, Array, Array]:
    """Fit each group of spots within its box.

    `tile` is (counts, exposure, dark, clipped). `spots` is (spot, parameter), and `priors` is (spot, location or scale,
    parameter). A row of `groups` has indices into `spots`, padded with −1: the first `free_counts` are fitted, and
    the others are fixed. `boxes` is (group, start or shape, axis).

    Return the first two spots of each group and their errors, as (group, 2, parameter), and for each group the log
    likelihood, the background intensity and the mean exposure.
    """
    counts, exposure, dark, clipped = tile
    size = 6 if counts.shape[0] > 1 else 4
    fitted = np.zeros((len(groups), 2, 6))
    fitted_errors = np.zeros((len(groups), 2, 6))
    summaries = np.zeros((len(groups), 3))
    for n in range(len(groups)):
        start = boxes[n, 0]
        shape = boxes[n, 1]
        window = np.zeros((4, shape[0] * shape[1] * shape[2]))
        lines = np.empty((3, 3, max(shape[0], shape[1], shape[2])))
        spot_intensity = np.zeros(window.shape[1])
        for k in range(groups.shape[1]):
            if groups[n, k] >= 0:
                _fill_spot_lines(lines, spots[groups[n, k]], start, shape, size > Z)
                target = spot_intensity if k < free_counts[n] else window[2]
                _add_product(target, spots[groups[n, k], PHOTONS], lines, 0, 0, (shape[0], shape[1], shape[2]))
        # The uniform part of the dark count is fitted with the background, which may then be slightly negative.
        uniform_dark = np.inf
        total_count = total_exposure = total_spots = valid_count = 0.0
        for i in range(window.shape[1]):
            index = start[0] + i // (shape[1] * shape[2]), start[1] + i // shape[2] % shape[1], start[2] + i % shape[2]
            window[0, i] = counts[index]
            window[1, i] = exposure[index]
            window[2, i] = window[2, i] * exposure[index] + dark[index]
            window[3, i] = clipped[index]
            if exposure[index] > 0:
                uniform_dark = min(uniform_dark, dark[index] / exposure[index])
                total_count += counts[index]
                total_exposure += exposure[index]
                total_spots += (spot_intensity[i] * exposure[index] + window[2, i] - dark[index]) * (not clipped[index])
                valid_count += 1
        uniform_dark = uniform_dark if valid_count else 0.0
        for i in range(window.shape[1]):
            window[2, i] = max(window[2, i] - uniform_dark * window[1, i], 0.0)

        offset = free_counts[n] * size
        parameters = np.zeros(offset + size - 1)
        errors = np.zeros(len(parameters))
        prior = np.ones((2, len(parameters)))
        for a in range(len(parameters)):
            prior[0, a] = 0.0
            if a < offset:
                parameters[a] = spots[groups[n, a // size], a % size]
                prior[0, a] = priors[groups[n, a // size], 0, a % size]
                prior[1, a] = priors[groups[n, a // size], 1, a % size]
        parameters[offset] = math.log(
            (max(total_count - total_spots, 0.02 * total_count) + 1) / (total_exposure + 1e-9)
        )
        prior[0, offset] = parameters[offset]
        prior[1, offset] = 10.0
        summaries[n, 0] = _fit_window(window, parameters, errors, prior, size, lines, start, shape)
        summaries[n, 1] = max(math.exp(parameters[offset]) - uniform_dark, 0.0)
        summaries[n, 2] = total_exposure / max(valid_count, 1.0)
        for a in range(min(offset, 2 * size)):
            fitted[n, a // size, a % size] = parameters[a]
            fitted_errors[n, a // size, a % size] = errors[a]
    return fitted, fitted_errors, summaries
